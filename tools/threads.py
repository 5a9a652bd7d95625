"""Daemon threads and a private event loop. The standard pools join at exit, which a stuck tool would block."""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 2.0


class _Pool:
    """Starts a thread whenever none is idle, so no job waits behind a stuck one."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], object]]] = []

    def submit(self, job: Callable[[], object]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="stateloop-worker", daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: "queue.SimpleQueue[Callable[[], object]]") -> None:
        while True:
            try:
                inbox.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                # Not in the list means that a job is on its way.
                with suppress(ValueError):
                    self._idle.remove(inbox)
                    return
            else:
                self._idle.append(inbox)


@cache  # By process id, since threads do not survive a fork.
def _pool(process: int) -> _Pool:
    return _Pool()


def spawn(job: Callable[[], object]) -> None:
    """Run a job that raises nothing in a daemon thread, with the caller's context variables."""
    _pool(os.getpid()).submit(partial(contextvars.copy_context().run, job))


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> bool:
    """Call back on a loop from another thread. False if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        return False
    return True


def settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))


def in_thread(function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def job() -> None:
        try:
            value = function(*args)
        except BaseException as error:
            post(loop, settle, future, None, error)
        else:
            post(loop, settle, future, value, None)

    spawn(job)
    return future


class _LoopThread(threading.Thread):
    def __init__(self, depth: int) -> None:
        super().__init__(name="stateloop-loop", daemon=True)
        self.depth, self.loop = depth, asyncio.new_event_loop()

    def run(self) -> None:
        self.loop.run_forever()


_loops: dict[tuple[int, int], _LoopThread] = {}
_loops_lock = threading.Lock()


def private_loop() -> asyncio.AbstractEventLoop:
    """A long-lived loop for the sync API. Code that is itself on such a loop gets the next one."""
    current = threading.current_thread()
    depth = current.depth + 1 if isinstance(current, _LoopThread) else 0
    key = (os.getpid(), depth)
    with _loops_lock:
        if key not in _loops:
            _loops[key] = _LoopThread(depth)
            _loops[key].start()
    return _loops[key].loop
