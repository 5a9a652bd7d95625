"""What a database must supply to be a store: connections, transactions, and a sign of life."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ...states.errors import StoreError
from ...tools.forks import PerProcess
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
    @property
    def is_broken(self) -> bool:
        """Whether an error has left it fit only to be closed."""
        return False

    @abstractmethod
    def transaction(self, only_advances: bool = False) -> AbstractContextManager[object]:
        """Commits durably on a clean exit. `only_advances` promises one call of `advance` and nothing else."""

    @abstractmethod
    def appear(self, owner: str) -> None:
        """Be present under this token, until `Store.disappear` or the death of the process."""

    def scrub(self) -> None:
        """Clear deleted content out of the database's files, as far as it allows."""

    @abstractmethod
    def copy_to(self, path: Path) -> None:
        """Write the whole store, as it stands at one moment, into a new file."""

    @abstractmethod
    def close(self) -> None: ...


class Store(ABC):
    name: str
    """Safe to print."""
    MAX_BORROWED = 4
    """Connections in use at once in one process, beside the writer's."""

    def __init__(self) -> None:
        from .writer import Writer

        self._writer = PerProcess(lambda: Writer(self))
        self._slots = PerProcess(lambda: threading.Semaphore(self.MAX_BORROWED))

    @property
    def writer(self) -> "Writer":
        return self._writer()

    @abstractmethod
    def connect(self, create: bool) -> Connection:
        """A connection of the caller's own. Without `create` it is for reading, and raises `NoStore` if need be."""

    @abstractmethod
    def borrow(self, create: bool) -> AbstractContextManager[Connection]:
        """A connection for one short job."""

    @abstractmethod
    def translate(self, error: Exception) -> Exception:
        """The `StoreError` for one of the database's own errors. Any other comes back as it is."""

    def exists(self) -> bool:
        """False if it is known, without connecting, that there is no store."""
        return True

    def disappear(self, owner: str) -> None:  # noqa: B027
        """End a sign of life that outlasts its connection."""

    def persist(self, work: Callable[[], T]) -> T:
        """Do work that is safe to repeat, outlasting a dropped connection or a restart of the database."""
        deadline, wait = None, 0.0
        while True:
            try:
                return work()
            except Exception as error:
                known = self.translate(error)
                deadline = deadline or time.monotonic() + RECONNECT_SECONDS
                if not isinstance(known, Disconnected) or time.monotonic() > deadline:
                    raise known from known.__cause__
            time.sleep(wait)
            wait = min(1.0, wait + 0.05)

    def read(self, query: Callable[[Connection], T], if_absent: T) -> T:
        def work() -> T:
            with self._slots(), self.borrow(create=False) as connection:
                return query(connection)

        try:
            return self.persist(work)
        except NoStore:
            return if_absent

    def write(self, change: Callable[[Connection], T]) -> T:
        """One transaction. `change` runs again if the answer to its commit is lost."""

        def work() -> T:
            with self._slots(), self.borrow(create=True) as connection, connection.transaction():
                return change(connection)

        return self.persist(work)

    def is_live(self, tables: Tables, run_id: str, owner: str | None) -> bool:
        """Whether a run's recorded owner is really driving it."""
        if owner and owner == self.writer.owner:
            return run_id in self.writer.held
        return owner is not None and tables.is_present(owner)

    def vanished(self) -> StoreError:
        return StoreError(
            f"The store {self.name} was deleted or replaced while in use, so nothing more can be saved and the run "
            "has stopped. Check what its tools have done before you start it again."
        )
