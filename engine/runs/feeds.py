"""What a driver shows to the watchers in its own process, beside the journal. It never waits for them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from ...tools.forks import PerProcess
from ..store import Store
from .updates import Delta, TextDelta


@dataclass(eq=False)
class Draft:
    """A reply that is still arriving."""

    after: int
    """The event that its request followed."""
    deltas: list[Delta] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join([delta.text for delta in self.deltas if isinstance(delta, TextDelta)])


class Feed:
    """For one run. Any thread may use it."""

    def __init__(self) -> None:
        self.drivers: set[object] = set()
        """The sessions here that have the run, or are about to take it."""
        self.watchers: set[Callable[[], None]] = set()
        self.draft: Draft | None = None
        """It is taken away before the event that ends its request is saved."""
        self.changes = 0
        """It rises whenever the store is worth another look."""

    def note_change(self) -> None:
        self.changes += 1
        self.wake()

    def wake(self) -> None:
        for wake in tuple(self.watchers):
            wake()


_feeds: PerProcess[WeakValueDictionary[tuple[int, str], Feed]] = PerProcess(WeakValueDictionary)
_lock = PerProcess(threading.Lock)


def feed_for(store: Store, run_id: str) -> Feed:
    """It lasts while a driver or a watcher holds it."""
    with _lock():
        return _feeds().setdefault((id(store), run_id), Feed())
