"""A driver's hold on one run: fold events as they happen, and commit them before any effect."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import RunBusy, RunNotFound
from ...states.run import Run
from ...tools.threads import in_thread, post
from ..store import Store
from ..store.base import Connection
from ..store.tables import Advance, Entry, Head, Standing
from ..store.writer import Job
from .reader import Moment, Reading, advance, entries_for, first_moment, label_of, standing_of

# Tools inherit their driver's context, so this says which runs the calling code is a part of.
_inside: ContextVar[tuple[object, ...]] = ContextVar("inside", default=())


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"Run {run_id!r} is being driven elsewhere. Wait for it, or pause or cancel it.")


class Journal:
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
        self._is_retried = is_retried
        self.is_leaving = is_leaving
        self._store, self._run_id, self._on_saved, self._on_news = store, run_id, on_saved, on_news
        self._writer = store.writer
        self._identity = object()
        self._loop = asyncio.get_running_loop()
        self._head = Head(0, 0, None)
        self._unsaved: list[Moment] = []
        self._behind = self._owned = False
        self.had_owner = False
        """At the last `read`, a driver had not let go of the run. If `claim` succeeds, that driver died."""

    def __enter__(self) -> "Journal":
        if not self._writer.hold(self._run_id, self):
            raise busy(self._run_id)
        _inside.set((*_inside.get(), self._identity))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._owned:  # Left by an error. Other processes should not have to wait for this one to end.
            self._writer.submit(Job(self._disown, lambda *outcome: None))
        self._writer.let_go(self._run_id)

    def needs_this_thread(self) -> bool:
        return self._identity in _inside.get() or self._loop is asyncio._get_running_loop()

    def record(self, event: ev.Event) -> None:
        event.at = time.time()
        if isinstance(event, ev.Started):
            self.run, self._unsaved = fold.begin(event), [first_moment(event)]
        else:
            self._unsaved.append(advance(self.run, event))

    async def create(self) -> bool:
        """Save what has been recorded as a new run. False if the id is taken."""
        label, owner, (standing, entries) = label_of(self.run), self._writer.owner, self._rows()
        self._head = Head(0, 1, owner)
        created = await self._writer.ask(lambda tables: tables.create(label, standing, entries, owner), creates=True)
        return created and self._saved()

    async def read(self) -> None:
        reading = await in_thread(Reading, self._store, self._run_id)
        self.run, self._unsaved, self._behind = reading.run, [], False
        self._head = self._head._replace(seq=reading.seq)
        self.had_owner = bool(reading.head and reading.head.owner)

    async def claim(self) -> bool:
        """Take the run and save what has been recorded. False if the journal has grown since `read`."""
        return await self._writer.ask(partial(self._claim, *self._rows())) and self._saved()

    async def commit(self, release: bool = False) -> bool:
        """False if someone else wrote first. `run` then has their events too, and has lost its decisions."""
        if not (self._unsaved or self._behind or release):
            return True
        append = Advance(self._run_id, self._head, *self._rows(), release)
        if await self._writer.ask(append):
            return self._saved(release)
        try:
            return await self._after_refusal(append)
        except RunNotFound:  # A run that is live cannot be deleted, so this is another store.
            raise self._store.vanished() from None

    async def _after_refusal(self, append: Advance) -> bool:
        if await self._writer.ask(partial(self._took_effect, append)):
            return self._saved(append.release)
        happened = [moment.event for moment in self._unsaved if not isinstance(moment.event, ev.Decision)]
        await self.read()
        # Checked again, since these events only make sense in a journal that no other driver has touched.
        await self._writer.ask(self._check_owner)
        self._unsaved = [advance(self.run, event) for event in happened]
        return False

    def _rows(self) -> tuple[Standing, list[Entry]]:
        return standing_of(self.run), entries_for(self._unsaved, self.run)

    def _saved(self, released: bool = False) -> bool:
        saved, self._unsaved = self._unsaved, []
        seq, epoch, owner = self._head
        self._head, self._owned, self._behind = Head(seq + len(saved), epoch, owner), not released, False
        for moment in saved:
            self._on_saved(moment)
        return True

    # The methods below run in the writer's thread.

    def _locked_head(self, tables: Connection) -> Head:
        head = tables.head(self._run_id, lock=True)
        if head is None:
            raise RunNotFound(f"Run {self._run_id!r} is no longer in {self._store.name}.")
        return head

    def _claim(self, standing: Standing, entries: list[Entry], tables: Connection) -> bool:
        owner = self._writer.owner
        # Once without the lock, which a frozen driver may be holding.
        for look in (partial(tables.head, self._run_id), partial(self._locked_head, tables)):
            head = look() or self._head
            if head.owner and head.owner != owner and tables.is_present(head.owner):
                raise busy(self._run_id)
        if head.seq != self._head.seq:
            return tables.holds(self._run_id, self._head.seq, entries)
        self._head = Head(head.seq, head.epoch + 1, owner)
        tables.append(self._run_id, self._head, standing, entries)
        return True

    def _took_effect(self, append: Advance, tables: Connection) -> bool:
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

    def watch(self, length: int | None) -> None:
        if self._owned and length != self._head.seq:
            post(self._loop, self._hear, length)

    def _hear(self, length: int | None) -> None:
        if length is None or length > self._head.seq:
            self._behind = True
            self._on_news()
