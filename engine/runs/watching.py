"""Watching a run without driving it: its journal as it grows, and the deltas of a driver in this process."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import closing, suppress
from itertools import groupby
from typing import Any

from ...states import events as ev
from ...states import history
from ...states.errors import RunNotFound
from ...states.fold import Moment
from ...states.readiness import is_due
from ...states.run import Run
from ...tools.loops import Caller
from ...tools.threads import in_thread, post
from ..journal.reader import Pages, Reading, moments
from ..store import Store
from ..store.tables import Tables
from . import index
from .feeds import Draft, feed_for
from .index import POLL_SECONDS, Patience
from .updates import Delta, Discard, TextDelta, ThinkingDelta, Update, is_shown, updates_for

# A run that could go on is given this long to find a driver.
DRIVER_SECONDS = 1.0

Watched = Update | Run[Any]


class _Reply:
    """What one reader has been given of the present reply, so that it gets each part once from draft and journal."""

    def __init__(self) -> None:
        self._given: list[Delta] = []
        self._draft: Draft | None = None
        self._taken = 0
        """How many of the draft's deltas."""

    def from_draft(self, draft: Draft) -> list[Delta]:
        if draft is not self._draft:
            self._draft = draft
            self._taken = 0
        deltas = draft.deltas[self._taken :]
        self._taken += len(deltas)
        joined = [kind("".join([delta.text for delta in alike])) for kind, alike in groupby(deltas, type)]
        self._given += joined
        return joined

    def from_journal(self, moment: Moment, is_summary: bool) -> Iterator[Update]:
        event = moment.event
        if isinstance(event, ev.Replied) and is_shown(event) and not is_summary:
            blocks = event.message["content"]
            yield from self._rest_of(ThinkingDelta, "".join([block.get("thinking") or "" for block in blocks]))
            yield from self._rest_of(TextDelta, history.text_of(blocks))
        elif isinstance(event, ev.RequestDropped):
            yield from self._rest_of(TextDelta, event.text or "")
        elif isinstance(event, ev.Resumed) and self._given:
            yield Discard("its driver stopped", retrying=True)
        if isinstance(event, ev.Replied | ev.RequestFailed | ev.Resumed):
            self._given = []
        yield from updates_for(moment)

    def _rest_of(self, kind: type[Delta], whole: str) -> Iterator[Delta]:
        given = sum(len(delta.text) for delta in self._given if isinstance(delta, kind))
        if rest := whole[given:]:
            self._given.append(kind(rest))
            yield self._given[-1]


class _Watcher:
    """It keeps only its place, so a reader may be as slow as it likes."""

    def __init__(self, store: Store, run_id: str, after: Run[Any] | None, timeout: float | None) -> None:
        self._store = store
        self._run_id = run_id
        self._run = after and after.model_copy(deep=True)
        self._pages = Pages(store, run_id, after.progress.seq if after else 0)
        self._patience = Patience(run_id, timeout)
        self._reply = _Reply()
        self._feed = feed_for(store, run_id)
        self._news = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._changes = -1
        """The feed's, at the last look at the store."""
        self._looked_at = 0.0
        self._driven_at = time.monotonic()
        self._is_over = False
        self._feed.watchers.add(self._wake)

    def close(self) -> None:
        self._is_over = True
        self._feed.watchers.discard(self._wake)

    async def take(self) -> list[Watched]:
        """The next batch. The last ends in the run, and those after it are empty."""
        self._loop = asyncio.get_running_loop()
        await asyncio.sleep(0)  # A task that the reader has just made to drive the run gets to say so.
        while not self._is_over:
            self._news.clear()
            batch: list[Watched] = []
            if self._changes != self._feed.changes or time.monotonic() - self._looked_at >= POLL_SECONDS:
                self._changes = self._feed.changes
                batch += await in_thread(self._look)
                self._looked_at = time.monotonic()
            # Only now, since a draft that is still there has no ending among the events that were just read.
            draft = self._feed.draft
            if draft and self._run and draft.after <= self._pages.seq and not self._is_over:
                batch += self._reply.from_draft(draft)
            if batch:
                return batch
            if self._changes == self._feed.changes:
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._news.wait()
        return []

    def _wake(self) -> None:
        if self._loop and not self._news.is_set():
            post(self._loop, self._news.set)

    def _look(self) -> list[Watched]:
        is_driven_here = bool(self._feed.drivers)
        try:
            info = index.info(self._store, self._run_id)
        except RunNotFound:
            if is_driven_here:  # It is being started.
                return []
            raise
        if self._run is None:
            reading = Reading(self._store, self._run_id)
            self._run = reading.run
            self._pages = reading.pages
        run = self._run
        batch: list[Watched] = [*self._next_page(run)] if self._pages.seq < info.events else []
        if self._pages.seq < info.events:
            self._changes = -1
        if is_driven_here or info.live or info.submitted or self._pages.seq != info.events:
            self._driven_at = time.monotonic()
        elif not is_due(run) or time.monotonic() - self._driven_at > DRIVER_SECONDS:
            self._is_over = True
            return [*batch, run]
        if not batch:
            self._patience.check()
        return batch

    def _next_page(self, run: Run[Any]) -> Iterator[Update]:
        def page(tables: Tables) -> list[ev.Event]:
            return self._pages.next(tables, tables.head(self._run_id))

        is_summary = run.purpose == "summary"
        for moment, _ in moments(self._store.read(page, []), run):
            yield from self._reply.from_journal(moment, is_summary)
            is_summary = run.purpose == "summary"


def watch(store: Store, run_id: str, after: Run[Any] | None, timeout: float | None) -> Generator[Watched, None, None]:
    caller = Caller()
    with closing(_Watcher(store, run_id, after, timeout)) as watcher:
        while batch := caller.call(watcher.take()):
            yield from batch


async def awatch(
    store: Store, run_id: str, after: Run[Any] | None, timeout: float | None
) -> AsyncGenerator[Watched, None]:
    with closing(_Watcher(store, run_id, after, timeout)) as watcher:
        while batch := await watcher.take():
            for update in batch:
                yield update
