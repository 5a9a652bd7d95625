"""One attempt at one call: run the function, watch the clock, and say how it ended."""

import asyncio
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ..states.call import WaitTerms
from ..states.data import Change
from .content import Content, Room, to_result
from .definition import ErrorResult, Tool
from .doubts import leaves_doubt
from .forks import this_process
from .loops import current_caller, start_users_task
from .threads import LastingThread, post, spawn
from .values import describe_error, well_formed
from .waits import Wait, terms_of

if sys.platform != "win32":
    import resource

MAX_TRACEBACK_CHARS = 20_000
# Ctrl-C can end a tool's subprocess before this process has taken the same signal in. Its error waits this long.
SIGNAL_SECONDS = 0.25


@dataclass(slots=True)
class Ending:
    """How an attempt ended, and what the model is to be told."""

    kind: Literal["result", "wait", "error", "timeout", "unknown", "interrupted"]
    content: Content
    original: str | None = None
    traceback: str | None = None
    seconds: float = 0.0
    frames: str | None = None
    """The traceback without the error's words."""
    is_withheld: bool = False
    """It is an error only because the function's value cannot be given."""
    is_replaced: bool = False
    changes: list[Change] | None = None
    terms: WaitTerms | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.kind in ("result", "wait") or self.is_withheld


class Terminated(SystemExit):
    """SIGTERM, raised in the main thread."""


def returned(value: Any, room: Room) -> Ending:
    """The ending of a function that returned `value`."""
    is_wait = isinstance(value, Wait)
    try:
        return Ending("wait", "", terms=terms_of(value)) if is_wait else Ending("result", *to_result(value, room))
    except Exception as error:
        return unusable(error, room, is_wait)


def unusable(error: Exception, room: Room, is_wait: bool) -> Ending:
    """A wait that never began is no success, since what it was to wait for has not happened."""
    what = "the Wait that it returned" if is_wait else "its result"
    text = f"The tool ran, so do not repeat it, but {what} is unusable. {describe_error(error)}"
    return Ending("error", *to_result(text, room), _format(error), is_withheld=not is_wait)


def raised(error: BaseException, room: Room, unrelated: BaseException | None = None) -> Ending:
    """The ending of a function that raised: an error, or unknown if its effect may have happened."""
    # The SDK's ToolError can only have been raised if the SDK is loaded.
    sdk_error = getattr(sys.modules.get("anthropic.lib.tools"), "ToolError", ErrorResult)
    said = error.content if isinstance(error, ErrorResult | sdk_error) else None
    try:
        content, original = to_result(said or describe_error(error), room, text_only=True)
    except Exception:
        content = type(error).__name__
        original = None
    try:
        failed = _is_the_tools_own(error) and not leaves_doubt(error, unrelated)
    except Exception:  # An error that cannot be read does not show that nothing happened.
        failed = False
    frames = well_formed("".join(traceback.format_tb(error.__traceback__))[-MAX_TRACEBACK_CHARS:])
    return Ending("error" if failed else "unknown", content, original, _format(error), frames=frames)


def _is_the_tools_own(error: BaseException) -> bool:
    """Any other stopped the tool from outside, as Ctrl-C or a framework's rerun does."""
    return isinstance(error, Exception | SystemExit) and not isinstance(error, Terminated)


def _format(error: BaseException) -> str:
    # A long message must not crowd out the frames.
    parts = (part if len(part) < 2_000 else f"{part[:2_000]}...\n" for part in traceback.format_exception(error))
    return well_formed("".join(parts)[-MAX_TRACEBACK_CHARS:])


def _subprocess_activity() -> float:
    """A figure that changes whenever a subprocess has ended. Windows has none, so there it always does."""
    if sys.platform == "win32":
        return time.perf_counter()
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


class Runner:
    """Starts the attempts of one run, each on the thread or loop that its tool asks for."""

    def __init__(self, parent: "Runner | None" = None) -> None:
        self._parent = parent
        self._lender: Runner | None = None
        """The parent, while this sub-agent has its thread."""
        self._has_lent = False
        self._thread: LastingThread | None = None
        self._last_on_thread: Attempt | None = None

    def start(self, attempt: "Attempt", tool: Tool[..., Any]) -> None:
        if tool.inline and (caller := current_caller()):
            # With no timeout, since the only thread that could go on is the one that runs it.
            caller.submit(attempt.run_inline)
            return
        attempt.limit_to(tool.timeout)
        if tool.is_async:
            start_users_task(attempt.run_async)
        elif tool.sequential:
            self._lasting_thread().submit(attempt.run)
            self._last_on_thread = attempt
        else:
            spawn(attempt.run)

    def close(self) -> None:
        if self._lender:
            self._lender._has_lent = False
            self._lender._last_on_thread = self._last_on_thread
        elif self._thread:
            self._thread.release(self._is_stuck())
        self._thread = None
        self._last_on_thread = None
        self._lender = None

    def _is_stuck(self) -> bool:
        return self._last_on_thread is not None and self._last_on_thread.is_running

    def _lasting_thread(self) -> LastingThread:
        if self._is_stuck():
            self.close()
        # A parent runs no sequential tool while a sub-agent is running, so one of those may have its thread.
        if self._thread is None and self._parent and not self._parent._has_lent:
            self._thread = self._parent._lasting_thread()
            self._lender = self._parent
            self._lender._has_lent = True
        self._thread = self._thread or LastingThread.lease()
        return self._thread


class Attempt:
    """Calls `on_end` once, on the loop. What the function gives after that goes to `on_late`, in a thread."""

    def __init__(
        self,
        function: Callable[[], Any],
        room: Room,
        on_end: Callable[[Ending], None],
        on_late: Callable[[Ending], None],
    ) -> None:
        self._function = function
        self._room = room
        self._on_end = on_end
        self._on_late = on_late
        self._loop = asyncio.get_running_loop()
        self._process = this_process()
        self._began = time.perf_counter()
        self._subprocesses = _subprocess_activity()
        self._turn = threading.Lock()
        """Taken once: by whoever calls the function, or by `withdraw`."""
        self.is_running = False
        self._over = False
        self._task: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_begun(self) -> bool:
        return self._turn.locked()

    @property
    def is_under_way(self) -> bool:
        """Whether the function has been called, and its ending has yet to be given to `on_end`."""
        return self.has_begun and not self._over

    def limit_to(self, timeout: float | None) -> None:
        self._timer = self._loop.call_later(timeout, self._time_out, timeout) if timeout else None

    def withdraw(self) -> bool:
        """True if the function has not been called, and now never will be."""
        if withdrawn := self._turn.acquire(blocking=False):
            self.abandon()
        return withdrawn

    def abandon(self) -> None:
        """Stop waiting. A coroutine is cancelled; a thread cannot be."""
        self._over = True
        self._turn.acquire(blocking=False)
        if self._timer:
            self._timer.cancel()
        if task := self._task:
            post(task.get_loop(), task.cancel)

    def run(self) -> None:
        self._call(reraises=False)

    def run_inline(self) -> None:
        self._call(reraises=True)

    async def run_async(self) -> None:
        if self._turn.acquire(blocking=False):
            await self._await(self._function)

    def _call(self, reraises: bool) -> None:
        if not self._turn.acquire(blocking=False):
            return
        self.is_running = True
        unrelated = sys.exception()
        try:
            value = self._function()
            if inspect.isawaitable(value):  # An async function behind a plain wrapper.
                self.is_running = False
                post(self._loop, start_users_task, partial(self._await, lambda: value))
                return
            ending = returned(value, self._room)
        except BaseException as error:
            ending = raised(error, self._room, unrelated)
            if reraises and not _is_the_tools_own(error):
                ending.kind = "interrupted"
                self._hand_over(ending)
                raise
        self._hand_over(ending)

    async def _await(self, function: Callable[[], Awaitable[Any]]) -> None:
        self._task = asyncio.current_task()
        if self._over:
            return
        try:
            value = await function()
        except BaseException as error:
            if not self._over:  # Otherwise it is the echo of our own cancelling, and says nothing.
                self._hand_over(raised(error, self._room))
        else:
            if value is None or isinstance(value, str):
                self._hand_over(returned(value, self._room))
            else:  # Images and large structures take long enough to stall the loop.
                spawn(lambda: self._hand_over(returned(value, self._room)))

    def _hand_over(self, ending: Ending) -> None:
        self.is_running = False
        ending.seconds = time.perf_counter() - self._began
        if this_process() != self._process:  # The tool forked, and this is the child's return.
            return
        end = partial(self._end, ending)
        if ending.kind == "error" and _subprocess_activity() != self._subprocesses:
            end = partial(self._end_soon, ending)
        if self._over or not post(self._loop, end):
            spawn(partial(self._on_late, ending))

    def _end_soon(self, ending: Ending) -> None:
        if self._over:
            self._end(ending)
            return
        if self._timer:
            self._timer.cancel()
        self._loop.call_later(SIGNAL_SECONDS, self._end, ending)

    def _end(self, ending: Ending) -> None:
        if self._over:
            spawn(partial(self._on_late, ending))
            return
        self._over = True
        if self._timer:
            self._timer.cancel()
        self._on_end(ending)

    def _time_out(self, timeout: float) -> None:
        if self.withdraw():
            ending = Ending("error", f"The call was never started: it could not begin within {timeout:g} s")
        else:
            ending = Ending("timeout", f"The call timed out after {timeout:g} s and may still be running")
        self.abandon()
        ending.seconds = time.perf_counter() - self._began
        self._on_end(ending)
