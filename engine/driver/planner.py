"""What to do next, from the run and the agent's tools alone. It begins no effect."""

from collections.abc import Sequence
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.call_rules import may_repeat, was_idempotent
from ...states.caps import budget_reached, has_budget, limit_reached
from ...states.readiness import waiting_reason
from ...states.rulebook import RULEBOOK
from ...states.run import Run
from ...states.table import AWAITING
from ..config import Config, SubAgent
from ..journal.append import requested_stop
from .ports import ModelPort
from .recovery import set_aside
from .screening import MAX_REFUSAL_CHARS, Screened, screen

MAX_PARALLEL_CALLS = 32


class Planner:
    def __init__(self, config: Config, model: ModelPort) -> None:
        self._config = config
        self._model = model
        self._calls: list[Call] = []
        self._screened: dict[int, Screened] = {}
        """For those calls, by position."""

    def due(self, run: Run[Any]) -> Sequence[ev.Plan]:
        """The next plans to record. Ask again after each batch, until there are none."""
        if stop := requested_stop(run) or set_aside(run):
            return [stop]
        if run.at_rest:
            return []
        if run.state == AWAITING:
            plan = self._before_request(run)
            return [plan] if plan else []
        return [plan for call in run.calls if (plan := self._refuse_or_gate(run, call))] or self._dispatch(run)

    def screened(self, run: Run[Any], call: Call) -> Screened:
        if run.calls is not self._calls:
            self._calls = run.calls
            self._screened = {}
        known = self._screened.get(call.position)
        if known is None or known.given is not call.input:  # A person may have changed the arguments.
            self._screened[call.position] = screen(self._config, run, call)
        return self._screened[call.position]

    def unjudged(self, run: Run[Any]) -> list[Screened]:
        """The calls whose validators or approval predicates have yet to be asked. `due` must wait for `judge`."""
        found = []
        for call in run.calls:
            if self._is_ready(run, call):
                screened = self.screened(run, call)
                if screened.is_unchecked or (screened.gated is None and not _is_cleared(call)):
                    found.append(screened)
        return [] if found and set_aside(run) else found

    def _before_request(self, run: Run[Any]) -> ev.Plan | None:
        turn = run.turn
        is_summarising = run.purpose == "summary"
        # The API takes no user message in the middle of a turn that its own tools have not finished.
        is_mid_turn = (turn.unfinished or turn.server_calls) and not turn.abandoned
        if run.inbox.queued and not (is_summarising or is_mid_turn):
            return ev.Delivered(begins_turn=((turn.answered or turn.abandoned) and bool(run.unread)) or None)
        if not turn.last_answer and (cap := limit_reached(run)):
            return ev.Stopped(reason=cap.reason, detail=cap.detail)
        return None if is_summarising else self._model.plan_compaction(run)

    def _is_idempotent(self, run: Run[Any], call: Call) -> bool:
        tool = self._config.tools.get(call.name)
        return bool(tool and tool.idempotent and was_idempotent(run, call))

    def _is_ready(self, run: Run[Any], call: Call) -> bool:
        if call.status == "in-doubt":
            return may_repeat(run, call) and self._is_idempotent(run, call)
        return call.status == "queued"

    def _refuse_or_gate(self, run: Run[Any], call: Call) -> ev.Plan | None:
        """Refuse a call that cannot run, and gate one that needs a person."""
        may_have_run = RULEBOOK.words.may_have_run
        error = None
        if self._is_ready(run, call):
            screened = self.screened(run, call)
            if screened.problem:
                error = f"{may_have_run}. {screened.problem}" if call.doubt else screened.problem
            elif screened.gated and not _is_cleared(call):
                return ev.CallGated(step=run.steps, position=call.position, error=screened.predicate_error)
        elif call.status == "gated" and call.name not in self._config.offered(run.setup):
            error = self.screened(run, call).problem  # The run has adopted a set-up without it.
        elif call.status == "in-doubt" and (self._is_idempotent(run, call) or self._config.on_doubt == "tell-model"):
            error = f"{may_have_run}. {call.detail}"
        if error is None:
            return None
        return ev.CallRefused(step=run.steps, position=call.position, error=error[:MAX_REFUSAL_CHARS])

    def _dispatch(self, run: Run[Any]) -> list[ev.Plan]:
        running = sum(call.status == "started" for call in run.calls)
        is_held = any(call.status in ("gated", "in-doubt") and not self._is_ready(run, call) for call in run.calls)
        starts = [] if is_held else self._starts(run, MAX_PARALLEL_CALLS - running)
        return starts if starts or running else [_stop(run)]

    def _starts(self, run: Run[Any], slots: int) -> list[ev.Plan]:
        starts: list[ev.Plan] = []
        # What a running sub-agent has spent is not known yet, so the budget cannot be shared out again.
        is_shared_out = has_budget(run.limits) and any(call.child and call.status == "started" for call in run.calls)
        for index, call in enumerate(call for call in run.calls if call.status != "done"):
            tool = self._config.tools.get(call.name)
            is_alone = bool(tool and tool.sequential)
            is_agent = isinstance(tool, SubAgent)
            if len(starts) >= slots or (is_alone and index):
                break
            if self._is_ready(run, call) and not (is_agent and (is_shared_out or budget_reached(run))):
                child = f"{run.id}/{run.steps}.{call.position}" if is_agent else None
                starts.append(ev.CallDispatched(step=run.steps, position=call.position, child=child))
            if is_alone:
                break
        return starts


def _is_cleared(call: Call) -> bool:
    """A person has approved it, or it is a sub-agent that has begun."""
    return call.approved or call.child is not None


def _stop(run: Run[Any]) -> ev.Stopped:
    """For a run with open calls, none of which can run."""
    if reason := waiting_reason(call.reason for call in run.pending):
        names = ", ".join(call.name for call in run.pending if call.reason == reason)
        what = "waiting for approval of" if reason == "approval" else "the outcome is unknown of"
        below = [f" ({call.detail})" for call in run.calls if call.child_pending and call.child_reason == "in-doubt"]
        return ev.Stopped(reason=reason, detail=f"{what} {names}{''.join(below)}"[:MAX_REFUSAL_CHARS])
    for call in run.calls:
        if call.status == "suspended":
            has_failed = call.child_reason == "api-error"
            return ev.Stopped(reason="api-error" if has_failed else "requested", detail=call.detail)
    cap = budget_reached(run)
    if cap is None:
        raise RuntimeError(f"Run {run.id!r} has open calls, yet nothing to run or to wait for.")
    return ev.Stopped(reason=cap.reason, detail=cap.detail)
