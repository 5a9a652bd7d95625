"""The SQLite store: one private file in WAL mode, synced at every commit."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import finalize

from ...states.errors import StoreError
from ...states.events import FORMAT
from .base import Connection, Disconnected, NoStore, Store
from .locks import PENDING_BYTE, SHARED_BYTES, WAL_IN_USE_BYTE, Locks

APPLICATION_ID = int.from_bytes(b"stlp")
BUSY_SECONDS = 60.0
IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync does not reach the disk.
    "secure_delete = ON",
    # A commit touches a few small rows, and a log that is reused syncs faster than one that grows.
    "page_size = 2048",
    "wal_autocheckpoint = 400",
)
WAYS_ON = {
    sqlite3.SQLITE_FULL: "Free some disk space, then resume",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, then resume",
    sqlite3.SQLITE_READONLY: "Make the file and its folder writable",
    sqlite3.SQLITE_CANTOPEN: "Check that the path names a file in a folder that you may write to",
    sqlite3.SQLITE_NOTADB: "It is not a stateloop store, or its start is damaged; choose another path",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or try `.recover` in the sqlite3 shell on a copy",
    sqlite3.SQLITE_BUSY: "Another program is holding it locked; close that, then resume",
}


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _open(target: str, timeout: float = BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(target, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)


class _Connection(Connection):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        return self._db.execute(sql, parameters)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self, only_advances: bool = False) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def create_tables(self) -> None:
        with self.transaction():
            if not self.execute("PRAGMA user_version").fetchone()[0]:  # Another process may have been first.
                self.create_schema()
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {FORMAT}")


class _FileConnection(_Connection):
    """Presence is a lock on a small file. The system drops it when the process dies, and not before.

    It is the lock that SQLite takes to write, so SQLite can look for it on every platform.
    """

    def __init__(self, store: "SqliteStore") -> None:
        super().__init__(_open(f"{store.path.as_uri()}?mode=rw"))
        self._store, self._path, self._inode = store, store.path, store.path.stat().st_ino
        self._locks = store.beside("drivers")
        self._on_close, self._pinned = ExitStack(), False
        self._on_close.callback(self._db.close)

    def transaction(self, only_advances: bool = False) -> Any:
        if not only_advances:  # A run that is under way finds out through `lengths`.
            self._check_file()
        return super().transaction()

    def lengths(self, owner: str) -> dict[str, int]:
        self._check_file()
        return super().lengths(owner)

    def _check_file(self) -> None:
        """Commits to a file that has lost its name would succeed and be gone."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise Disconnected(f"The store {self._path} was deleted or replaced while in use.")

    def appear(self, owner: str) -> None:
        self._locks.mkdir(exist_ok=True)
        for left in self._locks.iterdir():
            with suppress(OSError):  # A young file may be about to be locked.
                if time.time() - left.stat().st_mtime > BUSY_SECONDS and not self.is_present(left.name):
                    left.unlink()
        file, own = self._locks / owner, Locks()
        file.touch()
        self._on_close.callback(file.unlink, missing_ok=True)
        self._on_close.callback(own.close)
        if not own.take(file, PENDING_BYTE, exclusive=True):
            lock = self._on_close.enter_context(closing(_open(file.as_uri())))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        self._store.pin()
        self._pinned = True

    def is_present(self, owner: str) -> bool:
        file = self._locks / owner
        try:
            with closing(_open(f"{file.as_uri()}?mode=ro", timeout=0)) as probe:
                probe.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            # A lock that cannot be examined is not taken for a dead one.
            return _code(error) == sqlite3.SQLITE_BUSY or file.exists()
        return False

    def use_wal(self) -> None:
        # This one pragma fails at once when another process is doing the same, ignoring the busy timeout.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.005)

    def scrub(self) -> None:
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        if self._pinned:
            self._store.unpin(self._on_close.close)
        else:
            self._on_close.close()


class _Sqlite(Store):
    def translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        way_on = WAYS_ON.get(_code(error), WAYS_ON[sqlite3.SQLITE_CANTOPEN])
        return StoreError(f"The store {self.name} cannot be used: {error}. {way_on}.")


class SqliteStore(_Sqlite):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.name = path, str(path)
        self._pins, self._pinners = Locks(), 0
        # Held while a descriptor of the file is closed, so that no connection is opening meanwhile.
        self._opening = threading.Lock()

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{suffix}")

    def pin(self) -> None:
        """Tell other processes that the log is in use, whatever becomes of SQLite's own locks."""
        with self._opening:
            self._pins.take(self.path, SHARED_BYTES)
            if self.beside("shm").exists():  # A user may have turned WAL off.
                self._pins.take(self.beside("shm"), WAL_IN_USE_BYTE)
            self._pinners += 1

    def unpin(self, close_connection: Callable[[], object]) -> None:
        with self._opening:
            self._pinners -= 1
            if not self._pinners:
                self._pins.release()
            close_connection()
            if not self._pinners and not self.beside("wal").exists():  # The last connection has gone.
                self._pins.close()

    def connect(self, create: bool) -> Connection:
        if not self.path.exists():
            if not create:
                raise NoStore
            self._create_file()
        connection = _FileConnection(self)
        try:
            self._prepare(connection, create)
        except BaseException:
            connection.close()
            raise
        return connection

    def _create_file(self) -> None:
        folder = self.path.parent
        is_own = folder.name == ".stateloop"
        if is_own or not folder.exists():
            folder.mkdir(mode=0o700 if is_own else 0o777, parents=True, exist_ok=True)
            with suppress(FileExistsError), (folder / ".gitignore").open("x", encoding="utf-8") as ignore:
                ignore.write("*\n" if is_own else f"/.gitignore\n/{self.path.name}*\n")
        with self._opening, suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _prepare(self, connection: _FileConnection, create: bool) -> None:
        with self._opening:
            application, version, objects = connection.execute(IDENTITY).fetchone()
        if application != APPLICATION_ID and (application or version or objects):
            raise StoreError(f"{self.name} is another program's database. Choose another path for the store.")
        for setting in SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        if version:
            self.check_format(version)
        elif create:
            connection.use_wal()
            connection.create_tables()
        else:
            raise NoStore


class _MemoryConnection(_Connection):
    def __init__(self, db: sqlite3.Connection, lock: threading.RLock, present: set[str]) -> None:
        super().__init__(db)
        self._lock, self._present, self._owner = lock, present, ""

    @contextmanager
    def transaction(self, only_advances: bool = False) -> Iterator[None]:
        with self._lock, super().transaction():
            yield

    def lengths(self, owner: str) -> dict[str, int]:
        with self._lock:
            return super().lengths(owner)

    def appear(self, owner: str) -> None:
        self._owner = owner
        self._present.add(owner)

    def is_present(self, owner: str) -> bool:
        return owner in self._present

    def scrub(self) -> None:
        pass

    def close(self) -> None:
        self._present.discard(self._owner)


class MemoryStore(_Sqlite):
    """Gone with its last reference. Its one database is shared under a lock."""

    name = ":memory:"

    def __init__(self) -> None:
        super().__init__()
        self._db, self._turn = _open(":memory:"), threading.RLock()
        self._present: set[str] = set()
        finalize(self, self._db.close).atexit = False
        _MemoryConnection(self._db, self._turn, self._present).create_tables()

    def connect(self, create: bool) -> Connection:
        return _MemoryConnection(self._db, self._turn, self._present)

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        with self._turn:
            yield self.connect(create)
