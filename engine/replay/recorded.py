"""The two ports, answered from a tape. Each also checks what today's code makes of the recorded answer."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.data import changed
from ...states.errors import Blocked
from ...states.history import Content, Json
from ...states.run import Run
from ...tools.running import Ending, Runner
from ..config import SubAgent
from ..driver.attempts import start_attempt
from ..driver.hooking import answer_in, hooked_reply
from ..driver.ports import ModelPort, Report, ToolPort
from ..driver.review import Review
from ..driver.screening import Screened
from .rehook import ask_again
from .tape import Tape


async def hooked_result(tape: Tape, call: Call, arguments: Json | None, saved: Content, is_error: bool) -> Content:
    review = Review(tape.config, tape.run, call, arguments, tape.deps)
    ending = await review.of(Ending("error" if is_error else "result", saved))
    return ending.original or ending.content


class RecordedModel(ModelPort):
    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    async def ask(self, run: Run[Any]) -> ev.Event:
        tape = self._tape
        event = tape.peek()
        if event is None:
            tape.diverge("today's agent goes on to the model")
        if isinstance(event, ev.Replied) and not tape.has_no_agent:
            await self._check_answer(run, event)
        return event

    async def _check_answer(self, run: Run[Any], event: ev.Replied) -> None:
        tape = self._tape

        async def hooked() -> str:
            today = await hooked_reply(tape.config, run, event.message, tape.deps)
            if today.blocked:
                raise Blocked(today.blocked)
            return answer_in(run, today.message)

        await ask_again(tape, "answer", answer_in(run, event.message), bool(event.replaced or event.blocked), hooked)
        invalid = None if event.blocked else await tape.config.why_invalid(run, event.message)
        if bool(invalid) != bool(event.invalid) and not tape.is_masked(event.message):
            tape.fail(f"the answer was {'invalid' if event.invalid else 'valid'}, and today: {invalid or 'valid'}")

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
        self._runner = Runner()
        self._played: set[str | None] = set()
        self._check: asyncio.Task[None] | None = None

    def start(self, run: Run[Any], call: Call, screened: Screened, report: Report) -> None:
        event = self._tape.peek()
        self._check = asyncio.create_task(self._check_call(run, call, screened, event))
        self._check.add_done_callback(lambda done: None if done.cancelled() else report(done.exception() or event))

    async def close(self) -> None:
        if self._check:
            self._check.cancel()
        self._runner.close()

    async def _check_call(self, run: Run[Any], call: Call, screened: Screened, event: ev.Event | None) -> None:
        tape = self._tape
        live = tape.playback.live_tools
        may_run = (live and not call.approved) if isinstance(live, bool) else call.name in live
        tool = tape.config.tools.get(call.name)
        # A sub-agent that is suspended adopts when its parent does, so it is played after that.
        is_due = isinstance(event, ev.CallReturned) or not tape.adoptions_ahead
        if isinstance(tool, SubAgent) and call.child in tape.playback.recording.journals and is_due:
            await self._check_child(call, tool, False if live is True and not may_run else live)
        if not isinstance(event, ev.CallReturned | ev.CallWaited):
            return
        if tool and may_run and not isinstance(tool, SubAgent) and not tape.is_masked(call.input):
            await self._check_result(run, call, screened, event)
        elif isinstance(event, ev.CallReturned):
            saved = event.original or event.content
            hooked = partial(hooked_result, tape, call, screened.arguments, saved, bool(event.is_error))
            await ask_again(tape, "result", saved, bool(event.replaced), hooked)

    async def _check_child(self, call: Call, tool: SubAgent, live: bool | Collection[str]) -> None:
        tape = self._tape
        if call.child in self._played:  # It was suspended, and its whole journal was played then.
            return
        self._played.add(call.child)
        if live:
            await tape.load_deps()
        playback = replace(tape.playback, live_tools=live, deps=None if tool.config.deps else tape.deps)
        await self._play(Tape([tape.config.for_child(tool, tape.run, tape.deps)], call.child or "", playback))

    async def _check_result(
        self, run: Run[Any], call: Call, screened: Screened, event: ev.CallReturned | ev.CallWaited
    ) -> None:
        tape = self._tape
        await tape.load_deps()
        review = Review(tape.config, run, call, screened.arguments, tape.deps)
        ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        start_attempt(self._runner, screened, review, ended.set_result, lambda late: None)
        ending = await review.of(await ended)
        where = f"the result of {call.name} ({call.id})"
        today = asdict(ending.terms) if ending.terms else ending.original or ending.content
        if isinstance(event, ev.CallWaited):
            tape.compare(where, asdict(event.terms), today)
        else:
            tape.compare(where, event.original or event.content, today)
            tape.compare(f"is_error in {where}", bool(event.is_error), ending.kind != "result")
        tape.compare("data", changed(run.data, event.changes or []), changed(run.data, ending.changes or []))
