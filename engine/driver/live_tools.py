"""The tool port of a live run: the agent's own functions and sub-agents."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import trace

from ...states import events as ev
from ...states.call import Call
from ...states.errors import StateloopError
from ...states.run import Run
from ...tools.loops import Caller
from ...tools.running import Attempt, Ending, Runner
from ...tools.threads import spawn
from ..config import Config, SubAgent
from ..journal.append import amend
from ..runs.controls import tell_ancestors
from ..store import Store
from . import strays, tracing
from .attempts import Place, start_attempt
from .errands import Errands
from .ports import Report, ToolPort
from .questions import Question
from .review import Review
from .screening import Screened
from .subagents import ChildRun, Driver

log = logging.getLogger("stateloop")


class _Running(NamedTuple):
    work: Attempt | ChildRun
    place: Place
    span: trace.Span | None
    report: Report
    stray_key: str | None
    """Its idempotency key, if `reconcile` has to know when the attempt outlasts the driver."""


class LiveTools(ToolPort):
    def __init__(
        self, config: Config, store: Store, runner: Runner, driver_for: Callable[[Run[Any], Call, SubAgent], Driver]
    ) -> None:
        self._config = config
        self._store = store
        self._runner = runner
        self._driver_for = driver_for
        self._running: dict[int, _Running] = {}
        self._timers: list[asyncio.TimerHandle] = []
        self._reviews: set[asyncio.Task[None]] = set()
        self._interrupted = False
        self._errands = Errands(config, store, lambda: self.deps)
        self.deps: Any = None
        self.is_superseded = False
        """Another driver has the run, and may have begun the same attempts."""

    @property
    def has_begun(self) -> bool:
        return any(isinstance(work, ChildRun) or work.has_begun for work, *_ in self._running.values())

    def errand(self, run: Run[Any]) -> Question | None:
        return self._errands.next(run)

    def start(self, run: Run[Any], call: Call, screened: Screened, report: Report) -> None:
        place = Place(run.steps, call.position, call.attempts)
        span = tracing.start_call_span(run, call)
        review = Review(self._config, run, call, screened.arguments, self.deps)
        tool = screened.tool
        stray_key = call.idempotency_key if tool and tool.reconciler else None
        work: Attempt | ChildRun
        with trace.use_span(span) if span else nullcontext():
            if isinstance(tool, SubAgent):
                driver = self._driver_for(run, call, tool)
                work = ChildRun(driver, tool.config.limits, review, place, partial(self._end, place))
            else:
                save_late = partial(self._save_late, run.id, run.created_at, place)
                on_end = partial(self._end_attempt, place, review, save_late)
                on_late = partial(self._end_late, review, save_late, stray_key)
                work = start_attempt(self._runner, screened, review, on_end, on_late)
        self._running[call.position] = _Running(work, place, span, report, stray_key)

    def stop(self, grace: float | None, interrupted: bool) -> None:
        self._interrupted |= interrupted
        for work, place, *_ in list(self._running.values()):
            if isinstance(work, ChildRun):
                work.driver.stop(grace, self._interrupted)
            elif grace is not None and work.withdraw():
                self._end(place, ev.CallWithdrawn(step=place.step, position=place.position))
        if grace is not None:
            self._timers.append(asyncio.get_running_loop().call_later(grace, self._abandon_attempts))

    async def close(self) -> None:
        """After an error, sub-agents may still be running. They must let go before anyone resumes the run."""
        for timer in self._timers:
            timer.cancel()
        self._abandon_attempts()
        if children := [work for work, *_ in self._running.values() if isinstance(work, ChildRun)]:
            for child in children:
                child.driver.stop(0, self._interrupted)
            await asyncio.wait([child.task for child in children])
        self._runner.close()

    def _abandon_attempts(self) -> None:
        for work, place, _, _, stray_key in list(self._running.values()):
            if isinstance(work, Attempt):
                if stray_key and work.is_under_way:
                    strays.begin(self._store, stray_key)
                work.abandon()
                self._end(place, None)

    def _end_attempt(self, place: Place, review: Review, save_late: Callable[[Ending], None], ending: Ending) -> None:
        def end(ending: Ending) -> None:
            running = self._running.get(place.position)
            if running and running.place == place:
                self._end(place, place.event(self._in_view_of_signals(ending)))
            else:  # The driver gave up on it while a hook had it.
                spawn(partial(save_late, ending))

        async def end_reviewed() -> None:
            try:
                end(await review.of(ending))
            except Exception as error:
                self._end(place, error)

        if review.is_needed:
            task = asyncio.create_task(end_reviewed())
            self._reviews.add(task)
            task.add_done_callback(self._reviews.discard)
        else:
            end(ending)

    def _end(self, place: Place, item: ev.Event | BaseException | None) -> None:
        running = self._running.pop(place.position)
        tracing.end_call_span(running.span, item if isinstance(item, ev.Event) else None)
        running.report(item)

    def _end_late(self, review: Review, save: Callable[[Ending], None], stray_key: str | None, ending: Ending) -> None:
        try:
            save(Caller().call(review.of(ending)) if review.is_needed else ending)
        finally:
            if stray_key:
                strays.end(self._store, stray_key)

    def _save_late(self, run_id: str, created_at: float, place: Place, ending: Ending) -> None:
        """Called in a thread, perhaps long after the driver has gone."""
        late = place.late_event(self._in_view_of_signals(ending))
        if late is None or self.is_superseded:
            return

        def choose(now: Run[Any], is_live: bool) -> list[ev.Control]:
            # The id may have been deleted and used again.
            return [late] if now.created_at == created_at else []

        try:
            amend(self._store, run_id, choose, partial(tell_ancestors, self._store))
        except StateloopError:
            log.exception("A late result of run %s could not be saved", run_id)

    def _in_view_of_signals(self, ending: Ending) -> Ending:
        """A subprocess that Ctrl-C cut short can exit with any code, and its tool can report that in any way."""
        if self._interrupted and ending.kind in ("error", "unknown") and not ending.is_withheld:
            ending.kind = "interrupted"
        return ending
