"""What `stream` and `watch` yield."""

from dataclasses import dataclass
from typing import Any

from ...states import events as ev
from ...states.fold import Moment
from ...states.history import Content
from ...states.table import Reason, State


@dataclass(frozen=True, slots=True)
class TextDelta:
    """A piece of the reply's text, as it arrives."""

    text: str


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """A piece of the model's thinking, as it arrives."""

    text: str


@dataclass(frozen=True, slots=True)
class Discard:
    """The deltas of the request that has just ended are not part of any answer."""

    why: str
    retrying: bool
    """Another request follows."""


@dataclass(frozen=True, slots=True)
class StateChanged:
    """The run has gone from `source` to `state`, and that is saved."""

    source: State
    state: State
    trigger: str
    reason: Reason | None


@dataclass(frozen=True, slots=True)
class PhaseChanged:
    """The run has gone from the phase `source` to `phase`, and that is saved."""

    source: str
    phase: str
    after: str | None
    """The tool whose success took the exit, unless the model asked with `move_to`."""


@dataclass(frozen=True, slots=True)
class MessageDelivered:
    """The user's later messages have entered the history, so the text that follows is another answer."""


@dataclass(frozen=True, slots=True)
class CallStarted:
    """A call is saved as started, and its tool is about to run."""

    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class CallEnded:
    """A call has ended. Also sent for one that was refused without starting, or whose outcome is unknown."""

    id: str
    name: str
    content: Content
    is_error: bool
    seconds: float


Delta = TextDelta | ThinkingDelta
Update = Delta | Discard | StateChanged | PhaseChanged | MessageDelivered | CallStarted | CallEnded


def _ends_later(event: ev.Outcome) -> bool:
    """Whether it gives a call its result after the tool's own attempt."""
    is_later = isinstance(event, ev.Answered | ev.AnswerPassed | ev.TimedOut | ev.EndedLate)
    return is_later and any(row.dest == "done" for row in event.ruling.call_rows)


def call_ended(moment: Moment) -> CallEnded | None:
    event = moment.event
    call = moment.call
    if call and isinstance(event, ev.Outcome) and (isinstance(event, ev.CallReturned) or _ends_later(event)):
        return CallEnded(call.id, call.name, event.content, bool(event.is_error), event.seconds or 0.0)
    if call and isinstance(event, ev.CallRefused | ev.CallDoubted):
        return CallEnded(call.id, call.name, event.error, True, getattr(event, "seconds", 0.0))
    return None


def is_shown(reply: ev.Replied) -> bool:
    """Whether its text stands. A cut reply's does, in `run.text`."""
    return reply.row.handling in ("keep", "continue") or reply.row.reason == "max-tokens"


def updates_for(moment: Moment) -> list[Update]:
    event = moment.event
    call = moment.call
    row = moment.row
    found: list[Update] = []
    asks_again = row is not None and row.dest == moment.source
    if isinstance(event, ev.RequestFailed):
        found.append(Discard(event.error, asks_again))
    elif isinstance(event, ev.Replied) and not is_shown(event) and event.row.handling != "summarise":
        why = event.invalid or event.ruling.detail or f"the reply stopped with {event.message.get('stop_reason')}"
        found.append(Discard(why, asks_again))
    elif isinstance(event, ev.Delivered):
        found.append(MessageDelivered())
    elif isinstance(event, ev.Moved):
        found.append(PhaseChanged(event.phase, event.to, event.after))
    elif call and isinstance(event, ev.CallDispatched):
        found.append(CallStarted(call.id, call.name, call.input))
    elif ended := call_ended(moment):
        found.append(ended)
    if row and row.dest != moment.source:
        found.append(StateChanged(row.source, row.dest, row.trigger, row.reason))
    return found
