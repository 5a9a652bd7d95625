"""File locks that outlast a tool which merely reads the store's files.

Outside Windows, closing any descriptor of a file drops all the locks that SQLite holds on it in that process.
Another process would then take itself for the last user and delete the log from under a live driver. Linux has
locks that belong to one descriptor, and these stand in for SQLite's at the same offsets.
"""

import os
import struct
import sys
from pathlib import Path
from weakref import WeakSet

if sys.platform == "linux":
    import fcntl

# Start and length, from SQLite's descriptions of its file and WAL formats.
PENDING_BYTE = (0x4000_0000, 1)
SHARED_BYTES = (0x4000_0002, 510)
WAL_IN_USE_BYTE = (128, 1)

_all: WeakSet["Locks"] = WeakSet()


class Locks:
    def __init__(self) -> None:
        self._descriptors: dict[tuple[Path, int], int] = {}
        _all.add(self)

    def take(self, path: Path, span: tuple[int, int], exclusive: bool = False) -> bool:
        """False where the system has no such locks."""
        if sys.platform != "linux":
            return False
        key = path, path.stat().st_ino
        if key not in self._descriptors:
            self._descriptors[key] = os.open(path, os.O_RDWR if exclusive else os.O_RDONLY)
        _set(self._descriptors[key], fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, span)
        return True

    def release(self) -> None:
        for descriptor in self._descriptors.values():
            _set(descriptor, fcntl.F_UNLCK, (0, 0))

    def close(self) -> None:
        """Only safe while no connection of this process has the files open."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def _set(descriptor: int, kind: int, span: tuple[int, int]) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0))


def _close_all() -> None:
    """A forked child would otherwise keep its dead parent looking alive."""
    for locks in list(_all):
        locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
