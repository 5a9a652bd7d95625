"""A run's past: the path that it took, the calls that it made, and how it stood at a step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.errors import InvalidInput
from ...states.fold import Moment
from ...states.history import Content
from ...states.run import Run
from ...states.table import AWAITING, State
from ..journal.reader import moments
from .transcript import Said, Transcript


@dataclass(slots=True)
class CallRecord:
    """One call that the model made, and what came of it."""

    step: int
    position: int
    id: str
    name: str
    input: Any
    ran: bool = False
    """Its tool was started."""
    content: Content | None = None
    is_error: bool = False
    seconds: float | None = None
    traceback: str | None = None
    child: str | None = None
    """The id of its sub-agent's run."""


@dataclass
class Trace:
    """A run with its past."""

    run: Run[Any]
    states: list[State] = field(default_factory=lambda: [AWAITING])
    """Each state entered, in order."""
    phases: list[str] = field(default_factory=list)
    """Each phase entered, in order."""
    calls: list[CallRecord] = field(default_factory=list)
    """Every call that the model made, in order, whether or not it ran."""
    transcript: list[Said] = field(default_factory=list)
    """All that the user and the model said to each other, ending in the messages that are still unread."""


def trace_of(events: Iterable[ev.Event]) -> Trace:
    trace = None
    transcript = Transcript()
    opened: list[tuple[Call, CallRecord]] = []
    for moment, run in moments(events):
        trace = trace or Trace(run)
        event = moment.event
        transcript.follow(moment, run)
        if moment.row and (moment.row.dest != moment.source or not run.at_rest):
            trace.states.append(run.state)
        if run.phase and (isinstance(event, ev.Moved) or trace.phases[-1:] != [run.phase]):
            trace.phases.append(run.phase)
        if isinstance(event, ev.Replied):
            opened = [(c, CallRecord(run.steps, c.position, c.id, c.name, c.input)) for c in run.calls]
            trace.calls += [record for _, record in opened]
        elif moment.call and isinstance(event, ev.Outcome | ev.CallDoubted) and not moment.call.wait:
            record = opened[moment.call.position][1]
            record.seconds = event.seconds
            record.traceback = event.traceback
        elif moment.call and isinstance(event, ev.BeginsWait):
            opened[moment.call.position][1].seconds = event.seconds
        for call, record in [opened[moment.call.position]] if moment.call else opened:
            record.input = call.input
            record.ran = call.attempts > 0
            record.child = call.child
            if call.result:
                record.content = call.result["content"]
                record.is_error = "is_error" in call.result
    if trace is None:
        raise ValueError("a journal has at least one event")
    trace.transcript = transcript.lines
    return trace


def up_to_step(events: Iterable[ev.Event], step: int | None) -> Iterator[ev.Event]:
    """The events of the first `step` model calls and their results. It takes no more from `events` than that."""
    if step is None:
        yield from events
        return
    if not isinstance(step, int) or step < 0:
        raise InvalidInput(f"A step is a whole number from 0, not {step!r}.")
    for moment, run in moments(events):
        # Giving up on open calls is not a result of theirs.
        if run.steps == step and moment.source != AWAITING and _gives_up(moment):
            return
        yield moment.event
        if run.steps == step and not run.calls and not run.course.leaving:
            return
    if step > run.steps:
        raise InvalidInput(f"Run {run.id!r} has {run.steps} steps, so it has no step {step}.")


def _gives_up(moment: Moment) -> bool:
    event = moment.event
    return (isinstance(event, ev.Stopped) and event.reason == "cancelled") or (
        isinstance(event, ev.Resumed) and bool(event.last_answer)
    )
