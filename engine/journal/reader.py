"""Between events and the store's rows: reading a journal, and appending to one without owning it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...states import calls, fold, history
from ...states import events as ev
from ...states.errors import RunExists, RunNotFound, StoreError
from ...states.readiness import can_go_on, is_decided, requested_stop
from ...states.run import Call, Run, Setup
from ...states.table import Row, State
from ..inputs import checked_run_id
from ..store import Store
from ..store.base import Connection
from ..store.tables import Entry, Head, Label, Standing, Tables, phase_of
from .codec import encode, parse

PAGE_EVENTS = 256
TITLE_CHARS = 120
MARK_EVERY_STEPS = 25
# Only a driver needs these, and with them each mark would be longer than the last.
GROWING_BOOKS = {"sent", "asked_ids"}


class Moment(NamedTuple):
    """An event that has been folded, with what it touched."""

    event: ev.Event
    step: int
    call: Call | None
    source: State
    row: Row | None


def advance(run: Run[Any], event: ev.Event) -> Moment:
    source = run.state
    if isinstance(event, ev.AboutCall):
        call = calls.find(run, event)
        return Moment(event, event.step, call, source, fold.apply(run, event))
    row = fold.apply(run, event)
    return Moment(event, run.steps, None, source, row)


def first_moment(event: ev.Event) -> Moment:
    return Moment(event, 0, None, State.AWAITING_MODEL, None)


def moments(events: Iterable[ev.Event]) -> Iterator[tuple[Moment, Run[Any]]]:
    """Each event, with the one `Run` as it stands just after it."""
    run = None
    for seq, event in enumerate(events, 1):
        try:
            moment = first_moment(event) if run is None else advance(run, event)
            run = run or fold.begin(event)
        except fold.MALFORMED as error:
            raise StoreError(f"The run cannot be read at event {seq}: {error}. Other runs are not affected.") from None
        yield moment, run


def printable(text: str, chars: int) -> str:
    """For index columns, which must not hold NUL."""
    return " ".join(text[: chars * 2].replace("\0", " ").split())[:chars]


def outcome_of(event: ev.Event) -> str | None:
    match event:
        case ev.Replied():
            return "reply"
        case ev.Started() | ev.Stopped() | ev.RequestFailed() | ev.RequestDropped():
            return event.type
        case ev.CallEnded():
            return "error" if event.is_error else "result"
        case ev.CallDoubted():
            return "timeout" if event.doubt == "timeout" else "error"
    return None


def entries_for(batch: list[Moment], run: Run[Any], measured: bool = True) -> list[Entry]:
    """The rows for events that have just brought a run to where it stands."""
    entries = [_entry(moment, measured) for moment in batch]
    if run.steps % MARK_EVERY_STEPS == 0 and any(isinstance(moment.event, ev.Replied) for moment in batch):
        outline = run.model_copy(update={"prompt": "", "messages": [], "setup": _outline_of(run.setup)})
        entries[-1] = entries[-1]._replace(mark=outline.model_dump_json(exclude={"books": GROWING_BOOKS}))
    return entries


def _outline_of(setup: Setup) -> Setup:
    return Setup(model=setup.model, idempotent=setup.idempotent)


def _entry(moment: Moment, measured: bool) -> Entry:
    event, call = moment.event, moment.call
    # A refusal that follows a doubt would count the same call twice.
    refused = isinstance(event, ev.CallRefused) and call and call.doubt not in ("timeout", "unknown")
    outcome = ("error" if refused else outcome_of(event)) if measured else None
    tool = printable(call.name, 128) if call and outcome else None
    tokens = cost = None
    if isinstance(event, ev.Replied):
        tokens, cost = history.billed_usage(event.message).total_tokens, event.cost
    elif isinstance(event, ev.RequestFailed | ev.RequestDropped) and event.spent:
        tokens, cost = event.spent.usage.total_tokens, event.spent.cost
    seconds = event.__dict__.get("seconds")
    return Entry(moment.step, event.at, outcome, tool, seconds, tokens, cost, None, encode(event))


def to_entries(events: Iterable[ev.Event], measured: bool = True) -> tuple[Run[Any], list[Entry]]:
    """A whole journal, ready to insert, and the run that it folds to."""
    entries = []
    for moment, run in moments(events):
        entries += entries_for([moment], run, measured)
    return run, entries


def stamped(events: list[ev.Event]) -> list[ev.Event]:
    for event in events:
        event.at = time.time()
    return events


def label_of(run: Run[Any]) -> Label:
    title = printable(history.text_of(run.prompt), TITLE_CHARS)
    return Label(run.id, run.agent, run.parent, title, run.created_at)


def standing_of(run: Run[Any]) -> Standing:
    due = run.books.submitted and can_go_on(run)
    return Standing(
        run.updated_at,
        run.state.value,
        "decided" if is_decided(run) else run.reason,
        run.steps,
        run.usage.total_tokens,
        run.cost,
        int(due),
        phase_of(run.state),
    )


def insert(run: Run[Any], entries: list[Entry], tables: Tables) -> bool:
    """Save a whole journal with no driver. False if the id is taken."""
    return tables.create(label_of(run), standing_of(run), entries, None)


def damaged(store: Store, run_id: str, seq: int, why: object) -> StoreError:
    return StoreError(
        f"Run {run_id!r} in {store.name} cannot be read at event {seq}: {why}. Other runs are not affected."
    )


def not_found(store: Store, run_id: str) -> RunNotFound:
    if store.read(lambda tables: tables.was_pruned(run_id), False):
        return RunNotFound(f"Run {run_id!r} was pruned from {store.name}. Delete the id to use it again.")
    return RunNotFound(f"There is no run {run_id!r} in {store.name}. `stateloop list` shows the runs there.")


def taken(store: Store, run_id: str) -> RunExists:
    if store.read(lambda tables: tables.was_pruned(run_id), False):
        return RunExists(f"Run {run_id!r} was done and has been pruned. Use a new id, or delete this one first.")
    return RunExists(f"A run {run_id!r} is already in {store.name}. Use another id, or delete that run.")


def _page(store: Store, tables: Tables, run_id: str, seq: int, head: Head | None) -> list[ev.Event]:
    """The next few events after `seq`; none at the end. `head` is read first, since the journal may grow."""
    events: list[ev.Event] = []
    try:
        for number, body in tables.bodies(run_id, seq, PAGE_EVENTS):
            if number != seq + len(events) + 1:
                break
            events.append(parse(body))
        if not events and head and seq < head.seq:
            raise ValueError("it is missing")
    except ValueError as error:
        raise damaged(store, run_id, seq + len(events) + 1, error) from None
    return events


def read_events(store: Store, run_id: str, after: int = 0) -> Iterator[ev.Event]:
    """A journal, a page at a time, with no connection held in between."""
    none: list[ev.Event] = []

    def page(tables: Tables) -> list[ev.Event]:
        return _page(store, tables, run_id, after, tables.head(run_id))

    while events := store.read(page, none):
        yield from events
        after += len(events)
    if not after:
        raise not_found(store, run_id)


def moments_near(store: Store, run_id: str, step: int) -> Iterator[tuple[Moment, Run[Any]]]:
    """Like `moments`, from shortly before a step, in time that does not grow with the run.

    It is for display only: the `Run` may lack its prompt, its set-up and its older messages.
    """
    mark = store.read(lambda tables: tables.mark_before(run_id, step), None)
    run = None
    with suppress(ValidationError):  # Another release's mark is only a missed short cut.
        run = Run.model_validate_json(mark[1]) if mark else None
    if mark is None or run is None:
        yield from moments(read_events(store, run_id))
        return
    for event in read_events(store, run_id, mark[0]):
        yield advance(run, event), run


class Reading:
    """A run and the length of the journal that it was folded from."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.store, self.run_id, self.seq = store, run_id, 0
        self.run: Run[Any]
        self.head: Head | None = None
        if not store.read(self.catch_up, 0):
            raise not_found(store, run_id)

    def catch_up(self, tables: Tables) -> int:
        self.head = tables.head(self.run_id)
        while events := _page(self.store, tables, self.run_id, self.seq, self.head):
            try:
                for event in events:
                    if self.seq:
                        fold.apply(self.run, event)
                    else:
                        self.run = fold.begin(event)
                    self.seq += 1
            except fold.MALFORMED as error:
                raise damaged(self.store, self.run_id, self.seq + 1, error) from None
        return self.seq


def settled(store: Store, run_id: Any) -> str:
    """A checked run id, once any stream of that run that this process has left has saved and let go."""
    checked = checked_run_id(run_id)
    store.writer.outwait(checked)
    return checked


def amend(store: Store, run_id: str, decide: Callable[[Run[Any], bool], Iterable[ev.Control]]) -> Run[Any]:
    """Append control events. `decide` sees the run, and whether it is live, under the store's lock."""
    reading = Reading(store, settled(store, run_id))  # Most of the reading is done before the lock is taken.
    entries: list[Entry] = []

    def change(tables: Connection) -> None:
        head = tables.head(run_id, lock=True)
        if entries:  # The last try's commit got no answer.
            if tables.holds(run_id, reading.seq, entries):
                return
            reading.seq = 0
            entries.clear()
        if head is None:
            raise RunNotFound(f"Run {run_id!r} has just been deleted from {store.name}.")
        reading.catch_up(tables)
        run, live = reading.run, store.is_live(tables, run_id, head.owner)

        def add(event: ev.Event) -> None:
            event.at = time.time()
            entries.extend(entries_for([advance(run, event)], run))

        for event in decide(run, live):
            add(event)
        if not live:
            if stop := requested_stop(run):
                add(stop)
            # A driver that was taken for dead must not write after this.
            head = Head(head.seq, head.epoch + 1, None)
        if entries:
            tables.append(run_id, head, standing_of(run), entries)

    store.write(change)
    return reading.run


def reindex(store: Store) -> list[StoreError]:
    def rebuild(reading: Reading, tables: Connection) -> None:
        tables.head(reading.run_id, lock=True)
        seq = reading.catch_up(tables)
        tables.index(label_of(reading.run), standing_of(reading.run), seq)

    errors = []
    ids: list[str] = store.read(lambda tables: tables.journal_ids(), [])
    for run_id in ids:
        try:
            store.write(partial(rebuild, Reading(store, run_id)))
        except StoreError as error:
            errors.append(error)
    return errors
