"""A recorded journal, played back one event at a time. It stands in for the lease, and saves nothing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic_core import to_json

from ...states import events as ev
from ...states import fold
from ...states.errors import ReplayMismatch
from ...states.fold_calls import find_call
from ...states.run import Run
from ..config import Config
from ..redaction import MASK
from ..runs.diff import ABSENT, as_sent, first_difference
from ..runs.recording import Recording


@dataclass
class Playback:
    """What the tapes of a run and its sub-agents share."""

    recording: Recording
    live_tools: bool | Collection[str]
    same_text: Callable[[str, str], bool]
    deps: Any


class Tape:
    """Each event that the loop records must be the recording's next, or `ReplayMismatch` is raised."""

    def __init__(self, config: Config, run_id: str, playback: Playback) -> None:
        self.config = config
        self.playback = playback
        self._events = playback.recording.journals[run_id]
        self._next = 1
        self.run = fold.begin(self._events[0])
        # Today's agent answers for the run from the last time that the agent's code had its say.
        self._setup_from = self._last(lambda event: isinstance(event, ev.Adopted))
        self._limits_from = self._last(lambda event: isinstance(event, ev.Resumed) and event.agent_limits is not None)

    def _last(self, wanted: Callable[[ev.Event], bool]) -> int:
        return max((index for index, event in enumerate(self._events) if wanted(event)), default=0)

    def peek(self, ahead: int = 0) -> ev.Event | None:
        """The next event, or one that many after or before it."""
        index = self._next + ahead
        return self._events[index] if index < len(self._events) else None

    @property
    def is_before_adoption(self) -> bool:
        return self._next <= self._setup_from

    def is_masked(self, value: object) -> bool:
        return self.playback.recording.redacted and MASK.encode() in to_json(value)

    def record(self, event: ev.Event) -> None:
        """The recorded event is the one that is folded, with the ruling that it got then."""
        recorded = self.peek()
        if recorded is None or (event is not recorded and _essence(event) != _essence(recorded)):
            self.diverge(f"today's agent {_summary(event, self.run)}")
        fold.apply(self.run, recorded)
        self._next += 1
        self.check_agent()

    async def commit(self, release: bool = False) -> bool:
        return True

    def check_agent(self) -> None:
        """Where the last event was the agent's code having its say, compare that with today's."""
        index = self._next - 1
        event = self._events[index]
        today = self.config
        if index == self._setup_from:
            self.compare("", as_sent(self.run.setup), as_sent(today.setup))
        if index == self._limits_from:
            resumed = event if isinstance(event, ev.Resumed) else ev.Resumed()
            self.compare("max_tokens", (resumed.agent_limits or self.run.limits).max_tokens, today.limits.max_tokens)
            self.run.limits = today.limits.changed(resumed.limits or {})

    def compare(self, where: str, recorded: Any, today: Any) -> None:
        if found := first_difference(where, recorded, today, self.playback.same_text):
            how = "is gone" if found.new is ABSENT else "is new" if found.old is ABSENT else "has changed"
            self.fail(f"{found.where} {how}.\n{found.diff('recorded', 'today')}\n")

    def diverge(self, today: str) -> NoReturn:
        unused = sum(isinstance(event, ev.Replied) for event in self._events[self._next :])
        rest = f" {unused} recorded steps are unused." if unused else ""
        self.fail(f"the recording {_summary(self.peek(), self.run)}, but {today}.{rest}")

    def fail(self, what: str) -> NoReturn:
        run = self.run
        name = self.config.name
        other = f" It was recorded by the agent {run.agent!r}, and this is {name!r}." if run.agent != name else ""
        step = run.steps + (not run.calls and not run.at_rest)
        gap = "" if what.endswith("\n") else " "
        raise ReplayMismatch(
            f"Replay of run {run.id!r} differs at step {step}, in the state {run.state}: "
            f"{what}{gap}If the change is meant, record the run again.{other}"
        )


def _summary(event: ev.Event | None, run: Run[Any]) -> str:
    call = find_call(run, event) if isinstance(event, ev.AboutCall) else None
    name = f"{call.name} ({call.id})" if call else "a call"
    match event:
        case None:
            return "has nothing more"
        case ev.Stopped():
            return f"stops with the reason {event.reason!r}"
        case ev.CallDispatched():
            return f"starts {name}" + (" as a sub-agent" if event.child else "")
        case ev.CallGated():
            return f"asks for approval of {name}"
        case ev.CallRefused():
            return f"refuses {name}: {event.error}"
        case ev.Replied() | ev.RequestFailed() | ev.RequestDropped():
            return "asks the model"
    return f"has the event '{event.type}'"


def _essence(event: ev.Event) -> tuple[object, ...]:
    """What must be the same. The wording of errors comes from libraries, and may change with them."""
    fields = event.__dict__
    return (type(event), fields.get("position"), fields.get("reason"), bool(fields.get("child")))
