"""The one loop. Starting, resuming, recovering, replaying and a fleet worker all run this."""

from typing import Any, Protocol

from ...states import events as ev
from ...states.run import Run
from .planner import Planner


class Log(Protocol):
    """The lease on a live run's journal, or the recording that a replay is checked against."""

    run: Run[Any]

    def record(self, event: ev.Event) -> None:
        """Fold an event into `run`."""

    async def commit(self, release: bool = False) -> bool:
        """Save what has been recorded, and with `release` let go of the run. False if someone else wrote first."""


class World(Protocol):
    """The two ports, and the order in which their events arrive: as they happen, or as they were recorded."""

    def may_plan(self, run: Run[Any]) -> bool:
        """False while something under way has to end first."""

    def is_leaving(self, run: Run[Any]) -> bool:
        """True when the driver is to stop although the run could go on."""

    async def act(self, run: Run[Any]) -> list[ev.Event]:
        """Begin the effects that the state calls for, and wait until there is something to say."""


async def drive(log: Log, planner: Planner, world: World) -> Run[Any]:
    """Plan, commit, act, record. No effect begins before the plan to begin it is on disk."""
    while True:
        if world.may_plan(log.run):
            while plans := planner.due(log.run):
                for plan in plans:
                    log.record(plan)
        leaving = log.run.at_rest or world.is_leaving(log.run)
        if not await log.commit(release=leaving):
            continue  # Someone else wrote first, so plan again in the light of it.
        if leaving:
            return log.run
        for event in await world.act(log.run):
            log.record(event)
