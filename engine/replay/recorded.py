"""The two ports, answered from a tape. Each also checks what today's code makes of the recorded answer."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.run import Run
from ...tools.definition import Tool
from ...tools.running import Ending, Runner
from ..config import SubAgent
from ..driver.attempts import start_attempt
from ..driver.ports import ModelPort, Report, ToolPort
from ..driver.screening import Screened
from ..driver.start import deps_for
from .tape import Tape


class RecordedModel(ModelPort):
    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    async def ask(self, run: Run[Any]) -> ev.Event:
        tape = self._tape
        event = tape.peek()
        if event is None:
            tape.diverge("today's agent goes on to the model")
        if isinstance(event, ev.Replied) and not tape.is_before_adoption:
            invalid = await tape.config.why_invalid(run, event.message)
            if bool(invalid) != bool(event.invalid) and not tape.is_masked(event.message):
                tape.fail(f"the answer was {'invalid' if event.invalid else 'valid'}, and today: {invalid or 'valid'}")
        return event

    def plan_compaction(self, run: Run[Any]) -> ev.Plan | None:
        event = self._tape.peek()
        if isinstance(event, ev.SummaryPlanned | ev.Repaired) or (
            isinstance(event, ev.Stopped) and event.reason == "context"
        ):
            return event
        return None


class RecordedTools(ToolPort):
    """Start a call when its outcome is next on the tape. No tool runs unless `live_tools` allows it."""

    def __init__(self, tape: Tape, play: Callable[[Tape], Awaitable[object]]) -> None:
        """`play` replays a sub-agent."""
        self._tape = tape
        self._play = play
        self._deps = tape.playback.deps
        self._runner = Runner()
        self._played: set[str] = set()
        self._check: asyncio.Task[None] | None = None

    def start(self, run: Run[Any], call: Call, screened: Screened, report: Report) -> None:
        event = self._tape.peek()
        playback = self._tape.playback
        live = playback.live_tools
        may_run = (live and not call.approved) if isinstance(live, bool) else call.name in live
        tool = self._tape.config.tools.get(call.name)
        if isinstance(tool, SubAgent) and call.child and call.child in playback.recording.journals:
            check = self._check_child(run, call.child, tool, False if live is True and not may_run else live)
        elif tool and may_run and self._can_compare(tool, call) and isinstance(event, ev.CallReturned):
            check = self._check_result(run, call, screened, event)
        else:
            report(event)
            return
        self._check = asyncio.create_task(check)
        self._check.add_done_callback(lambda done: None if done.cancelled() else report(done.exception() or event))

    async def close(self) -> None:
        if self._check:
            self._check.cancel()
        self._runner.close()

    def _can_compare(self, tool: Tool[..., Any], call: Call) -> bool:
        return not isinstance(tool, SubAgent) and not self._tape.is_masked(call.input)

    async def _check_child(self, run: Run[Any], child: str, tool: SubAgent, live: bool | Collection[str]) -> None:
        if child in self._played:  # It was suspended, and its whole journal was played then.
            return
        self._played.add(child)
        if live:
            self._deps = await deps_for(self._tape.config, self._deps, run)
        playback = replace(self._tape.playback, live_tools=live, deps=None if tool.config.deps else self._deps)
        await self._play(Tape(tool.config, child, playback))

    async def _check_result(self, run: Run[Any], call: Call, screened: Screened, event: ev.CallReturned) -> None:
        self._deps = await deps_for(self._tape.config, self._deps, run)
        ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        start_attempt(self._runner, run, call, screened, self._deps, ended.set_result, lambda late: None)
        ending = await ended
        where = f"the result of {call.name} ({call.id})"
        self._tape.compare(where, event.original or event.content, ending.original or ending.content)
        self._tape.compare(f"is_error in {where}", bool(event.is_error), ending.kind != "result")
