"""One spell of driving: start or take up a run, hand it to the loop, and let go of it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import closing
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.errors import RunBusy, RunNotFound
from ...states.readiness import MAX_CRASHES
from ...states.run import Call, Run
from ...tools.running import Runner
from ...tools.threads import in_thread
from ..config import Spec, SubAgent
from ..journal.lease import Journal
from ..journal.reader import Moment, read_events, taken
from ..model import prices
from ..model.client import Model
from ..runs import originals
from ..runs.controls import cancel_children
from ..store import Store
from ..store.writer import LEAVING_POLL_SECONDS
from . import follow_ups as repeats
from . import tracing
from .loop import drive
from .recovery import LastTry
from .scheduler import Live
from .start import Findings, Order, check_priced, check_same_run, deps_for, first_events, obstacle, resuming_events
from .subagents import ChildRun, allowance, unsettled_keys
from .updates import Listener, updates_for

CANCEL_GRACE_SECONDS = 1.0


class Session:
    def __init__(self, spec: Spec, store: Store, order: Order, parent: "Session | None" = None) -> None:
        self._spec = spec
        self.store = store
        self.order = order
        self._model: Model | None = spec.model or (parent._model if parent else None)
        self._runner: Runner = Runner(parent._runner if parent else None)
        self.is_leaving = False
        """Its caller has gone. Any thread may set this."""
        self._listener: Listener | None = None
        self._live: Live | None = None
        self._stops: list[tuple[float | None, bool]] = []
        self._earlier_place: int | None = None
        """Where the order's message is among those that the run had before, if it is a repeat."""
        self._last_try = LastTry(order.recovery)

    async def listen(self) -> Listener:
        self._listener = Listener()
        return self._listener

    def stop(self, grace: float | None, interrupted: bool = False) -> None:
        """As `Live.stop`."""
        self._stops.append((grace, interrupted))
        if self._live:
            self._live.stop(grace, interrupted)
        if self._listener and self._live and self._live.is_deserted:
            self._listener.close()

    async def run(self) -> Run[Any]:
        """Cancelling this lets the driver save and let go first, so that the run can be resumed at once."""
        driver = asyncio.create_task(self._drive_while_read())
        if listener := self._listener:
            driver.add_done_callback(lambda done: listener.close())
        try:
            return await asyncio.shield(driver)
        except asyncio.CancelledError:
            # `asyncio.run` turns Ctrl-C into this. A reader who left has said so first.
            self.stop(CANCEL_GRACE_SECONDS, interrupted=not self.is_leaving)
            self.is_leaving = True
            driver.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                await asyncio.wait([driver])
            finally:
                self.stop(0)
            raise

    async def stream(self) -> AsyncGenerator[Any, None]:
        listener = await self.listen()
        running = asyncio.create_task(self.run())
        has_left = False
        try:
            while batch := await listener.take():
                for update in batch:
                    yield update
            yield await running
        except GeneratorExit:
            has_left = True
            raise
        finally:
            if running.cancel():
                self.is_leaving = True
                self.stop(CANCEL_GRACE_SECONDS, interrupted=not has_left)
                await asyncio.wait([running])

    async def _drive_while_read(self) -> Run[Any]:
        """A stream that nobody reads does not keep its run. If the reader comes back, it takes the run up again."""
        run = await self._drive()
        while self._listener and self._live and self._live.is_deserted and not run.at_rest:
            if not self._stops:
                await self._listener.caught_up()
            if self._stops:
                break
            self.order = Order(run.id, adopt=self.order.adopt, deps=self._live.deps, unattended=True)
            run = await self._drive()
        return await self._for_caller(run)

    async def _drive(self) -> Run[Any]:
        spec, order = self._spec, self.order
        originals.current_finder.set(partial(originals.find, self.store))
        self._model = self._model or await spec.default_model()
        await prices.warm(spec.setup.model)
        await self._outwait_abandoned_stream()
        live = self._live = Live(spec, self._model, self.store, self._listener, self._runner, self._start_child)
        for stop in self._stops:
            live.stop(*stop)
        journal = Journal(
            self.store, order.run_id, self._on_saved, live.wake, lambda: self.is_leaving, order.unattended
        )
        try:
            with closing(self._last_try), journal:
                if await self._start(journal, live) or await self._take_up(journal, live):
                    with tracing.run_span(journal.run) as span:
                        await drive(journal, live.planner, live)
                        tracing.note_ending(span, journal.run)
        except RunBusy:
            live.superseded = True
            raise
        finally:
            await live.close()
        if journal.run.reason == "cancelled":
            await in_thread(cancel_children, self.store, order.run_id)
        return journal.run

    async def _for_caller(self, run: Run[Any]) -> Run[Any]:
        place = self._earlier_place
        if place is not None and place + 1 < len(run.books.sent):  # Its answer is no longer the latest.
            answered = await in_thread(repeats.as_answered, read_events(self.store, run.id), place)
            run = answered or run
        run._parse = self._spec.parser_for(run)
        run._obstacle = obstacle(self._spec, run) if run.calls else None
        return run

    async def _outwait_abandoned_stream(self) -> None:
        """`break` closes an async generator only on a later turn of the loop, and its driver then has to save."""
        writer = self.store.writer
        if self.order.run_id in writer.held:
            await asyncio.sleep(0.01)
            while writer.is_leaving(self.order.run_id):
                await asyncio.sleep(LEAVING_POLL_SECONDS)

    async def _start(self, journal: Journal, live: Live) -> bool:
        if self.order.prompt is None:
            return False
        for event in first_events(self._spec, self.order):
            journal.record(event)
        if created := await journal.create():
            repeats.begin_script(journal.run)
            live.deps = await deps_for(self._spec, self.order.deps, journal.run)
        return created

    async def _take_up(self, journal: Journal, live: Live) -> bool:
        """False if there is nothing to do, in which case nothing is written."""
        spec, order = self._spec, self.order
        while True:
            await self._read(journal)
            run = journal.run
            check_same_run(spec, order, run)
            place = None if order.message is None else repeats.earlier_place(run, order.message, order.message_id)
            abandoned = run.books.abandoned_children
            keys = await in_thread(unsettled_keys, self.store, abandoned) if abandoned else None
            events = resuming_events(spec, order, run, Findings(place is not None, journal.had_owner, keys))
            for event in events:
                journal.record(event)
            if not events:
                break
            if await self._last_try.had_to_wait(run):
                continue
            check_priced(spec, run.setup.model, run.limits.max_cost)
            if live.deps is None and run.books.crashes < MAX_CRASHES:
                live.deps = await deps_for(spec, order.deps, run)
            if await journal.claim():
                break
        if order.prompt is not None:
            repeats.begin_script(run)
        elif order.message is not None:
            self._earlier_place = place
            repeats.pass_over(run, place)
        return bool(events)

    async def _read(self, journal: Journal) -> None:
        try:
            await journal.read()
        except RunNotFound:
            if self.order.prompt is None:
                raise
            raise await in_thread(taken, self.store, self.order.run_id) from None

    def _on_saved(self, moment: Moment) -> None:
        if isinstance(moment.event, ev.Replied | ev.CallEnded):
            self._last_try.close()
        tracing.log_call(self.order.run_id, moment)
        if self._listener:
            for update in updates_for(moment):
                self._listener.add(update)

    def _start_child(
        self, run: Run[Any], call: Call, tool: SubAgent, report: Callable[[ev.Event | BaseException], None]
    ) -> ChildRun:
        order = Order(
            call.child or "",
            call.input["task"],
            limits=allowance(run, call, tool.spec.limits),
            adopt=self.order.adopt,
            deps=self._live.deps if self._live and not tool.spec.deps else None,
            parent=run.id,
            inherited_keys=dict(run.books.unsettled_keys),
            recovery=self._last_try.turns_for_child(),
        )
        session = Session(tool.spec, self.store, order, parent=self)
        return ChildRun(session, tool.spec.limits, run, call, report)
