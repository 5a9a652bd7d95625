"""Connections that are costly to open, kept for a while after use in case they are wanted again."""

import atexit
import threading
import time
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from ...tools.forks import PerProcess

CHECK_SECONDS = 0.25


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)

_in_use: PerProcess[set[Closable]] = PerProcess(set)


class Spares(Generic[T]):
    """One process's. A thread closes each spare when its time is up, so nothing is left to a finalizer."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._spares: list[tuple[float, T]] = []
        self._is_watched = False

    def take(self) -> T | None:
        """The newest, so that those left over from a burst grow old."""
        with self._lock:
            return self._spares.pop()[1] if self._spares else None

    def put(self, spare: T) -> None:
        with self._lock:
            self._spares.append((time.monotonic(), spare))
            was_watched = self._is_watched
            self._is_watched = True
        if not was_watched:
            _in_use().add(self)
            with suppress(RuntimeError):  # No thread can start while Python exits.
                threading.Thread(target=self._watch, name="stateloop-spares", daemon=True).start()

    def close(self, idle_seconds: float = 0.0) -> None:
        """Close those that have been idle for this long."""
        with self._lock:
            cutoff = time.monotonic() - idle_seconds
            old = [spare for since, spare in self._spares if since <= cutoff]
            del self._spares[: len(old)]
        for spare in old:
            spare.close()

    def _watch(self) -> None:
        while True:
            time.sleep(CHECK_SECONDS)
            self.close(self._idle_seconds)
            with self._lock:
                if not self._spares:
                    self._is_watched = False
                    _in_use().discard(self)
                    return


@atexit.register
def _close_all() -> None:
    for spares in list(_in_use()):
        spares.close()
