"""The real world of a run: requests to the model, and calls to tools and sub-agents."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, Protocol

from opentelemetry import trace

from ..states import events as ev
from ..states.run import Call, Run
from ..states.table import AWAITING
from ..tools.running import Attempt
from ..tools.values import well_formed
from . import compaction, prices, tracing
from .context import Context
from .effects import attempt, save_late, to_event
from .model import ApiError, Model
from .planner import Planner, judge
from .redaction import masker
from .spec import Spec, SubAgent
from .store import Store
from .updates import Listener, TextDelta, ThinkingDelta

GRACE_SECONDS = 5.0
MAX_ERROR_CHARS = 1_200


class Child(Protocol):
    """A sub-agent under way."""

    task: "asyncio.Task[None]"

    def stop(self, grace: float | None) -> None: ...


StartChild = Callable[[Run[Any], Call, SubAgent, Callable[[ev.Event | BaseException], None]], Child]


class Live:
    def __init__(
        self,
        spec: Spec,
        model: Model,
        store: Store,
        deps: Any,
        listener: Listener | None,
        start_child: StartChild,
    ) -> None:
        self._spec, self._model, self._store, self._deps = spec, model, store, deps
        self._listener, self._start_child = listener, start_child
        self._context = Context(spec.live_params)
        self.planner = Planner(spec, partial(compaction.plan, self._context))
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._woken = False
        self._happened: list[ev.Event | BaseException] = []
        self._asking: asyncio.Task[None] | None = None
        self._waiting: asyncio.Task[Any] | None = None  # For the listener, a predicate or a backoff.
        self._running: dict[int, tuple[Attempt | Child, trace.Span | None]] = {}
        self._launched: set[tuple[int, int, int]] = set()
        self._stopping = self._cancelling = False
        self._cleared = False  # The planner has seen the run as it now stands.
        self.superseded = False
        self._timers: list[asyncio.TimerHandle] = []

    def may_decide(self, run: Run[Any]) -> bool:
        self._cleared = False
        if self._asking or self._happened:
            return False
        if run.books.pause_requested or run.books.cancel_requested:
            return not self._running
        # A reader who leaves the stream finds that nothing was begun behind their back.
        is_ahead = self._listener and self._listener.is_behind
        self._cleared = not (self._stopping or is_ahead or self.planner.unjudged(run))
        return self._cleared

    def is_leaving(self, run: Run[Any]) -> bool:
        return self._stopping and not (self._asking or self._happened or self._running or self._unlaunched(run))

    async def act(self, run: Run[Any]) -> list[ev.Event]:
        for call in self._unlaunched(run):
            self._launch(run, call)
        self._begin_next(run)
        if not self._woken:
            self._waiter = self._loop.create_future()
            await self._waiter
        self._woken = False
        happened, self._happened = self._happened, []
        for item in happened:
            if isinstance(item, BaseException):
                raise item
        return [item for item in happened if isinstance(item, ev.Event)]

    def _begin_next(self, run: Run[Any]) -> None:
        if run.books.cancel_requested and not self._cancelling:
            self._cancelling = True
            self._wind_down(GRACE_SECONDS)
        elif run.books.pause_requested:
            self._wind_down(None)
        elif self._stopping or self._cancelling or self._asking or self._waiting or self._happened:
            return
        elif self._cleared:
            if run.state == AWAITING:
                self._asking = self._loop.create_task(self._ask(run))
        elif unjudged := self.planner.unjudged(run):
            self._wait_for(judge(unjudged))
        elif self._listener:
            self._wait_for(self._listener.caught_up())
        else:
            self.wake()  # What held the planner up ended during the commit.

    def wake(self) -> None:
        self._woken = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def stop(self, grace: float | None) -> None:
        """Begin nothing more. Tools get `grace` seconds; with `None`, all that is under way may finish."""
        self._stopping = True
        self._wind_down(grace)
        self.wake()

    async def close(self) -> None:
        """After an error, sub-agents may still be running. They must let go before anyone resumes the run."""
        for timer in self._timers:
            timer.cancel()
        self._drop_request()
        self._abandon_tools()
        if children := [child for child, _ in self._running.values() if not isinstance(child, Attempt)]:
            for child in children:
                child.stop(0)
            await asyncio.wait([child.task for child in children])

    def _report(self, item: ev.Event | BaseException) -> None:
        self._happened.append(item)
        self.wake()

    def _wait_for(self, condition: Any) -> None:
        def done(task: object) -> None:
            self._waiting = None
            self.wake()

        self._waiting = self._loop.create_task(condition)
        self._waiting.add_done_callback(done)

    def _wind_down(self, grace: float | None) -> None:
        for child, _ in self._running.values():
            if not isinstance(child, Attempt):
                child.stop(grace)
        if grace is not None:
            self._drop_request()
            self._timers.append(self._loop.call_later(grace, self._abandon_tools))

    def _drop_request(self) -> None:
        for task in (self._asking, self._waiting):
            if task:
                task.cancel()
        self._asking = None
        self.wake()

    def _abandon_tools(self) -> None:
        for position, (running, span) in list(self._running.items()):
            if isinstance(running, Attempt):
                running.abandon()
                tracing.end_call_span(span, None)
                del self._running[position]
        self.wake()

    async def _ask(self, run: Run[Any]) -> None:
        began = time.perf_counter()
        listening = self._listener is not None and run.purpose != "summary"
        item: ev.Event | BaseException
        try:
            request = self._context.request(run, listening)
            reply = await self._model.send(request, self._on_delta if listening else None)
            seconds = round(time.perf_counter() - began, 6)
            cost, savings = prices.price(reply, run.setup.model)
            invalid = self._spec.why_invalid(run, reply)
            item = ev.Replied(message=reply, seconds=seconds, cost=cost, cache_savings=savings, invalid=invalid)
        except ApiError as error:
            item = self._failure(run, error)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Such as a scripted model's complaint: the caller should see it.
            item = error
        self._asking = None
        self._report(item)

    def _failure(self, run: Run[Any], error: ApiError) -> ev.RequestFailed:
        tokens, window = error.sizes()
        if error.kind == "too-long" and window is None:
            tokens = int(compaction.tokens_in(run, self._context)) + 1
            window = tokens * 3 // 4 + 1
        if wait := error.retry_in(run.books.api_errors):
            self._wait_for(asyncio.sleep(wait))
        # Gateways and HTTP libraries quote credentials in their errors.
        secrets = (*self._spec.secrets(), *self._model.secrets)
        return ev.RequestFailed(
            kind=error.kind,
            error=well_formed(masker((), secrets)(str(error))[:MAX_ERROR_CHARS]),
            request_id=error.request_id and well_formed(error.request_id),
            retry_in=wait,
            tokens=tokens,
            window=window,
        )

    def _on_delta(self, kind: Literal["text", "thinking"], text: str) -> None:
        if self._listener:
            self._listener.add(TextDelta(well_formed(text)) if kind == "text" else ThinkingDelta(well_formed(text)))

    def _unlaunched(self, run: Run[Any]) -> list[Call]:
        if not run.calls:
            self._launched.clear()
        return [
            call
            for call in run.calls
            if call.status == "started" and (run.steps, call.position, call.attempts) not in self._launched
        ]

    def _launch(self, run: Run[Any], call: Call) -> None:
        step, position = run.steps, call.position
        self._launched.add((step, position, call.attempts))
        if self._stopping:
            self._report(ev.CallWithdrawn(step=step, position=position))
            return

        def report(item: ev.Event | BaseException) -> None:
            tracing.end_call_span(self._running.pop(position)[1], item if isinstance(item, ev.Event) else None)
            self._report(item)

        screened, span = self.planner.screened(run, call), tracing.start_call_span(run, call)
        running: Attempt | Child
        with trace.use_span(span) if span else nullcontext():
            if isinstance(screened.tool, SubAgent):
                running = self._start_child(run, call, screened.tool, report)
            else:
                late = partial(self._save_late, run.id, run.created_at, (step, position, call.attempts))
                running = attempt(run, call, screened, self._deps, lambda e: report(to_event(step, position, e)), late)
        self._running[position] = running, span

    def _save_late(self, *arguments: Any) -> None:
        if not self.superseded:
            save_late(self._store, *arguments)
