"""The event loops behind the sync API.

The engine has its own, and the user's coroutines another, so that nothing a tool does can stall a run. Each is shared
and lasts, because an async client works only on the loop where it was first used. Only while one is blocked does
new work go to a further one.
"""

import asyncio
import inspect
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from typing import Any, TypeVar

from .forks import PerProcess, this_process
from .threads import Job, in_this_context, in_thread, post, settle

T = TypeVar("T")
# A loop that takes this long to begin a job is blocked.
PATIENCE_SECONDS = 1.0
# Windows delivers Ctrl-C only between waits.
WAIT_SECONDS = 0.2


class LoopThread(threading.Thread):
    def __init__(self, name: str) -> None:
        super().__init__(name=f"stateloop-{name}", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.is_blocked = False
        """A coroutine on it has called the sync API."""
        self.start()

    def run(self) -> None:
        process = this_process()
        _hide_from_other_greenlets(self.loop)
        while this_process() == process:
            # asyncio lets these out of any task. They end that task, and must not end the rest.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


def _hide_from_other_greenlets(loop: asyncio.AbstractEventLoop) -> None:
    """Under gevent this thread is a greenlet, and asyncio would take the whole program to be inside its loop."""
    monkey = sys.modules.get("gevent.monkey")
    if not (monkey and monkey.is_module_patched("threading")):
        return
    greenlet = sys.modules["greenlet"]
    own = greenlet.getcurrent()

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if origin is own:
            asyncio._set_running_loop(None)
        if earlier:
            earlier(event, greenlets)
        if target is own:
            asyncio._set_running_loop(loop)

    earlier = greenlet.settrace(on_switch)


class _Loops:
    def __init__(self, name: str) -> None:
        self._name = name
        self._threads: list[LoopThread] = []
        self._lock = threading.Lock()

    def _unblocked(self) -> Iterator[asyncio.AbstractEventLoop]:
        for index in count():
            with self._lock:
                if index == len(self._threads):
                    self._threads.append(LoopThread(self._name))
            if not self._threads[index].is_blocked:
                yield self._threads[index].loop

    def offers(self, job: Job) -> Iterator[None]:
        """Each step offers the job to one more loop, until one has begun it. It runs only once."""
        taken = threading.Lock()
        job = in_this_context(job)
        loops = self._unblocked()
        while not taken.locked():
            post(next(loops), lambda: taken.acquire(blocking=False) and job())
            yield


_engine_loops = PerProcess(lambda: _Loops("engine"))
_user_loops = PerProcess(lambda: _Loops("tools"))
_caller: ContextVar["Caller | None"] = ContextVar("caller", default=None)


class Caller:
    """One call of the sync API. Its thread waits for coroutines on an engine loop, and runs inline tools meanwhile."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        """Where its coroutines run, once the first has begun."""
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._offers: Iterator[None] = iter(())
        self._offered_at = 0.0
        self.deliver: Callable[[Job], object] = self._jobs.put
        """How a job reaches the thread. A stream puts jobs among its updates, so that they keep their order."""

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        future: Future[T] = Future()

        async def run() -> None:
            _caller.set(self)
            try:
                future.set_result(await work)
            except BaseException as error:
                future.set_exception(error)
            self._jobs.put(_wake)

        def begin() -> None:
            self.loop = asyncio.get_running_loop()
            if future.set_running_or_notify_cancel():
                _hold(self.loop.create_task(run()))
            else:
                work.close()

        if self.loop:
            post(self.loop, begin)
        else:
            self._offers = _engine_loops().offers(begin)
            self._offer()
        return future

    def submit(self, job: Job) -> None:
        """Have the waiting thread run a job."""
        self.deliver(in_this_context(job))

    def wait(self, future: Future[T]) -> T:
        with _blocking_this_thread():
            while not future.done():
                try:
                    job = self._jobs.get(timeout=WAIT_SECONDS)
                except queue.Empty:
                    job = self._offer
                job()
        return future.result()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.wait(self.start(work))

    def _offer(self) -> None:
        if time.monotonic() - self._offered_at >= PATIENCE_SECONDS:
            self._offered_at = time.monotonic()
            next(self._offers, None)


def _wake() -> None:
    pass


_tasks: set["asyncio.Task[Any]"] = set()


def _hold(task: "asyncio.Task[Any]") -> None:
    """A loop refers to its tasks only weakly."""
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


@contextmanager
def _blocking_this_thread() -> Iterator[None]:
    thread = threading.current_thread()
    if not isinstance(thread, LoopThread):
        yield
        return
    was_blocked = thread.is_blocked
    thread.is_blocked = True
    try:
        yield
    finally:
        thread.is_blocked = was_blocked


def current_caller() -> Caller | None:
    """The sync call that the running coroutine works for; `None` under the async API."""
    caller = _caller.get()
    return caller if caller and caller.loop is asyncio.get_running_loop() else None


def start_users_task(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a coroutine that runs the user's code: on the user's own loop, or under the sync API on one kept for it."""
    loop = asyncio.get_running_loop()

    def begin() -> None:
        _hold(asyncio.create_task(work()))

    def offer(offers: Iterator[None]) -> None:
        with suppress(StopIteration):
            next(offers)
            loop.call_later(PATIENCE_SECONDS, offer, offers)

    if current_caller():
        offer(_user_loops().offers(begin))
    else:
        begin()


async def call_users(function: Callable[[], T | Awaitable[T]]) -> T:
    """Call a function of the user's, sync or async, where it cannot block the engine."""
    value = await in_thread(function)
    if not inspect.isawaitable(value):
        return value
    loop = asyncio.get_running_loop()
    answer: asyncio.Future[T] = loop.create_future()

    async def run() -> None:
        task = asyncio.current_task()
        post(loop, answer.add_done_callback, lambda done: task and post(task.get_loop(), task.cancel))
        try:
            post(loop, settle, answer, await value, None)
        except BaseException as error:
            post(loop, settle, answer, None, error)

    start_users_task(run)
    return await answer
