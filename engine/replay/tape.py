"""A recorded journal, played back one event at a time. It stands in for the lease, and saves nothing."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic_core import to_json

from ...states import events as ev
from ...states import fold
from ...states.errors import ReplayMismatch
from ...states.fold_calls import find_call
from ...states.phase_rules import why_refused
from ...states.run import Run
from ..config import Config
from ..driver.start import deps_for
from ..observers import tell_observers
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

    def __init__(self, configs: Sequence[Config], run_id: str, playback: Playback) -> None:
        """`configs` answer for the run's last set-ups, one each. Earlier ones are held only to their own phases."""
        self.playback = playback
        self._events = playback.recording.journals[run_id]
        self._next = 1
        self.run = fold.begin(self._events[0])
        self._setups = [0, *(index for index, event in enumerate(self._events) if isinstance(event, ev.Adopted))]
        """Where each set-up begins."""
        self.configs = configs
        self.deps = playback.deps
        self._limits_from = self._last(lambda event: isinstance(event, ev.Resumed) and event.agent_limits is not None)

    def _last(self, wanted: Callable[[ev.Event], bool]) -> int:
        return max((index for index, event in enumerate(self._events) if wanted(event)), default=0)

    def peek(self, ahead: int = 0) -> ev.Event | None:
        """The next event, or one that many after or before it."""
        index = self._next + ahead
        return self._events[index] if index < len(self._events) else None

    @property
    def adoptions_ahead(self) -> int:
        return len(self._setups) - bisect_left(self._setups, self._next)

    @property
    def has_no_agent(self) -> bool:
        """Whether no code was given for the present set-up, so that its verdicts are the recording's."""
        return self.adoptions_ahead >= len(self.configs)

    @property
    def config(self) -> Config:
        return self.configs[-1 if self.has_no_agent else -1 - self.adoptions_ahead]

    async def load_deps(self) -> None:
        self.deps = await deps_for(self.config, self.deps, self.run)

    def is_masked(self, value: object) -> bool:
        return self.playback.recording.redacted and MASK.encode() in to_json(value)

    def record(self, event: ev.Event) -> None:
        """The recorded event is the one that is folded, with the ruling that it got then."""
        recorded = self.peek()
        if recorded is None or (event is not recorded and _essence(event) != _essence(recorded)):
            self.diverge(f"today's agent {_summary(event, self.run)}")
        if isinstance(event, ev.CallEdited | ev.NoteReplaced | ev.AnswerPassed):
            self.compare("what a hook gave", _given_by_hook(recorded), _given_by_hook(event))
        call = find_call(self.run, recorded) if isinstance(recorded, ev.CallDispatched) else None
        if call and why_refused(self.run, call):
            self.fail(f"the recording starts {call.name}, which its phase does not allow.")
        moment = fold.apply(self.run, recorded)
        if not self.has_no_agent:
            tell_observers(self.config, moment)
        self._next += 1
        self.check_agent()

    async def commit(self, release: bool = False) -> bool:
        return True

    def check_agent(self) -> None:
        """Where the last event was the agent's code having its say, compare that with today's."""
        index = self._next - 1
        event = self._events[index]
        today = self.config
        if isinstance(event, ev.Started | ev.Adopted) and not self.has_no_agent:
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
        phase = f" and the phase {run.phase!r}" if run.phase else ""
        gap = "" if what.endswith("\n") else " "
        raise ReplayMismatch(
            f"Replay of run {run.id!r} differs at step {step}, in the state {run.state}{phase}: "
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
        case ev.CallEdited():
            return f"has a hook change the arguments of {name}"
        case ev.NoteReplaced():
            return "has a hook replace a note"
        case ev.Moved():
            return f"moves to {event.to!r}"
        case ev.ExitGated():
            return f"asks for approval of the move to {event.to!r}"
        case ev.Stayed():
            return "stays in its phase" + (f", since {event.error}" if event.error else "")
        case ev.Replied() | ev.RequestFailed() | ev.RequestDropped():
            return "asks the model"
    return f"has the event '{event.type}'"


def _essence(event: ev.Event) -> tuple[object, ...]:
    """What must be the same. The wording of errors comes from libraries, and may change with them."""
    fields = event.__dict__
    if isinstance(event, ev.Stayed):
        return ev.Stayed, event.error is None
    return (type(event), fields.get("position"), fields.get("reason"), fields.get("to"), bool(fields.get("child")))


def _given_by_hook(event: ev.Event) -> object:
    return next(event.__dict__[name] for name in ("input", "message", "content") if name in event.__dict__)
