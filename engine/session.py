"""One spell of driving: start or take up a run, hand it to the loop, and let go of it."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from ..states import events as ev
from ..states.errors import RunBusy, RunNotFound
from ..states.run import Call, Run
from ..tools.threads import in_thread
from . import originals, prices, tracing
from .controls import cancel_children
from .journal import Journal
from .live import Live
from .loop import drive
from .model import Model
from .orders import Order, check_priced, check_same_run, first_events, resuming_events
from .records import Moment, taken
from .spec import Spec, SubAgent
from .store import Store
from .subagents import ChildRun, allowance
from .updates import Listener, updates_for

CANCEL_GRACE_SECONDS = 1.0

_leaving: dict[tuple[Store, str], asyncio.Task[Any]] = {}


class Session:
    def __init__(self, spec: Spec, store: Store, order: Order, model: Model | None = None) -> None:
        self._spec, self._store, self.order = spec, store, order
        self._listener: Listener | None = None
        self._model = spec.model or model
        self._live: Live | None = None
        self._graces: list[float | None] = []

    async def listen(self) -> Listener:
        self._listener = Listener()
        return self._listener

    def stop(self, grace: float | None) -> None:
        if self._live:
            self._live.stop(grace)
        else:
            self._graces.append(grace)

    async def run(self) -> Run[Any]:
        """Cancelling this lets the driver save and let go first, so that the run can be resumed at once."""
        driver = asyncio.create_task(self._drive())
        if listener := self._listener:
            driver.add_done_callback(lambda done: listener.close())
        try:
            return await asyncio.shield(driver)
        except asyncio.CancelledError:
            self.stop(CANCEL_GRACE_SECONDS)
            driver.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                await asyncio.wait([driver])
            finally:
                self.stop(0)
            raise

    async def stream(self) -> AsyncGenerator[Any, None]:
        listener = await self.listen()
        running = asyncio.create_task(self.run())
        try:
            while batch := await listener.take():
                for update in batch:
                    yield update
            yield await running
        finally:
            if running.cancel():
                self.stop(CANCEL_GRACE_SECONDS)
                _leaving[self._store, self.order.run_id] = running
                running.add_done_callback(lambda done: _leaving.pop((self._store, self.order.run_id), None))
                await asyncio.wait([running])

    async def _drive(self) -> Run[Any]:
        spec, order = self._spec, self.order
        originals.current_finder.set(partial(originals.find, self._store))
        self._model = self._model or await _default_model(spec)
        await prices.warm(spec.setup.model)
        await self._outwait_abandoned_stream()
        live = self._live = Live(spec, self._model, self._store, order.deps, self._listener, self._start_child)
        for grace in self._graces:
            live.stop(grace)
        try:
            with Journal(self._store, order.run_id, self._on_saved, live.wake, order.unattended) as journal:
                if await self._start(journal) or await self._take_up(journal):
                    with tracing.run_span(journal.run) as span:
                        await drive(journal, live.planner, live)
                        tracing.note_ending(span, journal.run)
        except RunBusy:
            live.superseded = True
            raise
        finally:
            await live.close()
        if journal.run.reason == "cancelled":
            await in_thread(cancel_children, self._store, order.run_id)
        journal.run._parse = spec.parse
        return journal.run

    async def _outwait_abandoned_stream(self) -> None:
        """`break` closes an async generator only on a later turn of the loop, and its driver then has to save."""
        if self.order.run_id in self._store.writer.held:
            await asyncio.sleep(0.01)
            leaving = _leaving.get((self._store, self.order.run_id))
            if leaving and leaving.get_loop() is asyncio.get_running_loop():
                await asyncio.wait([leaving])

    async def _start(self, journal: Journal) -> bool:
        if self.order.prompt is None:
            return False
        for event in first_events(self._spec, self.order):
            journal.record(event)
        return await journal.create()

    async def _take_up(self, journal: Journal) -> bool:
        """False if there is nothing to do, in which case nothing is written."""
        while True:
            try:
                await journal.read()
            except RunNotFound:
                if self.order.prompt is None:
                    raise
                raise await in_thread(taken, self._store, self.order.run_id) from None
            check_same_run(self._spec, self.order, journal.run)
            events = resuming_events(self._spec, self.order, journal.run)
            if not events:
                return False
            for event in events:
                journal.record(event)
            run = journal.run
            check_priced(self._spec, run.setup.model, run.limits.max_cost)
            if await journal.claim():
                return True

    def _on_saved(self, moment: Moment) -> None:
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
            deps=self.order.deps,
            parent=run.id,
        )
        session = Session(tool.spec, self._store, order, model=self._model)
        return ChildRun(session, tool.spec.limits, run, call, report)


async def _default_model(spec: Spec) -> Model:
    def load() -> Model:
        from .sdk import default_model

        return default_model()

    if os.getpid() not in spec.default_models:  # A forked process must not share its parent's connections.
        spec.default_models = {os.getpid(): await in_thread(load)}  # Importing the SDK takes over a second.
    return spec.default_models[os.getpid()]
