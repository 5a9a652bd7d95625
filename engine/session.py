"""One spell of driving: start or take up a run, hand it to the loop, and let go of it."""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..states import events as ev
from ..states import history
from ..states.errors import AgentMismatch, InvalidInput, RunBusy, RunExists, RunNotFound, ToolMismatch
from ..states.limits import limit_reached
from ..states.run import Call, Content, Json, Run
from ..states.standing import can_go_on, is_outage, needs_message
from ..states.table import CAPPED
from ..tools import schemas
from ..tools.threads import in_thread
from . import originals, prices, tracing
from .controls import cancel_children
from .journal import Journal
from .live import Live
from .loop import drive
from .model import Model
from .planner import screen
from .records import Moment, Reading, label_of, stamped, standing_of, taken, to_entries
from .spec import Spec, SubAgent
from .store import Store
from .subagents import ChildRun, allowance
from .updates import Listener, updates_for

CANCEL_GRACE_SECONDS = 1.0

_leaving: dict[tuple[Store, str], asyncio.Task[Any]] = {}


@dataclass
class Order:
    """What the caller asked for. With a prompt it starts a run, or runs the same one again."""

    run_id: str
    prompt: Content | None = None
    message: Content | None = None
    limits: Json = field(default_factory=dict)
    adopt: bool = False
    last_answer: bool = False
    deps: Any = None
    parent: str | None = None
    unattended: bool = False
    """No person asked for this resume, so it must not undo a pause or repeat a failure."""
    after_outage: bool = False


def first_events(spec: Spec, order: Order, submitted: bool = False) -> list[ev.Event]:
    check_priced(spec, spec.setup.model, spec.limits.changed(order.limits).max_cost)
    started = ev.Started(
        run_id=order.run_id,
        agent=spec.name,
        parent=order.parent,
        submitted=submitted or None,
        nonce=secrets.token_hex(12),
        window=prices.window_of(spec.setup.model),
        limits=spec.limits,
        setup=spec.setup,
        prompt=order.prompt or "",
    )
    return [started, ev.Resumed(limits=order.limits)] if order.limits else [started]


def submit(spec: Spec, store: Store, order: Order) -> None:
    """Save a run with no driver. Submitting the same one again changes nothing."""
    if spec.name is None:
        raise InvalidInput("Workers find an agent's runs by its name. Give it one: Agent(name=...).")
    run, entries = to_entries(stamped(first_events(spec, order, submitted=True)))
    if not store.write(lambda tables: tables.create(label_of(run), standing_of(run), entries, None)):
        try:
            check_same_run(spec, order, Reading(store, order.run_id).run)
        except RunNotFound:
            raise taken(store, order.run_id) from None


def check_priced(spec: Spec, model: str, max_cost: float | None) -> None:
    if max_cost is None:
        return
    for name in (model, *[child.setup.model for child in spec.family()[1:]]):
        if not prices.is_priced(name):
            raise InvalidInput(
                f"max_cost cannot be enforced, because the price of {name!r} is not known. "
                "Use max_total_tokens instead, or upgrade genai-prices."
            )


def check_same_run(spec: Spec, order: Order, run: Run[Any]) -> None:
    if order.prompt is not None and (order.prompt, order.parent) != (run.prompt, run.parent):
        raise RunExists(f"Run {run.id!r} was started with another prompt. Use a new id, or resume it with a message.")
    if run.agent != spec.name:
        raise AgentMismatch(
            f"Run {run.id!r} belongs to the agent named {run.agent!r}, and this one is named {spec.name!r}. "
            "Resume it with the agent that started it."
        )
    if run.books.redacted:
        raise AgentMismatch(
            f"Run {run.id!r} was loaded from a redacted export, so it can be read and replayed but not resumed. "
            "Export the original with redact=False."
        )


def check_open_calls(spec: Spec, run: Run[Any]) -> None:
    """A call that the saved tool would have taken is not quietly failed because the code has changed."""
    saved = {definition.get("name"): definition for definition in run.setup.tools}
    for call in run.calls:
        definition = saved.get(call.name)
        if call.status in ("done", "gated") or definition is None or definition in spec.setup.tools:
            continue
        problem = screen(spec, run, call).problem
        if call.child and not isinstance(spec.tools.get(call.name), SubAgent):
            problem = "It is no longer a sub-agent."
        will_run = call.status == "queued" or call.child or call.name in run.setup.idempotent
        if problem and will_run and not schemas.problem_with(definition, call.input):
            raise ToolMismatch(
                f"Run {run.id!r} has an open call to {call.name} ({call.id}) that this agent cannot make. {problem} "
                "Resume it with the earlier tool, or with adopt=True to give the model an error instead."
            )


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
            events = self._resuming(journal.run)
            if not events:
                return False
            for event in events:
                journal.record(event)
            run = journal.run
            check_priced(self._spec, run.setup.model, run.limits.max_cost)
            if await journal.claim():
                return True

    def _resuming(self, run: Run[Any]) -> list[ev.Event]:
        spec, order = self._spec, self.order
        if order.last_answer and run.state != CAPPED and not run.books.last_answer:
            raise InvalidInput(f"Only a capped run can be asked for a last answer. {run.explain()}")
        if order.unattended and not (can_go_on(run) or (order.after_outage and is_outage(run))):
            return []
        resumed = ev.Resumed(
            agent_limits=spec.limits if order.prompt is not None else None,
            limits=order.limits or None,
            # The same message again, before the first was answered, is a script that crashed and was rerun.
            message=None if order.message == run.books.follow_up else order.message,
            last_answer=order.last_answer or None,
        )
        if order.adopt and run.setup != spec.setup:
            return [_adoption(spec, run), resumed]
        if not order.adopt:
            check_open_calls(spec, run)
        if resumed.message or resumed.last_answer or order.unattended:
            return [resumed]
        same_limits = (resumed.agent_limits or run.limits).changed(order.limits) == run.limits
        waits = run.reason == "approval" and any(call.status == "gated" for call in run.calls)
        capped = run.state == CAPPED and limit_reached(run) is not None
        return [] if needs_message(run) or (same_limits and (waits or capped)) else [resumed]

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


def _adoption(spec: Spec, run: Run[Any]) -> ev.Adopted:
    old, new = run.setup, spec.setup
    if run.books.server_calls and old.tools != new.tools:
        raise AgentMismatch(
            f"Run {run.id!r} is in the middle of a server tool's call, and the API allows no change of tools "
            "there. Resume it once without adopt."
        )
    unbound = (old.model, old.system, old.tools) != (new.model, new.system, new.tools)
    dropped = history.count_thinking(run.messages) if unbound else 0
    if dropped:
        tracing.log.warning("Run %s adopts a new set-up and drops %d thinking blocks", run.id, dropped)
    return ev.Adopted(setup=new, window=prices.window_of(new.model), dropped_thinking=dropped)


async def _default_model(spec: Spec) -> Model:
    def load() -> Model:
        from .sdk import default_model

        return default_model()

    if os.getpid() not in spec.default_models:  # A forked process must not share its parent's connections.
        spec.default_models = {os.getpid(): await in_thread(load)}  # Importing the SDK takes over a second.
    return spec.default_models[os.getpid()]
