"""Writing to a journal without driving its run: creating one whole, and appending control events."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import RunExists
from ...states.fold import Moment
from ...states.rules import enact
from ...states.run import Run
from ...states.run_state import RunState
from ..store import Store
from ..store.connection import Connection
from ..store.schema import Entry, Head
from ..store.tables import Tables
from .reader import Reading, just_deleted, settled
from .rows import entries_for, label_of, message_id_of, tally_of

Choose = Callable[[Run[Any], bool], Iterable[ev.Control]]
"""Takes the run and whether it is live, and gives the events to append."""
Then = Callable[[Connection, Run[Any]], object]
"""What else is to be written in the same transaction, given the run as it then stands."""


def record(run: RunState, event: ev.Event) -> Moment:
    """Take in an event that happens now."""
    event.at = time.time()
    return enact(run, event)


def extended(saved: list[ev.Event], new: list[ev.Event]) -> list[ev.Event]:
    """A journal with events that happen now at its end. If there is none yet, the first of them starts it."""
    if not saved:
        new[0].at = time.time()
        return extended(new[:1], new[1:])
    run = fold.fold(saved)
    return saved + [record(run, event).event for event in new]


def insert(run: RunState, entries: list[Entry], tables: Tables) -> bool:
    """Save a whole journal with no driver. False if the id is taken."""
    return tables.create(label_of(run), tally_of(run), entries, None)


def taken(store: Store, run_id: str) -> RunExists:
    if store.read(lambda tables: tables.was_pruned(run_id), False):
        return RunExists(f"Run {run_id!r} was done and has been pruned. Use a new id, or delete this one first.")
    return RunExists(f"A run {run_id!r} is already in {store.name}. Use another id, or delete that run.")


def amend(store: Store, run_id: str, choose: Choose, then: Then | None = None) -> Run[Any]:
    """Append control events, chosen under the store's lock. A message whose id the run knows is left out."""
    # Most of the reading is done before the lock is taken.
    amendment = _Amendment(store, run_id, choose, Reading(store, settled(store, run_id)))

    def change(tables: Connection) -> Run[Any]:
        run = amendment.make(tables)
        if then:
            then(tables, run)
        return run

    return store.write(change)


def amend_within(store: Store, tables: Connection, run_id: str, choose: Choose) -> Run[Any]:
    """`amend`, as a part of the caller's transaction."""
    return _Amendment(store, run_id, choose, Reading(store, run_id, tables)).make(tables)


class _Amendment:
    def __init__(self, store: Store, run_id: str, choose: Choose, reading: Reading) -> None:
        self._store = store
        self._run_id = run_id
        self._choose = choose
        self._reading = reading
        self._batch: list[Moment] = []
        self._entries: list[Entry] = []

    def make(self, tables: Connection) -> Run[Any]:
        """It is called again if the answer to its commit is lost."""
        run_id = self._run_id
        reading = self._reading
        batch = self._batch
        head = tables.head(run_id, lock=True)
        if tables.holds(run_id, reading.seq, self._entries):
            return reading.run
        if head is None:
            raise just_deleted(self._store, run_id)
        if batch:  # The run holds events that were not saved.
            reading.start_afresh(tables)
            batch.clear()
        reading.catch_up(tables)
        run = reading.run
        is_live = self._store.is_live(tables, run_id, head.owner)
        for event in self._choose(run, is_live):
            message_id = message_id_of(event)
            if message_id is None or not tables.find_message(run_id, message_id):
                batch.append(record(run, event))
        if not is_live:
            if stop := requested_stop(run):
                batch.append(record(run, stop))
            # A driver that was taken for dead must not write after this.
            head = Head(head.seq, head.epoch + 1, None)
        self._entries, _ = entries_for(batch, run, reading.base)
        if self._entries:
            tables.append(run_id, head, tally_of(run), self._entries)
        return run


def requested_stop(run: RunState) -> ev.Stopped | None:
    """The stop that a person has asked for. The driver makes it, or with no driver, whoever asked."""
    if run.steering.cancel_requested:
        return ev.Stopped(reason="cancelled", detail="a person cancelled it")
    if run.steering.pause_requested:
        return ev.Stopped(reason="requested", detail="a person paused it")
    return None
