"""The keeper: a small program that holds one SQLite connection for the process that started it.

SQLite's locks belong to a process. They are dropped when that process closes any descriptor of the file, as a tool
that merely reads it does, and a fork copies the connection without them. No user code runs here, so neither happens.

It is run as a script and imports only a little of the standard library, so that it starts in milliseconds.
"""

import _thread
import marshal
import os
import sqlite3
import sys
import time

PARENT_CHECK_SECONDS = 0.5
# The host may be another version of Python.
MARSHAL_VERSION = 4

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import IO, Any

    Statement = tuple[str, Sequence[Any]]
    Answer = tuple[list[Any], int]
    """A statement's rows, and how many it changed."""


def send(pipe: "IO[bytes]", message: "Any") -> None:
    data = marshal.dumps(message, MARSHAL_VERSION)
    pipe.write(len(data).to_bytes(8, "big") + data)
    pipe.flush()


def receive(pipe: "IO[bytes]") -> "Any":
    """Raises `EOFError` if the other side has gone, also in the middle of a message."""
    return marshal.loads(pipe.read(int.from_bytes(pipe.read(8), "big")))


def connect(uri: str, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)


def execute(db: sqlite3.Connection, statements: "Sequence[Statement]") -> "list[Answer]":
    """Run statements in order. The first error rolls back whatever transaction is open."""
    try:
        cursors = (db.execute(sql, parameters) for sql, parameters in statements)
        return [(cursor.fetchall(), cursor.rowcount) for cursor in cursors]
    except BaseException:
        db.rollback()
        raise


class Server:
    """Each method is a request that the host can make."""

    def __init__(self) -> None:
        self._db: sqlite3.Connection | None = None

    def open(self, uri: str, timeout: float) -> None:
        self._db = connect(uri, timeout)

    def execute(self, statements: "Sequence[Statement]") -> "list[Answer]":
        if self._db is None:
            raise sqlite3.ProgrammingError("the connection is closed")
        return execute(self._db, statements)

    def close(self) -> None:
        db = self._db
        self._db = None
        if db is None:
            return
        try:
            # The last connection to close folds the log into the file, but of two that close together neither is last.
            if db.total_changes:
                db.rollback()
                db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            db.close()


def _end_with(parent: int) -> None:
    """For a host that died while a fork made in C still held its end of the pipe."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    time.sleep(10 * PARENT_CHECK_SECONDS)  # If the pipe did close, the main thread is folding the log in.
    os._exit(0)


def serve() -> None:
    """Answer until the host closes the pipe or dies."""
    import _signal  # type: ignore[import-not-found]  # `signal` would double the time to start.

    # A service manager signals every process at once, and the host still has its last steps to save.
    for number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, _signal.SIG_IGN)
    _thread.start_new_thread(_end_with, (os.getppid(),))
    server = Server()
    try:
        while True:
            method, arguments = receive(sys.stdin.buffer)
            value = failure = None
            try:
                value = getattr(server, method)(*arguments)
            except Exception as error:
                failure = str(error), getattr(error, "sqlite_errorcode", 0)
            send(sys.stdout.buffer, (value, failure))
    finally:
        try:
            server.close()
        finally:
            os._exit(0)


if __name__ == "__main__":
    serve()
