"""One attempt at one call: run the function, watch the clock, and say how it ended."""

import asyncio
import inspect
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from .content import Content, Room, to_result
from .definition import ErrorResult, OutcomeUnknown
from .threads import post, spawn
from .values import describe_error, well_formed

MAX_TRACEBACK_CHARS = 20_000


@dataclass(slots=True)
class Ending:
    kind: Literal["result", "error", "timeout", "unknown"]
    content: Content
    original: str | None = None
    traceback: str | None = None
    seconds: float = 0.0


def returned(value: Any, room: Room) -> Ending:
    try:
        return Ending("result", *to_result(value, room))
    except Exception as error:
        text = f"The tool ran, so do not repeat it, but its result is unusable. {describe_error(error)}"
        return Ending("error", *to_result(text, room), _format(error))


def raised(error: BaseException, room: Room) -> Ending:
    # The SDK's ToolError can only have been raised if the SDK is loaded.
    sdk_error = getattr(sys.modules.get("anthropic.lib.tools"), "ToolError", ErrorResult)
    said: Any = error.content if isinstance(error, ErrorResult | sdk_error) else None
    try:
        content, original = to_result(said or describe_error(error), room, text_only=True)
    except Exception:
        content, original = type(error).__name__, None
    failed = isinstance(error, Exception | SystemExit) and not _unknown(error)
    return Ending("error" if failed else "unknown", content, original, _format(error))


def _unknown(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(OutcomeUnknown) is not None
    return isinstance(error, OutcomeUnknown)


def _format(error: BaseException) -> str:
    # A long message must not crowd out the frames.
    parts = (part if len(part) < 2_000 else f"{part[:2_000]}...\n" for part in traceback.format_exception(error))
    return well_formed("".join(parts)[-MAX_TRACEBACK_CHARS:])


class Attempt:
    """Calls `on_end` once, on the loop. What the function gives after that goes to `on_late`, in a thread."""

    def __init__(
        self,
        function: Callable[[], Any],
        is_async: bool,
        timeout: float | None,
        room: Room,
        on_end: Callable[[Ending], None],
        on_late: Callable[[Ending], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._function, self._room, self._on_end, self._on_late = function, room, on_end, on_late
        self._began = time.perf_counter()
        self._over = False
        self._task: asyncio.Task[None] | None = None
        self._timer = self._loop.call_later(timeout, self._time_out, timeout) if timeout else None
        if is_async:
            self._await(function)
        else:
            spawn(self._run)

    def abandon(self) -> None:
        """Stop waiting. A coroutine is cancelled; a thread cannot be."""
        self._over = True
        if self._timer:
            self._timer.cancel()
        if self._task:
            self._task.cancel()

    def _run(self) -> None:
        try:
            value = self._function()
        except BaseException as error:
            ending = raised(error, self._room)
        else:
            if inspect.isawaitable(value):  # An async function behind a plain wrapper.
                post(self._loop, self._await, lambda: value)
                return
            ending = returned(value, self._room)
        self._hand_over(ending)

    def _await(self, function: Callable[[], Awaitable[Any]]) -> None:
        if not self._over:
            self._task = self._loop.create_task(self._run_async(function))

    async def _run_async(self, function: Callable[[], Awaitable[Any]]) -> None:
        try:
            value = await function()
        except BaseException as error:
            if not self._over:  # Otherwise it is the echo of our own cancelling, and says nothing.
                self._end(self._timed(raised(error, self._room)))
        else:
            if value is None or isinstance(value, str):
                self._end(self._timed(returned(value, self._room)))
            else:  # Images and large structures take long enough to stall the loop.
                spawn(lambda: self._hand_over(returned(value, self._room)))

    def _timed(self, ending: Ending) -> Ending:
        ending.seconds = time.perf_counter() - self._began
        return ending

    def _hand_over(self, ending: Ending) -> None:
        self._timed(ending)
        if self._over or not post(self._loop, self._end, ending):
            self._on_late(ending)

    def _end(self, ending: Ending) -> None:
        if self._over:
            spawn(partial(self._on_late, ending))
            return
        self._task = None
        self.abandon()
        self._on_end(ending)

    def _time_out(self, timeout: float) -> None:
        self.abandon()
        text = f"The call timed out after {timeout:g} s and may still be running"
        self._on_end(self._timed(Ending("timeout", text)))
