"""The real world of a run: requests to the model, and calls to tools and sub-agents."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from opentelemetry import trace

from ...states import events as ev
from ...states.limits import seconds_left
from ...states.run import Call, Run
from ...states.table import AWAITING
from ...tools.running import Attempt, Ending, Runner
from ..config import Spec, SubAgent
from ..model import compaction
from ..model.client import Model
from ..store import Store
from . import tracing
from .live_model import Asker
from .live_tools import save_late, start_attempt, to_event
from .planner import Planner, judge
from .updates import Listener

GRACE_SECONDS = 5.0
# A web server may leave a stream to the collector, which can take any time.
READER_SECONDS = 3.0


class Child(Protocol):
    """A sub-agent under way."""

    task: "asyncio.Task[None]"

    def stop(self, grace: float | None, interrupted: bool) -> None: ...


StartChild = Callable[[Run[Any], Call, SubAgent, Callable[[ev.Event | BaseException], None]], Child]


class Running(NamedTuple):
    work: Attempt | Child
    step: int
    span: trace.Span | None


class Live:
    def __init__(
        self, spec: Spec, model: Model, store: Store, listener: Listener | None, runner: Runner, start_child: StartChild
    ) -> None:
        self._store = store
        self._listener = listener
        self._start_child = start_child
        self._asker = Asker(spec, model, listener)
        self._runner = runner
        self.planner = Planner(spec, partial(compaction.plan, self._asker.context))
        self.deps: Any = None
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._woken = False
        self._happened: list[ev.Event | BaseException] = []
        self._asking: asyncio.Task[None] | None = None
        self._waiting: asyncio.Task[Any] | None = None  # For the listener, a predicate or a backoff.
        self._running: dict[int, Running] = {}
        self._launched: set[tuple[int, int, int]] = set()
        self._stopping = self._cancelling = self._interrupted = False
        self._cleared = False  # The planner has seen the run as it now stands.
        self.superseded = False
        self.is_deserted = False
        """It has stopped because nobody was reading its stream."""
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
        self._asker.keep_to(run)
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
        elif self._cleared and run.state == AWAITING:
            self._asking = self._loop.create_task(self._ask(run))
        elif not self._cleared and (unjudged := self.planner.unjudged(run)):
            self._wait_for(judge(unjudged))
        elif self._listener and self._listener.is_behind:
            self._wait_for(self._await_reader(self._listener))
        elif not self._cleared:
            self.wake()  # What held the planner up ended during the commit.

    async def _await_reader(self, listener: Listener) -> None:
        while listener.is_behind:
            with suppress(TimeoutError):
                async with asyncio.timeout(READER_SECONDS):
                    await listener.caught_up()
            is_idle = all(isinstance(work, Attempt) and not work.has_begun for work, *_ in self._running.values())
            if listener.is_behind and is_idle:
                self.is_deserted = True
                self.stop(GRACE_SECONDS, interrupted=False)
                return

    def wake(self) -> None:
        self._woken = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def stop(self, grace: float | None, interrupted: bool) -> None:
        """Begin nothing more. Tools get `grace` seconds; with `None`, all that is under way may finish.

        `interrupted` says that a signal may be the cause, and so may have reached the tools' subprocesses too.
        """
        self._stopping = True
        self._interrupted |= interrupted
        self._wind_down(grace)
        self.wake()

    async def close(self) -> None:
        """After an error, sub-agents may still be running. They must let go before anyone resumes the run."""
        for timer in self._timers:
            timer.cancel()
        self._drop_request()
        self._abandon_tools()
        if children := [work for work, *_ in self._running.values() if not isinstance(work, Attempt)]:
            for child in children:
                child.stop(0, self._interrupted)
            await asyncio.wait([child.task for child in children])
        self._runner.close()

    def _report(self, item: ev.Event | BaseException) -> None:
        self._happened.append(item)
        self.wake()

    def _wait_for(self, condition: Coroutine[Any, Any, Any]) -> None:
        def done(task: object) -> None:
            self._waiting = None
            self.wake()

        self._waiting = self._loop.create_task(condition)
        self._waiting.add_done_callback(done)

    def _wind_down(self, grace: float | None) -> None:
        for position, (work, step, _) in list(self._running.items()):
            if not isinstance(work, Attempt):
                work.stop(grace, self._interrupted)
            elif grace is not None and work.withdraw():
                self._end_call(position, ev.CallWithdrawn(step=step, position=position))
        if grace is not None:
            self._drop_request()
            self._timers.append(self._loop.call_later(grace, self._abandon_tools))

    def _drop_request(self) -> None:
        for task in (self._asking, self._waiting):
            if task:
                task.cancel()
        if self._asking:
            self._report(self._asker.dropped())
        self._asking = None
        self.wake()

    def _abandon_tools(self) -> None:
        for position, (work, _, span) in list(self._running.items()):
            if isinstance(work, Attempt):
                work.abandon()
                tracing.end_call_span(span, None)
                del self._running[position]
        self.wake()

    async def _ask(self, run: Run[Any]) -> None:
        item: ev.Event | BaseException
        try:
            item = await self._asker.ask(run)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Such as a scripted model's complaint: the caller should see it.
            item = error
        if isinstance(item, ev.RequestFailed) and item.retry_in:
            self._wait_for(asyncio.sleep(min(item.retry_in, seconds_left(run, time.time()))))
        self._asking = None
        self._report(item)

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
        screened = self.planner.screened(run, call)
        span = tracing.start_call_span(run, call)
        work: Attempt | Child
        with trace.use_span(span) if span else nullcontext():
            if isinstance(screened.tool, SubAgent):
                work = self._start_child(run, call, screened.tool, partial(self._end_call, position))
            else:
                on_end = partial(self._end_attempt, step, position)
                on_late = partial(self._save_late, run.id, run.created_at, (step, position, call.attempts))
                work = start_attempt(self._runner, run, call, screened, self.deps, on_end, on_late)
        self._running[position] = Running(work, step, span)

    def _end_attempt(self, step: int, position: int, ending: Ending) -> None:
        self._end_call(position, to_event(step, position, self._in_view_of_signals(ending)))

    def _end_call(self, position: int, item: ev.Event | BaseException) -> None:
        tracing.end_call_span(self._running.pop(position).span, item if isinstance(item, ev.Event) else None)
        self._report(item)

    def _save_late(self, run_id: str, created_at: float, call: tuple[int, int, int], ending: Ending) -> None:
        if not self.superseded:
            save_late(self._store, run_id, created_at, call, self._in_view_of_signals(ending))

    def _in_view_of_signals(self, ending: Ending) -> Ending:
        """A subprocess that Ctrl-C cut short can exit with any code, and its tool can report that in any way."""
        if self._interrupted and ending.kind in ("error", "unknown"):
            ending.kind = "interrupted"
        return ending
