"""The sync API: wait for a session on the private loop, and turn Ctrl-C and SIGTERM into a clean stop."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ..states.run import Run
from ..tools.threads import private_loop
from .live import GRACE_SECONDS
from .session import Session

T = TypeVar("T")
# Windows delivers Ctrl-C only between waits.
WAIT_SECONDS = 0.2

resume_hint: ContextVar[Callable[[str], str]] = ContextVar(
    "resume_hint", default="Run {0!r} was interrupted and is saved. Go on with agent.resume({0!r}).".format
)


class Terminated(SystemExit):
    """SIGTERM, raised in the main thread."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated(128 + number)


@contextmanager
def sigterm_raises() -> Iterator[None]:
    """Only where the application has left the signal alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _result(future: Future[T]) -> T:
    while not future.done():
        wait([future], WAIT_SECONDS)
    return future.result()


def call(work: Coroutine[Any, Any, T]) -> T:
    return _result(asyncio.run_coroutine_threadsafe(work, private_loop()))


@contextmanager
def driving(session: Session, work: Coroutine[Any, Any, T]) -> Iterator[Future[T]]:
    """Run a session's work in the background. Leaving the block early stops it and waits for it to save."""
    loop = private_loop()
    with sigterm_raises():
        future = asyncio.run_coroutine_threadsafe(work, loop)
        try:
            yield future
        except BaseException as cause:
            if future.done():
                raise
            try:
                loop.call_soon_threadsafe(session.stop, GRACE_SECONDS)
                if isinstance(cause, KeyboardInterrupt) and not wait([future], 2 * WAIT_SECONDS).done:
                    print(f"\nGiving tools {GRACE_SECONDS:g} s to finish. Ctrl-C stops at once.", file=sys.stderr)
                while not future.done() and not sys.is_finalizing():
                    wait([future], WAIT_SECONDS)
            except (KeyboardInterrupt, Terminated):  # A second one: stop waiting for the tools.
                loop.call_soon_threadsafe(session.stop, 0)
                wait([future], 0.5)
            if isinstance(cause, KeyboardInterrupt | Terminated):
                print(resume_hint.get()(session.order.run_id), file=sys.stderr)
            raise


def run(session: Session) -> Run[Any]:
    with driving(session, session.run()) as future:
        return _result(future)


def stream(session: Session) -> Generator[Any, None, None]:
    listener = call(session.listen())
    with driving(session, session.run()) as future:
        while batch := call(listener.take()):
            yield from batch
        finished = _result(future)
    yield finished
