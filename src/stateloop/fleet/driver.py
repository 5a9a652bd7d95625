"""What every worker does with a run that is due, however it learned of it: call the ordinary loop."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from ..engine.agent import Agent
from ..engine.driver.session import Session
from ..engine.driver.start import Order
from ..states.errors import InvalidInput, RunBusy, RunNotFound
from ..states.run import Run
from ..tools.threads import in_thread
from ..tools.values import inert

DRAIN_SECONDS = 25.0

log = logging.getLogger("stateloop")


class Driver:
    def __init__(self, agent: Agent[Any], order: Order) -> None:
        """`order` is the pattern for each run's."""
        if agent.name is None:
            raise InvalidInput("Workers find an agent's runs by its name. Give it one: Agent(name=...).")
        self.name = agent.name
        self.store = agent.runs.store
        self._config = agent.config
        self._order = replace(order, unattended=True, recovery=asyncio.Lock())
        self._sessions: set[Session] = set()
        self.is_draining = False

    async def open_store(self) -> str:
        """Creates or upgrades it if need be, and returns its id."""
        return await in_thread(lambda: self.store.write(lambda tables: tables.identity()[0]))

    async def due(self, now: float, limit: int) -> list[tuple[str, int]]:
        """The runs that could go on and that nobody is driving, with their lengths."""
        none: list[tuple[str, int]] = []
        return await in_thread(self.store.read, lambda tables: tables.due_now(self.name, now, limit), none)

    async def advance(self, run_id: str, after_outage: bool = False) -> Run[Any] | None:
        """Drive a run until it rests. `None` if it has been deleted."""
        session = Session(self._config, self.store, replace(self._order, run_id=run_id, after_outage=after_outage))
        self._sessions.add(session)
        if self.is_draining:
            session.stop(0)
        try:
            return await session.run()
        except RunNotFound:
            return None
        finally:
            self._sessions.discard(session)

    def drain(self, seconds: float = DRAIN_SECONDS) -> None:
        """Begin nothing new. A run that is let go is due again, so another worker takes it."""
        self.is_draining = True
        for session in self._sessions:
            session.stop(None, interrupted=True)
            asyncio.get_running_loop().call_later(seconds, session.stop, 0)


def log_failure(run_id: str, error: Exception) -> None:
    log.log(logging.INFO if isinstance(error, RunBusy) else logging.ERROR, "Run %s: %s", run_id, inert(str(error)))
