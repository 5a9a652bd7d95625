"""One spell of driving: start or take up a run, hand it to the loop, and let go of it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import closing
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.errors import Blocked, RunBusy, RunNotFound
from ...states.fold import Moment
from ...states.readiness import next_deadline
from ...states.run import Run
from ...tools.running import Runner
from ...tools.threads import in_thread
from ..config import Config, SubAgent
from ..journal.append import taken
from ..journal.lease import Lease
from ..model import prices
from ..model.client import Model
from ..observers import tell_observers
from ..runs import originals, waits
from ..runs.controls import cancel_children, is_past
from ..runs.feeds import feed_for
from ..runs.updates import updates_for
from ..store import Store
from ..store.writer import LEAVING_POLL_SECONDS
from . import follow_ups, tracing
from .deploys import obstacle
from .follow_ups import Earlier
from .incoming import hooked_order
from .listener import Listener
from .live_model import LiveModel
from .live_tools import LiveTools
from .loop import drive
from .planner import Planner
from .recovery import MAX_CRASHES, LastTry
from .resuming import Findings, resuming_events
from .scheduler import Scheduler
from .start import (
    Order,
    check_priced,
    check_same_run,
    deps_for,
    first_events,
)
from .subagents import allowance, unsettled_keys

CANCEL_GRACE_SECONDS = 1.0


class Session:
    """Carries out one `Order`."""

    def __init__(self, config: Config, store: Store, order: Order, parent: "Session | None" = None) -> None:
        self._config = config
        self.store = store
        self.order = order
        self._client: Model | None = config.model or (parent._client if parent else None)
        self._runner: Runner = Runner(parent._runner if parent else None)
        self.is_leaving = False
        """Its caller has gone. Any thread may set this."""
        self._listener: Listener | None = None
        self._feed = feed_for(store, order.run_id)
        self._scheduler: Scheduler | None = None
        self._tools: LiveTools | None = None
        self._stops: list[tuple[float | None, bool]] = []
        """Kept, since they may come before there is a scheduler to hear them."""
        self._earlier: Earlier | None = None
        """Where the run has had the order's message before, if it has."""
        self._last_try = LastTry(order.recovery)
        self._hooking: asyncio.Task[Order] | None = None

    @property
    def is_unsent(self) -> bool:
        """Its prompt or its message has not got past the hooks, so nothing is saved."""
        return self._hooking is not None and self._scheduler is None

    @property
    def _deps(self) -> Any:
        return self._tools.deps if self._tools else None

    @property
    def _is_deserted(self) -> bool:
        return self._scheduler is not None and self._scheduler.is_deserted

    async def listen(self) -> Listener:
        self._listener = Listener()
        return self._listener

    def stop(self, grace: float | None, interrupted: bool = False) -> None:
        """As `Scheduler.stop`."""
        self._stops.append((grace, interrupted))
        if self._hooking and grace is not None and not self.order.parent:
            self._hooking.cancel()
        if self._scheduler:
            self._scheduler.stop(grace, interrupted)
        if self._listener and self._is_deserted:
            self._listener.close()

    async def run(self) -> Run[Any]:
        """Cancelling this lets the driver save and let go first, so that the run can be resumed at once."""
        driver = asyncio.create_task(self._drive_while_read())
        self._feed.drivers.add(self)
        driver.add_done_callback(self._on_done)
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

    def _on_done(self, driver: object) -> None:
        self._feed.drivers.discard(self)
        self._feed.note_change()
        if self._listener:
            self._listener.close()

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
        while self._listener and self._is_deserted and not run.at_rest:
            if not self._stops:
                await self._listener.caught_up()
            if self._stops:
                break
            self.order = Order(run.id, adopt=self.order.adopt, deps=self._deps, unattended=True)
            run = await self._drive()
        return await self._for_caller(run)

    async def _drive(self) -> Run[Any]:
        config = self._config
        order = self.order
        originals.current_finder.set(partial(originals.find, self.store))
        self._client = self._client or await config.default_model()
        await prices.warm(config.setup.model)
        await self._outwait_abandoned_stream()
        if config.hooks.message:
            self._hooking = asyncio.create_task(hooked_order(config, self.store, self.order))
            await asyncio.wait([self._hooking])
            if self._hooking.cancelled():
                raise Blocked("it was interrupted before the message hook had answered")
            self.order = self._hooking.result()
        tools = self._tools = LiveTools(config, self.store, self._runner, self._session_for)
        model = LiveModel(config, self._client, lambda: tools.deps, self._listener, self._feed, order.streams)
        planner = Planner(config, model, lambda: tools.deps)
        scheduler = self._scheduler = Scheduler(planner, model, tools, self._listener)
        for stop in self._stops:
            scheduler.stop(*stop)
        lease = Lease(
            self.store, order.run_id, self._on_saved, scheduler.mailbox.wake, lambda: self.is_leaving, order.unattended
        )
        try:
            with closing(self._last_try), lease:
                if await self._start(lease, tools) or await self._take_up(lease, tools):
                    with tracing.run_span(lease.run) as span:
                        await drive(lease, planner, scheduler)
                        tracing.note_ending(span, lease.run)
        except RunBusy:
            tools.is_superseded = True
            raise
        finally:
            await scheduler.close()
        if lease.run.reason == "cancelled":
            await in_thread(cancel_children, self.store, order.run_id)
        return lease.run

    async def _for_caller(self, run: Run[Any]) -> Run[Any]:
        earlier = self._earlier
        if earlier and earlier.seq < run.inbox.latest_seq:  # Its answer is no longer the latest.
            answered = await in_thread(follow_ups.as_answered, self.store, run.id, earlier)
            run = answered or run
        run._parse = self._config.parser_for(run)
        run._obstacle = obstacle(self._config, run) if run.calls else None
        return run

    async def _outwait_abandoned_stream(self) -> None:
        """`break` closes an async generator only on a later turn of the loop, and its driver then has to save."""
        writer = self.store.writer
        if self.order.run_id in writer.held:
            await asyncio.sleep(0.01)
            while writer.is_leaving(self.order.run_id):
                await asyncio.sleep(LEAVING_POLL_SECONDS)

    async def _start(self, lease: Lease, tools: LiveTools) -> bool:
        if self.order.prompt is None:
            return False
        for event in first_events(self._config, self.order):
            lease.record(event)
        if created := await lease.create():
            follow_ups.begin_script(lease.run)
            tools.deps = await deps_for(self._config, self.order.deps, lease.run)
        return created

    async def _take_up(self, lease: Lease, tools: LiveTools) -> bool:
        """False if there is nothing to do, in which case nothing is written."""
        config = self._config
        order = self.order
        while True:
            await self._read(lease)
            run = lease.run
            check_same_run(config, order, run)
            if is_past(next_deadline(run)):
                await in_thread(waits.catch_up, self.store, run.id)
                await self._read(lease)
                run = lease.run
            earlier = None
            if order.message is not None:
                earlier = await in_thread(follow_ups.find_earlier, self.store, run, order.message, order.message_id)
            abandoned = run.earlier.abandoned_children
            keys = await in_thread(unsettled_keys, self.store, abandoned) if abandoned else None
            events = resuming_events(config, order, run, Findings(earlier is not None, lease.had_owner, keys))
            for event in events:
                lease.record(event)
            if not events:
                break
            if await self._last_try.had_to_wait(run):
                continue
            check_priced(config, run.setup, run.limits.max_cost)
            if tools.deps is None and run.tries.crashes < MAX_CRASHES:
                tools.deps = await deps_for(config, order.deps, run)
            if await lease.claim():
                break
        if order.prompt is not None:
            follow_ups.begin_script(run)
        elif order.message is not None:
            self._earlier = earlier
            follow_ups.pass_over(run, earlier)
        return bool(events)

    async def _read(self, lease: Lease) -> None:
        try:
            await lease.read()
        except RunNotFound:
            if self.order.prompt is None:
                raise
            raise await in_thread(taken, self.store, self.order.run_id) from None

    def _on_saved(self, moment: Moment) -> None:
        if isinstance(moment.event, ev.Replied | ev.Outcome | ev.BeginsWait):
            self._last_try.close()
        tell_observers(self._config, moment)
        tracing.log_call(self.order.run_id, moment)
        self._feed.note_change()
        if self._listener:
            for update in updates_for(moment):
                self._listener.add(update)

    def _session_for(self, run: Run[Any], call: Call, tool: SubAgent) -> "Session":
        order = Order(
            call.child or "",
            call.input["task"],
            limits=allowance(run, call, tool.config.limits),
            adopt=self.order.adopt,
            deps=None if tool.config.deps else self._deps,
            tags=run.tags,
            parent=run.id,
            inherited_keys=dict(run.earlier.unsettled_keys),
            recovery=self._last_try.turns_for_child(),
        )
        return Session(self._config.for_child(tool, run, self._deps), self.store, order, parent=self)
