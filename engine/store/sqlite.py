"""The SQLite store: one private file in WAL mode, synced at every commit. Only a keeper ever opens it."""

import os
import sqlite3
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from ...states.errors import StoreError
from ...states.events import FORMAT
from ...tools.forks import PerProcess
from . import keeper, migrations, presence
from .base import Store
from .channel import Channel
from .connection import Connection, Disconnected, NoStore
from .schema import EVENT_COLUMNS, EventRow, FencedAppend, Tally, event_rows
from .tables import Cursor

APPLICATION_ID = int.from_bytes(b"stlp")
BUSY_SECONDS = 60.0
IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
SETTINGS = (
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",  # On macOS a plain fsync does not reach the disk.
    "PRAGMA secure_delete = ON",
    # A commit touches a few small rows, and a log that is reused syncs faster than one that grows.
    "PRAGMA page_size = 2048",
    "PRAGMA wal_autocheckpoint = 400",
)
INSERT_EVENT = f"INSERT INTO events ({', '.join(EVENT_COLUMNS)}) SELECT {', '.join('?' * len(EVENT_COLUMNS))}"
FENCE = "WHERE id = ? AND seq = ? AND epoch = ? AND owner = ?"
INSERT_FENCED = f"{INSERT_EVENT} FROM runs {FENCE}"
# Setting a column rewrites its index even if the value is the same, so these wait until the driver lets go.
INDEXED = ("due", "due_at", "state_group")
TOTALS = tuple(column for column in Tally._fields if column not in INDEXED)
SET_TOTALS = f"UPDATE runs SET seq = ?, {' = ?, '.join(TOTALS)} = ?"
SET_RELEASED = f"{SET_TOTALS}, {' = ?, '.join(INDEXED)} = ?, owner = NULL"

Statement = tuple[str, Sequence[object]]
BEGIN: Statement = ("BEGIN IMMEDIATE", ())
COMMIT: Statement = ("COMMIT", ())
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


def _plain(values: Sequence[Any]) -> list[Any]:
    """Only built-in types can be sent to a keeper, and a name may be a member of a `StrEnum`."""
    return [str.__str__(value) if isinstance(value, str) else value for value in values]


def _statements_for(append: FencedAppend) -> list[Statement]:
    """They need no answer in between. The last changes a row if the append took effect."""
    run_id, head, tally, entries, release = append
    fence = (run_id, *head)
    inserts = [(INSERT_FENCED, (*row, *fence)) for row in event_rows(run_id, head.seq, entries)]
    sql = SET_RELEASED if release else SET_TOTALS
    values = [getattr(tally, column) for column in (TOTALS + INDEXED if release else TOTALS)]
    return [*inserts, (f"{sql} {FENCE}", (head.seq + len(entries), *values, *fence))]


class _Cursor(NamedTuple):
    rows: list[Any]
    rowcount: int

    def fetchall(self) -> list[Any]:
        return self.rows

    def fetchone(self) -> Any:
        return self.rows[0] if self.rows else None


class _Connection(Connection):
    """Statements go in batches, since each batch is a trip to the keeper."""

    ARG = "?"
    _in_transaction = False

    @abstractmethod
    def run(self, statements: Sequence[Statement]) -> list[tuple[list[Any], int]]:
        """As `keeper.execute`."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Cursor:
        return _Cursor(*self.run([(sql, _plain(parameters))])[0])

    def insert_events(self, rows: Sequence[EventRow]) -> None:
        self.run([(INSERT_EVENT, _plain(row)) for row in rows])

    @contextmanager
    def transaction(self, only_fenced: bool = False) -> Iterator[None]:
        if only_fenced:  # `append_fenced` begins and commits in its one trip.
            yield
            return
        self.run([BEGIN])
        self._in_transaction = True
        try:
            yield
            self.run([COMMIT])
        except BaseException:
            with suppress(sqlite3.Error, StoreError):  # A statement that failed has rolled back already.
                if not self.is_broken:
                    self.execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def append_fenced(self, batch: Sequence[FencedAppend]) -> set[str]:
        statements = [] if self._in_transaction else [BEGIN]
        last_of: dict[str, int] = {}
        for item in batch:
            statements += _statements_for(item)
            last_of[item.run_id] = len(statements) - 1
        answers = self.run(statements if self._in_transaction else [*statements, COMMIT])
        return {run_id for run_id, index in last_of.items() if answers[index][1]}

    def create_tables(self) -> None:
        with self.transaction():
            if not self.execute("PRAGMA user_version").fetchone()[0]:  # Another process may have been first.
                self.create_schema()
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.set_format(FORMAT)

    def set_format(self, number: int) -> None:
        super().set_format(number)
        self.execute(f"PRAGMA user_version = {number}")

    def copy_to(self, path: Path) -> None:
        self.execute("VACUUM INTO ?", (str(path),))


class _FileConnection(_Connection):
    def __init__(self, store: "SqliteStore") -> None:
        self._store = store
        self._channel = Channel.take()
        self._inode = 0
        self._log: str | None = None

    def open(self, create: bool) -> None:
        store = self._store
        self._inode = store.path.stat().st_ino
        self._channel.ask("open", f"{store.path.as_uri()}?mode=rw", BUSY_SECONDS)
        identity, *_ = self.run([(sql, ()) for sql in (IDENTITY, *SETTINGS)])
        application, version, objects = identity[0][0]
        if application != APPLICATION_ID and (application or version or objects):
            raise StoreError(f"{store.name} is another program's database. Choose another path for the store.")
        if version:
            migrations.check_format(store.name, version)
            self.format = version
        elif not create:
            raise NoStore
        if create:
            self._prepare_to_write(version)

    def _prepare_to_write(self, version: int) -> None:
        is_logged = self._use_wal()  # A backup is one plain file until it is written to.
        if not version:
            self.create_tables()
        elif version < FORMAT:
            migrations.upgrade(self._store.name, self)
            self.format = FORMAT
        if is_logged:
            self.execute("PRAGMA user_version")  # The log is there from the first read until this closes.
            self._log = str(self._store.beside("wal"))

    def _check_files(self) -> None:
        """A commit to a file that has lost its name would succeed and be gone."""
        with suppress(OSError):
            # No `stat` of the log: Linux would then write its times to disk at the next commit.
            if os.stat(self._store.name).st_ino == self._inode and (not self._log or os.access(self._log, os.F_OK)):
                return
        raise Disconnected(f"The store {self._store.name} was deleted or replaced while in use.")

    def _use_wal(self) -> bool:
        # This one pragma fails at once when another process is doing the same, ignoring the busy timeout.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                return bool(self.execute("PRAGMA journal_mode = WAL").fetchone()[0] == "wal")
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.005)

    @property
    def is_broken(self) -> bool:
        return self._channel.is_broken

    def run(self, statements: Sequence[Statement]) -> list[tuple[list[Any], int]]:
        answers: list[tuple[list[Any], int]] = self._channel.ask("execute", statements, meanwhile=self._check_files)
        return answers

    def appear(self, owner: str) -> None:
        self._store.appear(owner)

    def owners(self) -> list[str]:
        """With those that own no run just now, and may at any moment."""
        return [file.name for file in self._store.beside("drivers").glob("*")]

    def is_present(self, owner: str) -> bool:
        file = self._store.beside("drivers") / owner
        return presence.is_held(file) or (self.format == 1 and presence.is_held_in_format_1(file))

    def scrub(self) -> None:
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._channel.give_back()


class _Sqlite(Store):
    def translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        way_on = WAYS_ON.get(_code(error), WAYS_ON[sqlite3.SQLITE_CANTOPEN])
        return StoreError(f"The store {self.name} cannot be used: {error}. {way_on}.")


class SqliteStore(_Sqlite):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.name = str(path)
        self._presences: PerProcess[dict[str, presence.Presence]] = PerProcess(dict)

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{suffix}")

    def exists(self) -> bool:
        return self.path.exists()

    def connect(self, create: bool) -> Connection:
        if not self.exists():
            if not create:
                raise NoStore
            self._create_file()
        connection = _FileConnection(self)
        try:
            connection.open(create)
        except BaseException:
            connection.close()
            raise
        return connection

    def borrow(self, create: bool) -> closing[Connection]:
        return closing(self.connect(create))

    def appear(self, owner: str) -> None:
        """The process itself holds the sign, so that it neither outlasts the process nor ends with a keeper."""
        held = self._presences()
        file = self.beside("drivers") / owner
        if owner not in held or not file.exists():
            self.disappear(owner)
            held[owner] = presence.Presence(file)

    def disappear(self, owner: str) -> None:
        if sign := self._presences().pop(owner, None):
            sign.close()

    def _create_file(self) -> None:
        folder = self.path.parent
        is_own = folder.name == ".stateloop"
        if is_own or not folder.exists():
            folder.mkdir(mode=0o700 if is_own else 0o777, parents=True, exist_ok=True)
            with suppress(FileExistsError), (folder / ".gitignore").open("x", encoding="utf-8") as ignore:
                ignore.write("*\n" if is_own else f"/.gitignore\n/{self.path.name}*\n")
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


class _MemoryConnection(_Connection):
    def __init__(self, db: sqlite3.Connection, lock: threading.RLock, present: set[str]) -> None:
        self._db = db
        self._lock = lock
        self._present = present

    def run(self, statements: Sequence[Statement]) -> list[tuple[list[Any], int]]:
        with self._lock:
            return keeper.execute(self._db, statements)

    @contextmanager
    def transaction(self, only_fenced: bool = False) -> Iterator[None]:
        with self._lock, super().transaction(only_fenced):
            yield

    def appear(self, owner: str) -> None:
        self._present.add(owner)

    def is_present(self, owner: str) -> bool:
        return owner in self._present

    def close(self) -> None:
        pass


class MemoryStore(_Sqlite):
    """Gone with its last reference. It has no file to harm, so its one database is in this process, under a lock."""

    name = ":memory:"

    def __init__(self) -> None:
        super().__init__()
        self._db = keeper.connect(":memory:", BUSY_SECONDS)
        self._turn = threading.RLock()
        self._present: set[str] = set()
        finalize(self, self._db.close).atexit = False
        _MemoryConnection(self._db, self._turn, self._present).create_tables()

    def connect(self, create: bool) -> Connection:
        return _MemoryConnection(self._db, self._turn, self._present)

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        with self._turn:
            yield self.connect(create)

    def poll(self, query: Callable[[Connection], bool], should_look: Callable[[], bool]) -> None:
        """Without keeping a connection, which here would keep everyone else out."""
        while should_look() and not self.read(query, False):
            pass

    def disappear(self, owner: str) -> None:
        self._present.discard(owner)
