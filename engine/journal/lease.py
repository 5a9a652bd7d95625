"""A driver's hold on one run: fold events as they happen, and commit them before any effect."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, Self

from ...states import events as ev
from ...states import fold
from ...states.errors import RunBusy, RunNotFound
from ...states.fold import Moment
from ...states.rules import enact
from ...states.run import Run
from ...states.table import DISPATCHING
from ...tools.threads import in_thread, post
from ..store import Store
from ..store.connection import Connection
from ..store.schema import Entry, FencedAppend, Head, Tally
from ..store.writer import Job
from .append import record
from .reader import Pages, Reading
from .rows import entries_for, label_of, tally_of
from .snapshot import Base

# Tools inherit their driver's context, so this says which runs the calling code is a part of.
_inside: ContextVar[tuple[object, ...]] = ContextVar("inside", default=())


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"Run {run_id!r} is being driven elsewhere. Wait for it, or pause or cancel it.")


class Lease:
    """Use it as a context manager; then `create` or `claim`, then `record` and `commit`."""

    run: Run[Any]

    def __init__(
        self,
        store: Store,
        run_id: str,
        on_saved: Callable[[Moment], None],
        on_news: Callable[[], None],
        is_leaving: Callable[[], bool],
        is_retried: bool,
    ):
        """`is_retried` says that a worker will try again if this ends in an error."""
        self._store = store
        self._run_id = run_id
        self._on_saved = on_saved
        self._on_news = on_news
        self.is_leaving = is_leaving
        self._is_retried = is_retried
        self._writer = store.writer
        self._identity = object()
        self._loop = asyncio.get_running_loop()
        self._head = Head(0, 0, None)
        self._base = Base()
        self._unsaved: list[Moment] = []
        self._is_owned = False
        self._is_behind = False
        """Someone else has written since the last commit."""
        self.had_owner = False
        """At the last `read`, a driver had not let go of the run. If `claim` succeeds, that driver died."""

    def __enter__(self) -> Self:
        if not self._writer.hold(self._run_id, self):
            raise busy(self._run_id)
        _inside.set((*_inside.get(), self._identity))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_owned:  # Left by an error. Other processes should not have to wait for this one to end.
            self._writer.submit(Job(self._disown, lambda *outcome: None))
        self._writer.let_go(self._run_id)

    def needs_this_thread(self) -> bool:
        return self._identity in _inside.get() or self._loop is asyncio._get_running_loop()

    def record(self, event: ev.Event) -> None:
        if isinstance(event, ev.Started):
            event.at = time.time()
            self.run = fold.begin(event)
            self._unsaved = [Moment(event)]
        else:
            self._unsaved.append(record(self.run, event))

    async def create(self) -> bool:
        """Save what has been recorded as a new run. False if the id is taken."""
        owner = self._writer.owner
        label = label_of(self.run)
        tally = tally_of(self.run)
        entries, base = entries_for(self._unsaved, self.run, self._base)
        self._head = Head(0, 1, owner)
        created = await self._writer.ask(lambda tables: tables.create(label, tally, entries, owner), creates=True)
        return created and self._saved(base)

    async def read(self) -> None:
        """Take the run as the store has it, and forget what has been recorded."""
        reading = await in_thread(Reading, self._store, self._run_id)
        self.run = reading.run
        self.had_owner = bool(reading.head and reading.head.owner)
        self._head = self._head._replace(seq=reading.seq)
        self._base = reading.base
        self._unsaved = []
        self._is_behind = False

    async def claim(self) -> bool:
        """Take the run and save what has been recorded. False if the journal has grown since `read`."""
        entries, base = entries_for(self._unsaved, self.run, self._base)
        return await self._writer.ask(partial(self._claim, tally_of(self.run), entries)) and self._saved(base)

    async def commit(self, release: bool = False) -> bool:
        """False if someone else wrote first. `run` then has their events too, and has lost its plans."""
        if not (self._unsaved or self._is_behind or release):
            return True
        entries, base = entries_for(self._unsaved, self.run, self._base)
        append = FencedAppend(self._run_id, self._head, tally_of(self.run), entries, release)
        try:
            if await self._writer.ask(append) or await self._writer.ask(partial(self._took_effect, append)):
                return self._saved(base, release)
            await self._catch_up()
        except RunNotFound:  # A run that is live cannot be deleted, so this is another store.
            raise self._store.vanished() from None
        return False

    async def _catch_up(self) -> None:
        """What happened still did, but it is ruled on again, since it now comes after the others' events."""
        happened = [moment.event for moment in self._unsaved if not isinstance(moment.event, ev.Plan)]
        before = self.run
        seen = self._head.seq
        await self.read()
        await self._tell_of_others(before, seen)
        # Checked again, since these events only make sense in a journal that no other driver has touched.
        await self._writer.ask(self._check_owner)
        self._unsaved = [enact(self.run, event) for event in happened]

    async def _tell_of_others(self, before: Run[Any], seen: int) -> None:
        """Of what they did to the open calls, such as ending a wait."""
        if not before.calls:
            return
        others: list[ev.Event] = await in_thread(
            list, islice(Pages(self._store, self._run_id, seen), self._head.seq - seen)
        )
        for event in others:
            if isinstance(event, ev.AboutCall) and event.step == before.steps and event.ruling.call_rows:
                self._on_saved(Moment(event, event.step, DISPATCHING, before.calls[event.position], before.phase))

    def _saved(self, base: Base, released: bool = False) -> bool:
        saved = self._unsaved
        self._unsaved = []
        self._head = Head(self._head.seq + len(saved), self._head.epoch, self._head.owner)
        self._base = base
        self._is_owned = not released
        self._is_behind = False
        for moment in saved:
            self._on_saved(moment)
        return True

    def _hear(self, length: int | None) -> None:
        if length is None or length > self._head.seq:
            self._is_behind = True
            self._on_news()

    # The methods below run in the writer's thread.

    def watch(self, length: int | None) -> None:
        if self._is_owned and length != self._head.seq:
            post(self._loop, self._hear, length)

    def _locked_head(self, tables: Connection) -> Head:
        head = tables.head(self._run_id, lock=True)
        if head is None:
            raise RunNotFound(f"Run {self._run_id!r} is no longer in {self._store.name}.")
        return head

    def _claim(self, tally: Tally, entries: list[Entry], tables: Connection) -> bool:
        owner = self._writer.owner
        # Once without the lock, which a frozen driver may be holding.
        for look in (partial(tables.head, self._run_id), partial(self._locked_head, tables)):
            head = look() or self._head
            if head.owner and head.owner != owner and tables.is_present(head.owner):
                raise busy(self._run_id)
        if head.seq != self._head.seq:
            return tables.holds(self._run_id, self._head.seq, entries)
        self._head = Head(head.seq, head.epoch + 1, owner)
        tables.append(self._run_id, self._head, tally, entries)
        return True

    def _took_effect(self, append: FencedAppend, tables: Connection) -> bool:
        """An append is also refused when it is the repeat of one whose answer was lost."""
        if append.release and not append.entries and self._locked_head(tables)[1:] == (self._head.epoch, None):
            return True
        held = tables.holds(self._run_id, self._head.seq, append.entries)
        if not (held and append.release):
            self._check_owner(tables)
        return held

    def _disown(self, tables: Connection) -> None:
        tables.disown(self._run_id, self._head)
        if self._is_retried:
            tables.passed_on(self._run_id, self._head.seq)

    def _check_owner(self, tables: Connection) -> None:
        if self._locked_head(tables)[1:] != self._head[1:]:
            raise RunBusy(f"Run {self._run_id!r} has been taken over by another driver, so this one has stopped.")
