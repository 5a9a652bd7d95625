"""A driving process's sign of life on SQLite: a small file that it holds until it dies, and no longer.

The lock is `flock`, which belongs to one open file, so a tool that reads the same file cannot drop it. Windows has
no such lock, and deletes the file with its process instead.
"""

import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from ...tools.forks import keep_from_children, no_fork
from . import keeper

if sys.platform != "win32":
    import fcntl

# A younger file may be about to be locked.
ABANDONED_SECONDS = 60.0


class Presence:
    def __init__(self, file: Path) -> None:
        file.parent.mkdir(exist_ok=True)
        _sweep(file.parent)
        self._file = file
        with no_fork:
            self._held = FileIO(os.open(file, os.O_CREAT | os.O_RDWR | getattr(os, "O_TEMPORARY", 0), 0o666), "r+")
            keep_from_children(self._held)
        if sys.platform != "win32":
            fcntl.flock(self._held, fcntl.LOCK_EX)

    def close(self) -> None:
        with no_fork:
            self._held.close()
        with suppress(OSError):
            self._file.unlink()


def is_held(file: Path) -> bool:
    if sys.platform == "win32":
        return file.exists()
    try:
        with file.open("rb", buffering=0) as probe:
            fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # A lock that cannot be examined is not taken for a dead one.
        return not isinstance(error, FileNotFoundError)
    return False


def is_held_in_format_1(file: Path) -> bool:
    """There, the sign of life is the lock that SQLite takes to write."""
    try:
        with closing(keeper.connect(f"{file.as_uri()}?mode=ro", timeout=0)) as probe:
            probe.execute("PRAGMA user_version")
    except sqlite3.OperationalError:
        return file.exists()
    return False


def _sweep(folder: Path) -> None:
    for left in folder.iterdir():
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > ABANDONED_SECONDS and not is_held(left):
                left.unlink()
