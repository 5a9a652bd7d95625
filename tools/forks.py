"""What a forked child must not share with its parent: threads, locks, connections and open files."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


no_fork = threading.RLock()
"""Held between opening a file and `keep_from_children`, so that no fork falls in between."""

_private: WeakSet[HasDescriptor] = WeakSet()
_first_pid = os.getpid()
_generation = 0


def this_process() -> tuple[int, int]:
    """A fork made in C may run no hook, and a process id may be used again, so neither is enough alone."""
    return os.getpid(), _generation


def is_forked() -> bool:
    return this_process() != (_first_pid, 0)


class PerProcess(Generic[T]):
    """Call it for this process's value, which is made on first use. `make` must be cheap: a race may call it twice.

    A child keeps its parent's value without using it, since finalizing that could close what the two share.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[tuple[int, int], T] = {}

    def __call__(self) -> T:
        process = this_process()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]


def keep_from_children(file: HasDescriptor) -> None:
    """A child that held a copy of this would keep its dead parent looking alive."""
    with no_fork:
        _private.add(file)


def _after_fork_in_child() -> None:
    global _generation
    _generation += 1
    # Replaced and not closed, so that the object that holds the number can never close another file by it.
    with suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
        for file in _private:
            with suppress(Exception):  # It has been closed.
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    _private.clear()
    no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_after_fork_in_child)
