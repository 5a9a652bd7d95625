"""Replay: the loop and the table, with a recording in place of the journal, the model and the tools.

Today's agent makes every decision again, and each is checked against the recorded one. Messages need no
check of their own, since they are a fold of events that have been checked.
"""

import asyncio
import os
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pydantic_core import to_json

from ...states import events as ev
from ...states import fold
from ...states.calls import find
from ...states.errors import InvalidInput, ReplayMismatch
from ...states.limits import Limits
from ...states.run import Call, Content, Run
from ...tools.running import Ending, Runner
from ...tools.threads import in_thread
from ..config import Spec, SubAgent
from ..driver.live_tools import start_attempt
from ..driver.loop import drive
from ..driver.planner import Planner, judge
from ..driver.start import deps_for
from ..redaction import MASK, masker, matches
from ..runs import export as portable
from ..runs import originals
from ..runs.diff import ABSENT, as_sent, first_difference
from ..store import Store

MODEL_OUTCOMES = (ev.Replied, ev.RequestFailed, ev.RequestDropped)


@dataclass
class Options:
    recording: portable.Recording
    live_tools: bool | Collection[str]
    same_text: Callable[[str, str], bool]
    deps: Any


async def replay(
    spec: Spec,
    store: Store,
    source: str | os.PathLike[str] | Run[Any],
    live_tools: bool | Collection[str] = False,
    normalize: Callable[[str], str] | None = None,
    deps: Any = None,
    prompt: Content | None = None,
) -> Run[Any]:
    recording = await in_thread(
        portable.find, store, source.id if isinstance(source, Run) else source, isinstance(source, Run)
    )
    named = set() if isinstance(live_tools, bool) else {live_tools} if isinstance(live_tools, str) else {*live_tools}
    if unknown := named - {name for member in spec.family() for name in member.tools}:
        raise InvalidInput(f"live_tools names {sorted(unknown)}, which the agent does not have.")
    mask, tidy = masker(), normalize or str

    def same_text(recorded: str, today: str) -> bool:
        return matches(tidy(recorded), tidy(today)) or matches(tidy(recorded), tidy(mask(today)))

    # A fork's events name the original until the point where it was forked.
    journals = recording.journals
    originals.current_finder.set(
        lambda run_id, call: originals.find_in(journals.get(run_id) or journals[recording.root], run_id, call)
    )
    run = await Tape(spec, recording.root, Options(recording, named or live_tools, same_text, deps)).play(prompt)
    run._parse = spec.parser_for(run)
    return run


def _summary(event: ev.Event | None, run: Run[Any]) -> str:
    call = find(run, event) if isinstance(event, ev.AboutCall) else None
    name = f"{call.name} ({call.id})" if call else "a call"
    match event:
        case None:
            return "has nothing more"
        case ev.Stopped():
            return f"stops with the reason {event.reason!r}"
        case ev.CallStarted():
            return f"starts {name}" + (" as a sub-agent" if event.child else "")
        case ev.CallGated():
            return f"asks for approval of {name}"
        case ev.CallRefused():
            return f"refuses {name}: {event.error}"
        case ev.Replied() | ev.RequestFailed() | ev.RequestDropped():
            return "asks the model"
    return f"has the event '{event.type}'"


def _essence(event: ev.Event) -> tuple[Any, ...]:
    """What must be the same. The wording of errors comes from libraries, and may change with them."""
    fields = event.__dict__
    return (type(event), fields.get("position"), fields.get("reason"), bool(fields.get("child")))


class Tape:
    """Stands in for both the log and the world."""

    def __init__(self, spec: Spec, run_id: str, options: Options) -> None:
        self._spec, self._options = spec, options
        self._events = options.recording.journals[run_id]
        self._next = 1
        self._planner = _TapePlanner(spec, self)
        self._replayed: set[str] = set()
        self._deps = options.deps
        self._runner = Runner()
        self.run = fold.begin(self._events[0])
        # Today's agent answers for the run from the last time that the agent's code had its say.
        self._setup_from = self._last(lambda e: isinstance(e, ev.Adopted))
        self._limits_from = self._last(lambda e: isinstance(e, ev.Resumed) and e.agent_limits is not None)

    def _last(self, wanted: Callable[[ev.Event], bool]) -> int:
        return max((index for index, event in enumerate(self._events) if wanted(event)), default=0)

    async def play(self, prompt: Content | None = None) -> Run[Any]:
        if prompt is not None:
            self._compare("prompt", self.run.prompt, prompt)
        self._take_over(0)
        with closing(self._runner):
            while True:
                await drive(self, self._planner, self)
                if self.peek() is None:
                    return self.run
                for event in await self.act(self.run):
                    self.record(event)

    def peek(self) -> ev.Event | None:
        return self._events[self._next] if self._next < len(self._events) else None

    @property
    def is_before_adoption(self) -> bool:
        return self._next <= self._setup_from

    def may_decide(self, run: Run[Any]) -> bool:
        """Exactly where the recorded driver is known to have decided: it did not while it was being stopped."""
        if isinstance(self.peek(), ev.Decision):
            return not self._planner.unjudged(run)
        if isinstance(self._events[self._next - 1], ev.Control):
            return False
        index = self._next
        while index < len(self._events) and isinstance(self._events[index], ev.Control):
            index += 1
        return index < len(self._events) and isinstance(self._events[index], MODEL_OUTCOMES)

    def is_leaving(self, run: Run[Any]) -> bool:
        return self.peek() is None

    async def commit(self, release: bool = False) -> bool:
        return True

    def record(self, event: ev.Event) -> None:
        recorded = self.peek()
        if recorded is None or (event is not recorded and _essence(event) != _essence(recorded)):
            self._diverge(f"today's agent {_summary(event, self.run)}")
        fold.apply(self.run, recorded)
        self._next += 1
        if self._next - 1 in (self._setup_from, self._limits_from):
            self._take_over(self._next - 1)

    async def act(self, run: Run[Any]) -> list[ev.Event]:
        event = self.peek()
        if isinstance(event, ev.Decision) and (unjudged := self._planner.unjudged(run)):
            await judge(unjudged)
            return []
        if event is None or isinstance(event, ev.Decision):
            self._diverge("today's agent " + ("waits for its calls" if run.calls else "goes on to the model"))
        if isinstance(event, ev.Replied) and not self.is_before_adoption:
            is_typed = self._spec.checks_answer(run, event.message)
            invalid = await in_thread(self._spec.why_invalid, event.message) if is_typed else None
            if bool(invalid) != bool(event.invalid) and not self.is_masked(event.message):
                self._fail(f"the answer was {'invalid' if event.invalid else 'valid'}, and today: {invalid or 'valid'}")
        elif isinstance(event, ev.CallEnded | ev.CallSuspended) and (call := find(run, event)):
            await self._check_call(call, event)
        return [event]

    def is_masked(self, value: Any) -> bool:
        return self._options.recording.redacted and MASK.encode() in to_json(value)

    def _take_over(self, index: int) -> None:
        spec, event = self._spec, self._events[index]
        if index == self._setup_from:
            self._compare("", as_sent(self.run.setup), as_sent(spec.setup))
        if index == self._limits_from:
            recorded: Limits = event.agent_limits if isinstance(event, ev.Resumed) else self.run.limits  # type: ignore[assignment]
            self._compare("max_tokens", recorded.max_tokens, spec.limits.max_tokens)
            self.run.limits = spec.limits.changed(event.limits or {} if isinstance(event, ev.Resumed) else {})

    async def _check_call(self, call: Call, event: ev.CallEnded | ev.CallSuspended) -> None:
        tool, live = self._spec.tools.get(call.name), self._options.live_tools
        if tool is None or self.is_before_adoption:
            return
        named = not isinstance(live, bool) and call.name in live
        may_run = named or (live is True and not call.approved)
        if isinstance(tool, SubAgent):
            if call.child in self._options.recording.journals and call.child not in self._replayed:
                self._replayed.add(call.child)
                quiet = live is True and not may_run
                if live and not quiet:
                    self._deps = await deps_for(self._spec, self._deps, self.run)
                deps = None if tool.spec.deps else self._deps
                options = replace(self._options, live_tools=False if quiet else live, deps=deps)
                await Tape(tool.spec, call.child, options).play()
        elif may_run and isinstance(event, ev.CallEnded) and not self.is_masked(call.input):
            ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
            screened = self._planner.screened(self.run, call)
            self._deps = await deps_for(self._spec, self._deps, self.run)
            start_attempt(self._runner, self.run, call, screened, self._deps, ended.set_result, lambda late: None)
            ending = await ended
            where = f"the result of {call.name} ({call.id})"
            self._compare(where, event.original or event.content, ending.original or ending.content)
            self._compare(f"is_error in {where}", bool(event.is_error), ending.kind != "result")

    def _compare(self, where: str, recorded: Any, today: Any) -> None:
        if found := first_difference(where, recorded, today, self._options.same_text):
            how = "is gone" if found.new is ABSENT else "is new" if found.old is ABSENT else "has changed"
            self._fail(f"{found.where} {how}.\n{found.diff('recorded', 'today')}\n")

    def _diverge(self, today: str) -> NoReturn:
        unused = sum(isinstance(event, ev.Replied) for event in self._events[self._next :])
        rest = f" {unused} recorded steps are unused." if unused else ""
        self._fail(f"the recording {_summary(self.peek(), self.run)}, but {today}.{rest}")

    def _fail(self, what: str) -> NoReturn:
        names = (self.run.agent, self._spec.name)
        other = " It was recorded by the agent {!r}, and this is {!r}.".format(*names) if names[0] != names[1] else ""
        step = self.run.steps + (not self.run.calls and not self.run.at_rest)
        gap = "" if what.endswith("\n") else " "
        raise ReplayMismatch(
            f"Replay of run {self.run.id!r} differs at step {step}, in the state {self.run.state}: "
            f"{what}{gap}If the change is meant, record the run again.{other}"
        )


class _TapePlanner(Planner):
    """Takes the recording's word where today's agent has no say."""

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, self._recorded_compaction)
        self._tape = tape

    def _recorded_compaction(self, run: Run[Any]) -> ev.Decision | None:
        event = self._tape.peek()
        if isinstance(event, ev.SummaryPlanned) or (isinstance(event, ev.Stopped) and event.reason == "context"):
            return event
        return None

    def due(self, run: Run[Any]) -> Any:
        tape = self._tape
        if isinstance(tape.peek(), ev.Forked):  # The cut can fall between two decisions.
            return []
        if run.calls and (tape.is_before_adoption or tape.is_masked([call.input for call in run.calls])):
            return [event] if isinstance(event := tape.peek(), ev.Decision) else []
        return super().due(run)
