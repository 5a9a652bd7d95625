"""What `stream` yields, and the buffer that it yields from."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Any

from ...states import events as ev
from ...states.fold import Moment
from ...states.history import Content
from ...states.table import Reason, State
from ...tools.threads import Job, post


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


Update = TextDelta | ThinkingDelta | Discard | StateChanged | PhaseChanged | CallStarted | CallEnded


def call_ended(moment: Moment) -> CallEnded | None:
    event = moment.event
    call = moment.call
    if call and isinstance(event, ev.CallReturned):
        return CallEnded(call.id, call.name, event.content, bool(event.is_error), event.seconds or 0.0)
    if call and isinstance(event, ev.CallRefused | ev.CallDoubted):
        return CallEnded(call.id, call.name, event.error, True, getattr(event, "seconds", 0.0))
    return None


def updates_for(moment: Moment) -> list[Update]:
    event = moment.event
    call = moment.call
    row = moment.row
    found: list[Update] = []
    asks_again = row is not None and row.dest == moment.source
    if isinstance(event, ev.RequestFailed):
        found.append(Discard(event.error, asks_again))
    elif isinstance(event, ev.Replied) and row and row.handling not in ("keep", "continue", "summarise"):
        if row.reason != "max-tokens":  # A cut reply stays in `run.text`.
            why = event.invalid or event.ruling.detail or f"the reply stopped with {event.message.get('stop_reason')}"
            found.append(Discard(why, asks_again))
    elif isinstance(event, ev.Moved):
        found.append(PhaseChanged(event.phase, event.to, event.after))
    elif call and isinstance(event, ev.CallDispatched):
        found.append(CallStarted(call.id, call.name, call.input))
    elif ended := call_ended(moment):
        found.append(ended)
    if row and row.dest != moment.source:
        found.append(StateChanged(row.source, row.dest, row.trigger, row.reason))
    return found


class Listener:
    """Any thread may `add`. One reader takes batches, and the driver can wait for it to catch up.

    A job among the updates is an inline tool, for the reader to run.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._waiting: list[Update | Job] = []
        self._news = asyncio.Event()
        self._idle = asyncio.Event()
        self._closed = False

    def add(self, update: Update | Job) -> None:
        with self._lock:
            self._waiting.append(update)
            first = len(self._waiting) == 1
        if first:
            post(self._loop, self._news.set)

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self._idle.set()

    async def take(self) -> list[Update | Job]:
        """The next batch; an empty one after `close`. Asking says that the last batch has been dealt with."""
        while not self._waiting and not self._closed:
            self._idle.set()
            self._news.clear()
            await self._news.wait()
        with self._lock:
            batch = self._waiting
            self._waiting = []
        self._idle.clear()
        return batch

    @property
    def is_behind(self) -> bool:
        return not self._closed and (bool(self._waiting) or not self._idle.is_set())

    async def caught_up(self) -> None:
        while self.is_behind:
            self._idle.clear()
            await self._idle.wait()
