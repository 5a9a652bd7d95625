"""The two ways out of the engine. A live run has the real model and tools behind them, and a replay its recording."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.run import Run
from .questions import Question
from .screening import Screened

Report = Callable[[ev.Event | BaseException | None], None]
"""Says once, on the loop, how a call ended: by an event, by an error that stops the driver, or by being given up."""


class ModelPort(ABC):
    """Answers a run's requests, one at a time."""

    @abstractmethod
    async def ask(self, run: Run[Any]) -> ev.Event:
        """Make the run's next request, and return the event that says how it ended."""

    @abstractmethod
    def plan_compaction(self, run: Run[Any]) -> ev.Plan | None:
        """What has to happen before the history fits in a request, if anything."""

    def keep_to(self, run: Run[Any]) -> None:  # noqa: B027
        """The run's limits may have changed under the open request."""

    def dropped(self) -> ev.Event:
        """The event for a request whose `ask` has just been cancelled."""
        return ev.RequestDropped()


class ToolPort(ABC):
    """Carries out a run's calls, any number at a time."""

    @abstractmethod
    def start(self, run: Run[Any], call: Call, screened: Screened, report: Report) -> None:
        """Begin a call that has been saved as started."""

    def errand(self, run: Run[Any]) -> Question | None:
        """What has to be looked up outside before anything is planned. It appends what it finds to the journal."""
        return None

    @property
    def has_begun(self) -> bool:
        """Whether any call under way may be having an effect."""
        return False

    def stop(self, grace: float | None, interrupted: bool) -> None:  # noqa: B027
        """Report every call within `grace` seconds; with `None`, each may take its time.

        `interrupted` says that a signal may be the cause, and so may have reached the tools' subprocesses too.
        """

    async def close(self) -> None:  # noqa: B027
        """Let go of everything, so that another driver can take the run."""
