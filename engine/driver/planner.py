"""What to do next, from the run and the agent's tools alone. It begins no effect."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...states import events as ev
from ...states.calls import MAY_HAVE_RUN
from ...states.limits import budget_reached, has_budget, limit_reached
from ...states.readiness import requested_stop, set_aside, waiting_reason
from ...states.run import Call, Json, Run
from ...states.table import AWAITING
from ...tools.definition import Tool
from ...tools.loops import call_users
from ...tools.threads import in_thread
from ...tools.values import describe_error, well_formed
from ..config import Spec, SubAgent

MAX_PARALLEL_CALLS = 32
PREDICATE_SECONDS = 30.0
MAX_REFUSAL_CHARS = 1_000

log = logging.getLogger("stateloop")
Compactor = Callable[[Run[Any]], ev.Decision | None]


@dataclass(slots=True)
class Screened:
    """A call, checked against today's tool. Once `judge` has had it, it has either arguments or a problem."""

    given: Any
    tool: Tool[..., Any] | None = None
    arguments: Json | None = None
    problem: str | None = None
    gated: bool | None = False
    """`None` until the predicate has been asked."""
    predicate_error: str | None = None

    @property
    def is_unchecked(self) -> bool:
        return self.arguments is None and self.problem is None

    def check(self) -> None:
        tool: Any = self.tool
        try:
            self.arguments = tool.validate(self.given)
        except (Exception, SystemExit) as error:
            why = str(error) if type(error) is ValueError else describe_error(error)
            self.problem, self.gated = f"Invalid arguments for {tool.name}: {well_formed(why)}", False

    async def judge(self) -> None:
        """Ask the user's code, off the loop: its validators, or once those have passed, its predicate."""
        if self.is_unchecked:
            await in_thread(self.check)
            return
        tool: Any = self.tool
        try:
            async with asyncio.timeout(PREDICATE_SECONDS):
                verdict = await call_users(tool.bind_approval(self.arguments))
            if verdict is None:
                raise TypeError("it returned None, not True or False")
            self.gated = bool(verdict)
        except Exception as error:
            log.exception("The approval predicate of %s failed, so the call needs approval", tool.name)
            self.gated, self.predicate_error = True, describe_error(error)[:MAX_REFUSAL_CHARS]


async def judge(calls: list[Screened]) -> None:
    for screened in calls:
        await screened.judge()


def screen(spec: Spec, run: Run[Any], call: Call, may_block: bool = False) -> Screened:
    tool, offered = spec.tools.get(call.name), spec.offered(run.setup)
    if tool is None or call.name not in offered:
        usable = ", ".join(name for name in spec.tools if name in offered) or "none"
        return Screened(call.input, problem=f"There is no tool named {call.name[:200]!r}. The tools are: {usable}.")
    screened = Screened(call.input, tool, gated=None if callable(tool.approval) else bool(tool.approval))
    if may_block or not tool.has_validators:
        screened.check()
    return screened


def child_id(run: Run[Any], call: Call) -> str:
    return f"{run.id}/{run.steps}.{call.position}"


class Planner:
    def __init__(self, spec: Spec, compactor: Compactor) -> None:
        self._spec, self._compactor = spec, compactor
        self._screened: dict[int, Screened] = {}
        self._calls: list[Call] = []

    def due(self, run: Run[Any]) -> Sequence[ev.Decision]:
        if stop := requested_stop(run) or set_aside(run):
            return [stop]
        if run.at_rest:
            return []
        if run.state == AWAITING:
            decision = self._before_request(run)
            return [decision] if decision else []
        return self._settle(run) or self._dispatch(run)

    def screened(self, run: Run[Any], call: Call) -> Screened:
        if run.calls is not self._calls:
            self._calls, self._screened = run.calls, {}
        known = self._screened.get(call.position)
        if known is None or known.given is not call.input:  # A person may have changed the arguments.
            self._screened[call.position] = screen(self._spec, run, call)
        return self._screened[call.position]

    def _before_request(self, run: Run[Any]) -> ev.Decision | None:
        books = run.books
        summarising = books.summary_cut is not None
        # The API takes no user message in the middle of a turn that its own tools have not finished.
        in_turn = (books.mid_turn or books.server_calls) and not books.turn_abandoned
        if books.inbox and not (summarising or in_turn):
            return ev.Delivered(begins_turn=((books.answered or books.turn_abandoned) and bool(run.unread)) or None)
        if not books.last_answer and (limit := limit_reached(run)):
            return ev.Stopped(reason=limit[0], detail=limit[1])
        return None if summarising else self._compactor(run)

    def _is_safe_to_repeat(self, run: Run[Any], call: Call) -> bool:
        tool = self._spec.tools.get(call.name)
        return bool(tool and tool.idempotent and call.name in run.setup.idempotent)

    def _is_ready(self, run: Run[Any], call: Call) -> bool:
        if call.status == "in-doubt":
            return call.doubt in ("crash", "copied") and self._is_safe_to_repeat(run, call)
        return call.status == "queued"

    def _settle(self, run: Run[Any]) -> list[ev.Decision]:
        """Refuse the calls that cannot run, and gate those that need a person."""
        decisions: list[ev.Decision] = []
        for call in run.calls:
            error = None
            if self._is_ready(run, call):
                screened = self.screened(run, call)
                if screened.problem:
                    error = (f"{MAY_HAVE_RUN}. " if call.doubt else "") + screened.problem
                elif not call.approved and not call.child and screened.gated:
                    decisions.append(
                        ev.CallGated(step=run.steps, position=call.position, error=screened.predicate_error)
                    )
            elif call.status == "gated" and call.name not in self._spec.offered(run.setup):
                error = self.screened(run, call).problem  # The run has adopted a set-up without it.
            elif call.status == "in-doubt" and (
                self._is_safe_to_repeat(run, call) or self._spec.on_doubt == "tell-model"
            ):
                error = f"{MAY_HAVE_RUN}. {call.detail}"
            if error:
                decisions.append(
                    ev.CallRefused(step=run.steps, position=call.position, error=error[:MAX_REFUSAL_CHARS])
                )
        return decisions

    def unjudged(self, run: Run[Any]) -> list[Screened]:
        """The calls whose validators or approval predicates have yet to be asked. `due` must wait for `judge`."""
        found = []
        for call in run.calls:
            if self._is_ready(run, call):
                screened = self.screened(run, call)
                if screened.is_unchecked or (screened.gated is None and not call.approved and not call.child):
                    found.append(screened)
        return [] if found and set_aside(run) else found

    def _dispatch(self, run: Run[Any]) -> list[ev.Decision]:
        running = sum(call.status == "started" for call in run.calls)
        held = any(call.status in ("gated", "in-doubt") and not self._is_ready(run, call) for call in run.calls)
        starts = [] if held else self._starts(run, MAX_PARALLEL_CALLS - running)
        return starts if starts or running else [self._stop(run)]

    def _starts(self, run: Run[Any], slots: int) -> list[ev.Decision]:
        starts: list[ev.Decision] = []
        first = True
        # What a running sub-agent has spent is not known yet, so the budget cannot be shared out again.
        is_shared_out = has_budget(run.limits) and any(call.child and call.status == "started" for call in run.calls)
        for call in run.calls:
            if call.status == "done":
                continue
            tool = self._spec.tools.get(call.name)
            alone, is_agent = bool(tool and tool.sequential), isinstance(tool, SubAgent)
            if len(starts) >= slots or (alone and not first):
                break
            if self._is_ready(run, call) and not (is_agent and (is_shared_out or budget_reached(run))):
                child = child_id(run, call) if is_agent else None
                starts.append(ev.CallStarted(step=run.steps, position=call.position, child=child))
            if alone:
                break
            first = False
        return starts

    def _stop(self, run: Run[Any]) -> ev.Stopped:
        if reason := waiting_reason(run):
            names = ", ".join(call.name for call in run.pending if call.reason == reason)
            what = "waiting for approval of" if reason == "approval" else "the outcome is unknown of"
            below = [
                f" ({call.detail})" for call in run.calls if call.child_pending and call.child_reason == "in-doubt"
            ]
            return ev.Stopped(reason=reason, detail=f"{what} {names}{''.join(below)}"[:MAX_REFUSAL_CHARS])
        for call in run.calls:
            if call.status == "suspended":
                failed = call.child_reason == "api-error"
                return ev.Stopped(reason="api-error" if failed else "requested", detail=call.detail)
        limit = budget_reached(run)
        if limit is None:
            raise RuntimeError(f"Run {run.id!r} has open calls, yet nothing to run or to wait for.")
        return ev.Stopped(reason=limit[0], detail=limit[1])
