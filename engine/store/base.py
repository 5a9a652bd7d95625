"""What a database must supply to be a store, and how reads and writes outlast a lost connection."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from ...states.errors import StoreError
from ...tools.forks import PerProcess
from .connection import Connection, Disconnected, NoStore
from .tables import Tables
from .writer import Writer

T = TypeVar("T")
RECONNECT_SECONDS = 60.0
# Borrowing costs several looks, and on Postgres a borrowed connection is in a transaction, which must not last.
LOOKS_FOR_EACH_BORROW = 20


class Store(ABC):
    """A place for journals. Making one touches nothing."""

    name: str
    """Safe to print."""
    MAX_BORROWED = 4
    """Connections in use at once in one process, beside the writer's."""

    def __init__(self) -> None:
        self._writer = PerProcess(lambda: Writer(self))
        self._slots = PerProcess(lambda: threading.Semaphore(self.MAX_BORROWED))

    @property
    def writer(self) -> Writer:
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

    def appear(self, owner: str) -> None:  # noqa: B027
        """Begin a sign of life that needs no connection, if the store has such signs."""

    def disappear(self, owner: str) -> None:  # noqa: B027
        """End one."""

    def persist(self, work: Callable[[], T]) -> T:
        """Do work that is safe to repeat, outlasting a dropped connection or a restart of the database."""
        deadline = None
        wait = 0.0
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

    def poll(self, query: Callable[[Connection], bool], should_look: Callable[[], bool]) -> None:
        """Ask until the answer is yes. `should_look` waits before each look, and may call it off."""

        def look_for_a_while() -> bool:
            with self.borrow(create=False) as connection:
                return any(not should_look() or query(connection) for _ in range(LOOKS_FOR_EACH_BORROW))

        while not self.persist(look_for_a_while):
            pass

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
