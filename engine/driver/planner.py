"""What to do next, from the run and the agent's tools alone. It begins no effect."""

from collections.abc import Callable, Sequence
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.call_rules import may_repeat, was_idempotent
from ...states.caps import budget_reached, has_budget, limit_reached
from ...states.phase_rules import may_take_exit
from ...states.readiness import waiting_reason
from ...states.rulebook import RULEBOOK
from ...states.run import Run
from ...states.table import AWAITING
from ..config import Config, SubAgent
from ..journal.append import requested_stop
from .attempts import outcome_of
from .exits import needs_verdict, plan_exit
from .ports import ModelPort
from .questions import Answers, Question
from .recovery import set_aside
from .screening import MAX_REFUSAL_CHARS, Screened, is_cleared

MAX_PARALLEL_CALLS = 32
WHY_PAUSED = {"approval": "waiting for approval of", "in-doubt": "the outcome is unknown of", "waiting": "waiting in"}


class Planner:
    def __init__(self, config: Config, model: ModelPort, deps: Callable[[], Any]) -> None:
        self._config = config
        self._model = model
        self._answers = Answers(config, deps)

    def due(self, run: Run[Any]) -> Sequence[ev.Plan]:
        """The next plans to record. Ask again after each batch, until there are none."""
        if stop := requested_stop(run) or set_aside(run):
            return [stop]
        if run.at_rest or self.questions(run):
            return []
        if leaving := run.course.leaving:
            return [plan_exit(run, leaving, self._answers.exit(leaving))]
        if run.state == AWAITING:
            plan = self._before_request(run)
            return [plan] if plan else []
        plans = [plan for call in self._in_turn(run) if (plan := self._before_start(run, call))]
        return plans or self._dispatch(run)

    def screened(self, run: Run[Any], call: Call) -> Screened:
        return self._answers.screened(run, call)

    def questions(self, run: Run[Any]) -> list[Question]:
        """For the user's validators, hooks, predicates and guards. Nothing is due until they have been asked."""
        answers = self._answers
        if leaving := run.course.leaving:
            is_open = needs_verdict(run, leaving) and not answers.exit(leaving)
            found = [answers.about_exit(run, leaving)] if is_open else []
        elif run.calls:
            ready = (call for call in self._in_turn(run) if self._is_ready(run, call))
            found = [answers.about_call(run, call) for call in ready if not answers.screened(run, call).is_judged]
            answered = (call for call in run.calls if call.status == "answered")
            found += [answers.about_answer(run, call) for call in answered if not answers.passed(run, call)]
        else:
            notes = [message for message in run.inbox.queued if message.note and message.note not in answers.notes]
            found = [answers.about_note(run, note) for note in notes] if self._config.hooks.message else []
        return [] if found and (run.at_rest or set_aside(run)) else found

    def _in_turn(self, run: Run[Any]) -> list[Call]:
        """The open calls to judge now. One that may change the phase or the data is judged alone, and in its order."""
        calls: list[Call] = []
        for call in run.calls:
            if call.status != "done":
                if self._may_change_run(run, call):
                    return calls or [call]
                calls.append(call)
        return calls

    def _may_change_run(self, run: Run[Any], call: Call) -> bool:
        tool = self._config.tools.get(call.name)
        return bool(tool and tool.takes_data) or may_take_exit(run, call)

    def _before_request(self, run: Run[Any]) -> ev.Plan | None:
        turn = run.turn
        is_summarising = run.purpose == "summary"
        # The API takes no user message in the middle of a turn that its own tools have not finished.
        is_mid_turn = (turn.unfinished or turn.server_calls) and not turn.abandoned
        if run.inbox.queued and not (is_summarising or is_mid_turn):
            begins_turn = (turn.answered or turn.abandoned) and bool(run.unread)
            return self._replaced_note(run) or ev.Delivered(begins_turn=begins_turn or None)
        if not turn.last_answer and (cap := limit_reached(run)):
            return ev.Stopped(reason=cap.reason, detail=cap.detail)
        if not is_summarising and (compaction := self._model.plan_compaction(run)):
            return compaction
        may_announce = run.purpose == "turn" and not (turn.unfinished or turn.server_calls)
        return ev.Announced() if may_announce and not run.course.is_announced else None

    def _replaced_note(self, run: Run[Any]) -> ev.Plan | None:
        for message in run.inbox.queued:
            if message.note and (hooked := self._answers.notes.get(message.note, message.content)) != message.content:
                return ev.NoteReplaced(note=message.note, message=hooked)
        return None

    def _is_idempotent(self, run: Run[Any], call: Call) -> bool:
        tool = self._config.tool_for(run, call.name)
        return bool(tool and tool.idempotent and was_idempotent(run, call))

    def _is_ready(self, run: Run[Any], call: Call) -> bool:
        if call.status == "in-doubt":
            return may_repeat(run, call) and self._is_idempotent(run, call)
        return call.status == "queued"

    def _before_start(self, run: Run[Any], call: Call) -> ev.Plan | None:
        """Refuse a call that cannot run, edit one for a hook, gate one that needs a person, and pass on an answer."""
        if call.status == "answered" and (passed := self._answers.passed(run, call)):
            return ev.AnswerPassed(step=run.steps, position=call.position, **outcome_of(passed))
        may_have_run = RULEBOOK.words.may_have_run
        error = None
        is_barred = False
        if self._is_ready(run, call):
            screened = self.screened(run, call)
            is_barred = screened.is_barred
            if screened.problem:
                error = f"{may_have_run}. {screened.problem}" if call.doubt else screened.problem
            elif screened.edited is not None:
                return ev.CallEdited(step=run.steps, position=call.position, input=screened.edited)
            elif screened.gated and not is_cleared(call):
                return ev.CallGated(
                    step=run.steps,
                    position=call.position,
                    error=screened.predicate_error,
                    hooked=bool(self._config.hooks.call) or None,
                    timeout=screened.approval_timeout,
                )
        elif call.status == "gated" and call.name not in self._config.offered(run.setup):
            error = self.screened(run, call).problem  # The run has adopted a set-up without it.
        elif call.status == "in-doubt" and (self._is_idempotent(run, call) or self._config.on_doubt == "tell-model"):
            error = f"{may_have_run}. {call.detail}"
        if error is None:
            return None
        return ev.CallRefused(
            step=run.steps, position=call.position, error=error[:MAX_REFUSAL_CHARS], barred=is_barred or None
        )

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
            is_alone = bool(tool and tool.sequential) or self._may_change_run(run, call)
            is_agent = isinstance(tool, SubAgent)
            if len(starts) >= slots or (is_alone and index):
                break
            if self._is_ready(run, call) and not (is_agent and (is_shared_out or budget_reached(run))):
                child = f"{run.id}/{run.steps}.{call.position}" if is_agent else None
                starts.append(ev.CallDispatched(step=run.steps, position=call.position, child=child))
            if is_alone:
                break
        return starts


def _stop(run: Run[Any]) -> ev.Stopped:
    """For a run with open calls, none of which can run."""
    if reason := waiting_reason(call.reason for call in run.pending):
        names = ", ".join(call.name for call in run.pending if call.reason == reason)
        below = [f" ({call.detail})" for call in run.calls if call.child_pending and call.child_reason == "in-doubt"]
        return ev.Stopped(reason=reason, detail=f"{WHY_PAUSED[reason]} {names}{''.join(below)}"[:MAX_REFUSAL_CHARS])
    for call in run.calls:
        if call.status == "suspended":
            has_failed = call.child_reason == "api-error"
            return ev.Stopped(reason="api-error" if has_failed else "requested", detail=call.detail)
    cap = budget_reached(run)
    if cap is None:
        raise RuntimeError(f"Run {run.id!r} has open calls, yet nothing to run or to wait for.")
    return ev.Stopped(reason=cap.reason, detail=cap.detail)
