"""A few steps of a run, arranged for the page. Its cost does not depend on the run's length."""

from dataclasses import dataclass, field
from typing import Any

from ..display.descriptions import describe_event, user_words
from ..engine.journal.reader import moments_near
from ..engine.store import Store
from ..states import events as ev
from ..states import history
from ..states.call import Call, Pending
from ..states.errors import RunNotFound
from ..states.fold import Moment
from ..states.phase_table import MOVE_TO
from ..states.run import Run
from ..states.usage import Usage

PAGE_STEPS = 20
CHILD_STEPS = 4
CHILDREN_SHOWN = 8


@dataclass
class CallView:
    call: Call
    began: float | None = None
    ended: float | None = None
    seconds: float | None = None
    traceback: str | None = None
    child: "Conversation | None" = None

    @property
    def result(self) -> str | None:
        return history.describe_all(self.call.result["content"]) if self.call.result else None

    @property
    def outcome(self) -> str:
        if self.call.result:
            return "error" if "is_error" in self.call.result else "ok"
        return {"started": "running", "gated": "needs approval", "in-doubt": "in doubt"}.get(
            self.call.status, "waiting"
        )


@dataclass
class Step:
    number: int
    reply: ev.Replied | None = None
    usage: Usage = field(default_factory=Usage)
    is_summary: bool = False
    calls: list[CallView] = field(default_factory=list)
    after: list[tuple[str, str]] = field(default_factory=list)
    """What people said and what else happened, each with its kind."""
    edges: set[tuple[str, str]] = field(default_factory=set)
    moves: set[tuple[str, str]] = field(default_factory=set)
    """From phase to phase, as `edges` are from state to state."""

    @property
    def blocks(self) -> list[tuple[str, str]]:
        found: list[tuple[str, str]] = []
        for block in self.reply.message["content"] if self.reply else ():
            kind = block["type"] if block["type"] in ("text", "thinking") else "server"
            text = str(block.get("thinking") or "") if kind == "thinking" else history.describe(block)
            if kind == "text" and found and found[-1][0] == "text":  # Citations split a passage.
                found[-1] = kind, found[-1][1] + text
            elif text.strip() and block["type"] != "tool_use":
                found.append((kind, text))
        return found

    @property
    def span(self) -> tuple[float, float] | None:
        """The time axis, if more than one call ran."""
        timed = [(view.began, view.ended) for view in self.calls if view.began and view.ended]
        if len(timed) < 2:
            return None
        start = min(began for began, _ in timed)
        return start, max(1e-6, max(ended for _, ended in timed) - start)


@dataclass
class Conversation:
    run_id: str
    run: Run[Any]
    """As it stood after the last of these steps, without its older messages."""
    steps: list[Step]


@dataclass
class Move:
    """An exit that waits for approval."""

    source: str | None
    """Unknown for a sub-agent's."""
    dest: str
    after: str | None = None


def move_of(run: Run[Any], pending: Pending) -> Move | None:
    """An agent without phases may have a `move_to` of its own."""
    if pending.name != MOVE_TO or pending.reason != "approval" or list(pending.input) != ["phase"]:
        return None
    if "/" in pending.id:
        return Move(None, pending.input["phase"])
    leaving = run.course.leaving
    return Move(run.phase, pending.input["phase"], leaving.after if leaving else None) if run.phase else None


def conversation(store: Store, run_id: str, last: int, is_latest: bool, count: int = PAGE_STEPS) -> Conversation:
    first = last - count + 1 if last > count else 0
    steps: list[Step] = []
    for moment, run in moments_near(store, run_id, first, "outline"):
        if run.steps >= first:
            if not steps or steps[-1].number != run.steps:
                steps.append(Step(run.steps))
            _add(steps[-1], moment, run)
        if not is_latest and run.steps >= last and not run.calls and not run.course.leaving:
            break
    if count == PAGE_STEPS:
        delegated = [view for step in steps for view in step.calls if view.call.child]
        for view in delegated[-CHILDREN_SHOWN:]:
            view.child = _child(store, view.call.child or "")
    return Conversation(run_id, run, steps)


def _child(store: Store, child_id: str) -> Conversation | None:
    row = store.read(lambda tables: tables.row(child_id), None)
    try:
        return conversation(store, child_id, row["steps"], True, CHILD_STEPS) if row else None
    except RunNotFound:
        return None


def _add(step: Step, moment: Moment, run: Run[Any]) -> None:
    event = moment.event
    if moment.row:
        step.edges.add((moment.source, moment.row.dest))
    if isinstance(event, ev.Moved):
        step.moves.add((event.phase, event.to))
    if isinstance(event, ev.Replied):
        step.reply = event
        step.usage = event.usage
        step.is_summary = bool(moment.row and moment.row.handling == "summarise")
        step.calls = [CallView(call) for call in run.calls]
    elif moment.call and moment.call.position < len(step.calls):
        view = step.calls[moment.call.position]
        if isinstance(event, ev.CallDispatched):
            view.began = event.at
        elif isinstance(event, ev.CallReturned | ev.CallDoubted):
            view.ended = event.at
            view.seconds = event.seconds
            view.traceback = event.traceback
    is_routine = isinstance(event, ev.CallGated) and not event.error
    if (line := describe_event(moment)) and not is_routine and line != "resumed":
        step.after.append(("event", line))
    if words := user_words(event):
        step.after.append(("user", words))
