"""Daemon threads. The standard pools join at exit, which a stuck tool would block."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .forks import PerProcess

T = TypeVar("T")
IDLE_SECONDS = 2.0

Job = Callable[[], object]


def in_this_context(job: Job) -> Job:
    """The job, with the context variables that its maker has now."""
    return partial(contextvars.copy_context().run, job)


class _Pool:
    """Starts a thread whenever none is idle, so no job waits behind a stuck one."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Job]] = []

    def submit(self, job: Job) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="stateloop-worker", daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: "queue.SimpleQueue[Job]") -> None:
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


_pool = PerProcess(_Pool)


def spawn(job: Job) -> None:
    """Run a job that raises nothing in a daemon thread, with the caller's context variables."""
    _pool().submit(in_this_context(job))


class LastingThread:
    """A thread that never ends, for tools that keep something which only its own thread may use."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._lease = threading.Lock()
        threading.Thread(target=self._work, name="stateloop-sequential", daemon=True).start()

    @classmethod
    def lease(cls) -> "LastingThread":
        """The oldest that is free, so that runs which do not overlap all get the same one."""
        threads = _lasting()
        while True:
            for thread in threads:
                if thread._lease.acquire(blocking=False):
                    return thread
            threads.append(cls())

    def submit(self, job: Job) -> None:
        self._inbox.put(in_this_context(job))

    def release(self, is_stuck: bool) -> None:
        """One that is stuck in a job is free again only if that job ends."""
        if is_stuck:
            self._inbox.put(self._lease.release)
        else:
            self._lease.release()

    def _work(self) -> None:
        while True:
            self._inbox.get()()


_lasting: PerProcess[list[LastingThread]] = PerProcess(list)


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
