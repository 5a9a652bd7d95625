"""Writing to a journal without driving its run: creating one whole, and appending control events."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import RunExists, RunNotFound
from ...states.fold import Moment
from ...states.rules import enact
from ...states.run import Run
from ...states.run_state import RunState
from ..store import Store
from ..store.connection import Connection
from ..store.schema import Entry, Head
from ..store.tables import Tables
from .reader import Reading, settled
from .rows import entries_for, label_of, message_id_of, tally_of

Choose = Callable[[Run[Any], bool], Iterable[ev.Control]]
"""Takes the run and whether it is live, and gives the events to append."""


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


def amend(store: Store, run_id: str, choose: Choose) -> Run[Any]:
    """Append control events, chosen under the store's lock. A message whose id the run knows is left out."""
    reading = Reading(store, settled(store, run_id))  # Most of the reading is done before the lock is taken.
    batch: list[Moment] = []
    entries: list[Entry] = []

    def change(tables: Connection) -> None:
        nonlocal entries
        head = tables.head(run_id, lock=True)
        if tables.holds(run_id, reading.seq, entries):  # The last try's commit took effect, and got no answer.
            return
        if head is None:
            raise RunNotFound(f"Run {run_id!r} has just been deleted from {store.name}.")
        if batch:  # The run holds events that were not saved.
            reading.start_afresh(tables)
            batch.clear()
        reading.catch_up(tables)
        run = reading.run
        is_live = store.is_live(tables, run_id, head.owner)
        for event in choose(run, is_live):
            message_id = message_id_of(event)
            if message_id is None or not tables.find_message(run_id, message_id):
                batch.append(record(run, event))
        if not is_live:
            if stop := requested_stop(run):
                batch.append(record(run, stop))
            # A driver that was taken for dead must not write after this.
            head = Head(head.seq, head.epoch + 1, None)
        entries, _ = entries_for(batch, run, reading.base)
        if entries:
            tables.append(run_id, head, tally_of(run), entries)

    store.write(change)
    return reading.run


def requested_stop(run: RunState) -> ev.Stopped | None:
    """The stop that a person has asked for. The driver makes it, or with no driver, whoever asked."""
    if run.steering.cancel_requested:
        return ev.Stopped(reason="cancelled", detail="a person cancelled it")
    if run.steering.pause_requested:
        return ev.Stopped(reason="requested", detail="a person paused it")
    return None
