"""Crash an agent at each of its commits in turn, to see how it recovers."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import Any

from ..engine.agent import Agent, Prompt, Seed
from ..engine.model.client import Model, OnDelta, Request
from ..engine.store import Store
from ..engine.store.connection import Connection
from ..engine.store.sqlite import MemoryStore
from ..states.errors import StoreError
from ..states.history import Json
from ..states.run import Run


class Crashed(StoreError):
    """The simulated end of a process."""


class DyingStore(Store):
    """One process's view of a store. At its `point`-th chance to die, it does, and never writes again.

    Each commit gives two chances, one before and one after. Tests may add others by calling `chance`.
    """

    def __init__(self, store: Store, point: int | None) -> None:
        super().__init__()
        self._store = store
        self.name = store.name
        self._point = point
        self.chances = 0
        self.dead = False

    def chance(self) -> None:
        self.dead = self.dead or self.chances == self._point
        self.chances += 1
        if self.dead:
            raise Crashed("The process has crashed.")

    def connect(self, create: bool) -> Connection:
        return self._mortal(self._store.connect(create))

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        with self._store.borrow(create) as connection:
            try:
                yield self._mortal(connection)
            finally:
                del connection.transaction  # It goes back to a pool.

    def disappear(self, owner: str) -> None:
        self._store.disappear(owner)

    def translate(self, error: Exception) -> Exception:
        return self._store.translate(error)

    def _mortal(self, connection: Connection) -> Connection:
        real = connection.transaction

        @contextmanager
        def transaction(only_fenced: bool = False) -> Iterator[None]:
            self.chance()
            with real(only_fenced):
                yield
            self.chance()

        connection.transaction = transaction  # type: ignore[method-assign]
        return connection

    def bury(self) -> None:
        """Drop the sign of life, as the system does for a dead process."""
        self.dead = True
        self.writer.stop_if_idle()


class _Remembering(Model):
    """Gives the same reply to the same request, so that every crashed run meets the same conversation."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._replies: dict[bytes, Json] = {}

    async def send(self, request: Request, on_delta: OnDelta | None) -> Json:
        if request.body not in self._replies:
            self._replies[request.body] = await self._model.send(request, on_delta)
        return copy.deepcopy(self._replies[request.body])


def crash_at_every_step(
    agent: Agent[Any], prompt: Prompt, *, reset: Callable[[], object] | None = None, deps: Any = None, data: Seed = None
) -> Iterator[Run[Any]]:
    """Yield the run as it ends after a crash and a rerun, once for each point at which it can crash.

    The agent's tools really run, each time in a new store in memory. `reset` is called before each run. The
    first run has no crash and is not yielded; its replies are reused wherever a later one asks the same.
    """
    if agent.config.model is None:
        raise ValueError("Give the agent a client, such as a ScriptedModel, so that no test reaches the network.")
    model = _Remembering(agent.config.model)
    for point in chain([None], count()):
        if reset:
            reset()
        store = MemoryStore()
        dying = DyingStore(store, point)
        try:
            agent.using(store=dying, client=model).run(prompt, run_id="crashed", deps=deps, data=data)
        except Crashed:
            dying.bury()
            yield agent.using(store=store, client=model).run(prompt, run_id="crashed", deps=deps, data=data)
        else:
            if point is not None:
                return
