"""The sync API: wait for a session on an engine loop, and turn Ctrl-C and SIGTERM into a clean stop."""

import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from ...states.run import Run
from ...tools.forks import PerProcess
from ...tools.loops import WAIT_SECONDS, Caller
from ...tools.running import Terminated
from ...tools.threads import post
from .scheduler import GRACE_SECONDS
from .session import Session

T = TypeVar("T")

resume_hint: ContextVar[Callable[[str], str]] = ContextVar(
    "resume_hint", default="Run {0!r} was interrupted and is saved. Go on with agent.resume({0!r}).".format
)

_in_main_thread: PerProcess[set[Session]] = PerProcess(set)


def _terminate(number: int, frame: object) -> None:
    if _in_main_thread():
        raise Terminated(128 + number)
    # The handler has outlived its runs: this is a fork, or a stream was closed by another thread.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def _sigterm_raises(session: Session) -> Iterator[None]:
    """Only where the application has left the signal alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) not in (signal.SIG_DFL, _terminate):
        yield
        return
    sessions = _in_main_thread()
    sessions.add(session)
    with suppress(ValueError):  # An embedded interpreter may not handle signals.
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        sessions.discard(session)
        if not sessions and signal.getsignal(signal.SIGTERM) is _terminate:
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


def call(work: Coroutine[Any, Any, T]) -> T:
    return Caller().call(work)


@contextmanager
def _driving(caller: Caller, session: Session) -> Iterator[Future[Run[Any]]]:
    """Run a session in the background. Leaving the block early stops it."""
    with _sigterm_raises(session):
        future = caller.start(session.run())
        try:
            yield future
        except GeneratorExit:
            # The collector can close a stream on any thread, holding any lock, so this must not wait. Whoever next
            # wants the run waits instead, and so does the exit.
            _stop(caller, session, GRACE_SECONDS)
            raise
        except BaseException as cause:
            if not (future.done() or future.cancel()):
                _stop_and_wait(caller, session, future, cause)
            raise


def _stop(caller: Caller, session: Session, grace: float, interrupted: bool = False) -> None:
    session.is_leaving = True
    if caller.loop:
        post(caller.loop, session.stop, grace, interrupted)


def _stop_and_wait(caller: Caller, session: Session, future: Future[Any], cause: BaseException) -> None:
    is_signal = isinstance(cause, KeyboardInterrupt | Terminated)
    try:
        _stop(caller, session, GRACE_SECONDS, is_signal)
        if isinstance(cause, KeyboardInterrupt) and not wait([future], 2 * WAIT_SECONDS).done:
            print(f"\nGiving tools {GRACE_SECONDS:g} s to finish. Ctrl-C stops at once.", file=sys.stderr)
        while not future.done():
            wait([future], WAIT_SECONDS)
    except (KeyboardInterrupt, Terminated):  # A second one: stop waiting for the tools.
        _stop(caller, session, 0, interrupted=True)
        wait([future], 0.5)
    if is_signal:
        unsent = "Interrupted before the message had passed its hooks, so it was not sent."
        print(unsent if session.is_unsent else resume_hint.get()(session.order.run_id), file=sys.stderr)


def run(session: Session) -> Run[Any]:
    caller = Caller()
    with _driving(caller, session) as future:
        return caller.wait(future)


def stream(session: Session) -> Generator[Any, None, None]:
    caller = Caller()
    listener = caller.call(session.listen())
    caller.deliver = listener.add
    with _driving(caller, session) as future:
        while batch := caller.call(listener.take()):
            for item in batch:
                if callable(item):
                    item()
                else:
                    yield item
        finished = caller.wait(future)
    yield finished
