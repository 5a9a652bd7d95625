"""What a database must supply to be a store: connections, transactions, and a sign of life."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypeVar

from ...states.errors import StoreError
from ...states.events import FORMAT
from .tables import Tables

if TYPE_CHECKING:
    from .writer import Writer

T = TypeVar("T")
RECONNECT_SECONDS = 60.0


class Disconnected(StoreError):
    """The connection failed, perhaps after its commit took effect. The work is tried again on a new one."""


class NoStore(StoreError):
    """There is nothing to read yet."""


class Connection(Tables):
    @abstractmethod
    def transaction(self, only_advances: bool = False) -> AbstractContextManager[object]:
        """Commits durably on a clean exit. `only_advances` promises one call of `advance` and nothing else."""

    @abstractmethod
    def appear(self, owner: str) -> None:
        """Be present under this token until the connection closes or the process dies."""

    @abstractmethod
    def scrub(self) -> None:
        """Clear deleted content out of the database's files, as far as it allows."""

    @abstractmethod
    def close(self) -> None: ...


class Store(ABC):
    name: str
    """Safe to print."""

    def __init__(self) -> None:
        self._writers: dict[int, Writer] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def connect(self, create: bool) -> Connection:
        """A connection of the caller's own. Without `create`, raises `NoStore` rather than make one."""

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        """A connection for one short job."""
        connection = self.connect(create)
        try:
            yield connection
        finally:
            connection.close()

    @abstractmethod
    def translate(self, error: Exception) -> Exception:
        """The `StoreError` for one of the database's own errors. Any other comes back as it is."""

    def persist(self, work: Callable[[], T], on_disconnect: Callable[[], None] | None = None) -> T:
        """Do work that is safe to repeat, outlasting a dropped connection or a restart of the database."""
        deadline, wait = None, 0.0
        while True:
            try:
                return work()
            except Exception as error:
                known = self.translate(error)
                if on_disconnect and isinstance(known, Disconnected):
                    on_disconnect()
                deadline = deadline or time.monotonic() + RECONNECT_SECONDS
                if not isinstance(known, Disconnected) or time.monotonic() > deadline:
                    raise known from known.__cause__
            time.sleep(wait)
            wait = min(1.0, wait + 0.05)

    def read(self, query: Callable[[Connection], T], if_absent: T) -> T:
        def work() -> T:
            with self.borrow(create=False) as connection:
                return query(connection)

        try:
            return self.persist(work)
        except NoStore:
            return if_absent

    def write(self, change: Callable[[Connection], T]) -> T:
        """One transaction. `change` runs again if the answer to its commit is lost."""

        def work() -> T:
            with self.borrow(create=True) as connection, connection.transaction():
                return change(connection)

        return self.persist(work)

    @property
    def writer(self) -> "Writer":
        from .writer import Writer

        with self._lock:
            if os.getpid() not in self._writers:  # Threads do not survive a fork.
                self._writers[os.getpid()] = Writer(self)
            return self._writers[os.getpid()]

    def is_live(self, tables: Tables, run_id: str, owner: str | None) -> bool:
        """Whether a run's recorded owner is really driving it."""
        writer = self._writers.get(os.getpid())
        if writer and owner and owner == writer.owner:
            return run_id in writer.held
        return owner is not None and tables.is_present(owner)

    def check_format(self, found: int) -> None:
        if found != FORMAT:
            raise StoreError(
                f"The store {self.name} has format {found}, and this stateloop reads format {FORMAT}. "
                "Upgrade stateloop."
            )
