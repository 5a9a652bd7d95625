"""`AsyncRuns`: `Runs` for coroutines. Each method is that of `Runs`, called in a thread."""

import builtins
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from ...states import events as ev
from ...states.run import Run
from ...tools.threads import in_thread
from ..inputs import checked_run_id
from ..store import Location
from . import index
from .api import Runs

P = ParamSpec("P")
T = TypeVar("T")


def _off_loop(
    method: Callable[Concatenate[Runs, P], T],
) -> Callable[Concatenate["AsyncRuns", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncRuns", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(partial(method, self.sync, *args, **kwargs))

    return call


class AsyncRuns:
    """The methods of `Runs`, to await. One that is cancelled may still take effect."""

    def __init__(self, store: Location | Runs = None) -> None:
        self.sync = store if isinstance(store, Runs) else Runs(store)
        self.watch = self.sync.awatch

    get = _off_loop(Runs.get)
    list = _off_loop(Runs.list)
    info = _off_loop(Runs.info)
    trace = _off_loop(Runs.trace)
    original = _off_loop(Runs.original)
    stats = _off_loop(Runs.stats)
    approve = _off_loop(Runs.approve)
    deny = _off_loop(Runs.deny)
    resolve = _off_loop(Runs.resolve)
    answer = _off_loop(Runs.answer)
    signal = _off_loop(Runs.signal)
    pause = _off_loop(Runs.pause)
    cancel = _off_loop(Runs.cancel)
    send = _off_loop(Runs.send)
    set_limits = _off_loop(Runs.set_limits)
    requeue = _off_loop(Runs.requeue)
    fork = _off_loop(Runs.fork)
    export = _off_loop(Runs.export)
    load = _off_loop(Runs.load)
    delete = _off_loop(Runs.delete)
    prune = _off_loop(Runs.prune)
    backup = _off_loop(Runs.backup)
    reindex = _off_loop(Runs.reindex)

    async def events(self, run_id: str) -> builtins.list[ev.Event]:
        """The run's journal so far."""
        return await in_thread(lambda: [*self.sync.events(run_id)])

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Wait for a run that a worker or another process drives to come to rest."""
        looks = index.until_at_rest(self.sync.store, checked_run_id(run_id), timeout)
        while await in_thread(next, looks, None):  # One look at a time, so that a cancel ends the looking.
            pass
        return await self.get(run_id)
