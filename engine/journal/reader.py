"""Reading a journal from a store: as events, or folded into a run."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import RunNotFound, StoreError
from ...states.fold import Moment
from ...states.run import Run
from ..inputs import checked_run_id
from ..store import Store
from ..store.schema import Head
from ..store.tables import Tables
from . import snapshot
from .codec import parse
from .format_1 import Migration
from .snapshot import Base

PAGE_EVENTS = 256


class Unreadable(StoreError):
    """One run's journal cannot be read past some event. Its cause says why."""


def unreadable(store: Store, run_id: str, seq: int, why: object) -> Unreadable:
    return Unreadable(
        f"Run {run_id!r} in {store.name} cannot be read at event {seq}: {why}. Other runs are not affected."
    )


def parse_saved(store: Store, run_id: str, seq: int, body: str) -> ev.Event:
    try:
        return parse(body)
    except ValueError as error:
        raise unreadable(store, run_id, seq, error) from error


def not_found(store: Store, run_id: str) -> RunNotFound:
    if store.read(lambda tables: tables.was_pruned(run_id), False):
        return RunNotFound(f"Run {run_id!r} was pruned from {store.name}. Delete the id to use it again.")
    return RunNotFound(f"There is no run {run_id!r} in {store.name}. `stateloop list` shows the runs there.")


def just_deleted(store: Store, run_id: str) -> RunNotFound:
    return RunNotFound(f"Run {run_id!r} has just been deleted from {store.name}.")


def settled(store: Store, run_id: object) -> str:
    """A checked run id, once any stream of that run that this process has left has saved and let go."""
    checked = checked_run_id(run_id)
    store.writer.outwait(checked)
    return checked


class Pages:
    """A journal's events in today's format, a page at a time. Iterating again gives those that have come since."""

    def __init__(self, store: Store, run_id: str, after: int = 0) -> None:
        """`after` is 0, or an event with a snapshot."""
        self._store = store
        self._run_id = run_id
        self._migration = Migration()
        self.seq = after
        """The last event that has been read."""
        self.chars = 0
        """In the events that have been read."""
        self.migrated = 0
        """How many of them were of an earlier format."""

    def __iter__(self) -> Iterator[ev.Event]:
        """No connection is held between pages."""
        none: list[ev.Event] = []
        while events := self._store.read(lambda tables: self.next(tables, tables.head(self._run_id)), none):
            yield from events
        if not self.seq:
            raise not_found(self._store, self._run_id)

    def next(self, tables: Tables, head: Head | None) -> list[ev.Event]:
        """Empty at the end. `head` is read first, since the journal may grow."""
        events = []
        for seq, body in tables.bodies(self._run_id, self.seq, PAGE_EVENTS):
            if seq != self.seq + 1:
                break
            event = parse_saved(self._store, self._run_id, seq, body)
            self.migrated += event.v != ev.FORMAT
            try:
                self._migration.upgrade(event)
            except fold.MALFORMED as error:
                raise unreadable(self._store, self._run_id, seq, error) from error
            events.append(event)
            self.seq = seq
            self.chars += len(body)
        if not events and head and self.seq < head.seq:
            raise unreadable(self._store, self._run_id, self.seq + 1, "it is missing")
        return events


class Reading:
    """A run, folded from its latest snapshot and the events after it."""

    run: Run[Any]

    def __init__(self, store: Store, run_id: str, tables: Tables | None = None) -> None:
        """`tables` is for a caller that has a connection already."""
        self._store = store
        self._run_id = run_id
        self.head: Head | None = None
        if tables and not self.start_afresh(tables):
            raise just_deleted(store, run_id)
        if not (tables or store.read(self.start_afresh, False)):
            raise not_found(store, run_id)

    @property
    def seq(self) -> int:
        """The last event that has been folded."""
        return self.pages.seq

    @property
    def base(self) -> Base:
        return self._base._replace(chars=self._base.chars + self.pages.chars)

    def start_afresh(self, tables: Tables) -> bool:
        """Whether there is such a run."""
        self._base = Base()
        if found := snapshot.load(tables, self._run_id, "whole"):
            self.run, self._base = found
        self.pages = Pages(self._store, self._run_id, self._base.seq)
        self.catch_up(tables)
        return bool(self.seq)

    def catch_up(self, tables: Tables) -> None:
        self.head = tables.head(self._run_id)
        while events := self.pages.next(tables, self.head):
            for seq, event in enumerate(events, self.seq - len(events) + 1):
                try:
                    if seq == 1:
                        self.run = fold.begin(event)
                    else:
                        fold.apply(self.run, event)
                except fold.MALFORMED as error:
                    raise unreadable(self._store, self._run_id, seq, error) from error


def moments(events: Iterable[ev.Event], run: Run[Any] | None = None) -> Iterator[tuple[Moment, Run[Any]]]:
    """Each event, with the one `Run` as it stands just after it. They follow on from `run`, or else begin a run."""
    for seq, event in enumerate(events, run.progress.seq + 1 if run else 1):
        try:
            moment = fold.apply(run, event) if run else Moment(event)
            run = run or fold.begin(event)
        except fold.MALFORMED as error:
            raise Unreadable(f"The run cannot be read at event {seq}: {error}. Other runs are not affected.") from error
        yield moment, run


def moments_near(store: Store, run_id: str, step: int, kind: snapshot.Kind) -> Iterator[tuple[Moment, Run[Any]]]:
    """Like `moments`, from the last snapshot before a step. An outline is nearer, but is for display only."""
    found = store.read(lambda tables: snapshot.load(tables, run_id, kind, step), None)
    run = found[0] if found else None
    return moments(Pages(store, run_id, run.progress.seq if run else 0), run)
