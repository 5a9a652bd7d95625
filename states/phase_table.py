"""The user's own table: a run's phases, and the exits between them. It is saved with the run, and holds no code."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from pydantic import BaseModel, ConfigDict

from .errors import IllegalTransition
from .machine import Row, Table
from .ruling import Maybe, UnlessEmpty

MOVE_TO = "move_to"


@dataclass(frozen=True, slots=True)
class SavedExit:
    """One way out of a phase."""

    to: str
    after: Maybe[str] = None
    """The tool whose success takes it. Without one, the model asks for it with `move_to`."""
    guarded: UnlessEmpty[bool] = False
    approval: UnlessEmpty[bool] = False
    approval_timeout: Maybe[float] = None

    @property
    def trigger(self) -> str:
        return trigger_for(self.after, self.to)


def trigger_for(after: str | None, to: str | None) -> str:
    return f"after {after}" if after else f"{MOVE_TO} {to}"


@dataclass(frozen=True, slots=True)
class SavedPhase:
    """A `Phase`, with its tools by name."""

    instructions: str = ""
    offers: tuple[str, ...] = ()
    """Its own tools, with `move_to` if an exit needs that."""
    exits: tuple[SavedExit, ...] = ()
    final: UnlessEmpty[bool] = False
    model: Maybe[str] = None
    max_steps: Maybe[int] = None

    def may_end_with(self, tool: str) -> bool:
        """Whether a call to this tool can take an exit."""
        return any((exit.after or MOVE_TO) == tool for exit in self.exits)


@dataclass(frozen=True)
class PhaseRow(Row[str]):
    exit: SavedExit | None = None


class PhaseTable(BaseModel):
    """All the phases of a run."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: str
    phases: dict[str, SavedPhase]
    offers: tuple[str, ...] = ()
    """The tools that work in every phase."""
    hides_tools: bool = False
    """Its models take system messages, and so can be shown only the tools of the phase."""
    hidden: tuple[str, ...] = ()
    """Those that are then declared with `defer_loading`."""

    def tools_in(self, phase: str) -> tuple[str, ...]:
        return (*self.offers, *self.phases[phase].offers)

    def may_finish_in(self, phase: str) -> bool:
        return self.phases[phase].final or not any(other.final for other in self.phases.values())

    def exits_for(self, phase: str, trigger: str) -> dict[int, SavedExit]:
        """By their places among the phase's exits."""
        return {place: exit for place, exit in enumerate(self.phases[phase].exits) if exit.trigger == trigger}

    def choose(self, phase: str, trigger: str, held: Iterable[int] = ()) -> SavedExit | None:
        """The first exit of a trigger that has no guard, or whose place is among those whose guards have `held`."""
        try:
            return _machine(tuple(self.phases.items())).choose(phase, trigger, map(str, held)).exit
        except IllegalTransition:
            return None

    def next_after(self, phase: str) -> list[str]:
        return [exit.to for exit in self.phases[phase].exits]


@lru_cache(maxsize=64)
def _machine(phases: tuple[tuple[str, SavedPhase], ...]) -> Table[PhaseRow]:
    rows = [
        PhaseRow((exit.trigger,), (name,), exit.to, str(place) if exit.guarded else None, exit)
        for name, phase in phases
        for place, exit in enumerate(phase.exits)
    ]
    return Table(*rows)


def search(starts: Iterable[str], next_after: Callable[[str], Iterable[str]]) -> dict[str, str | None]:
    """Each phase that can be reached, nearest first, with the one before it on a shortest path."""
    found: dict[str, str | None] = dict.fromkeys(starts)
    frontier = deque(found)
    while frontier:
        phase = frontier.popleft()
        for other in next_after(phase):
            if other not in found:
                found[other] = phase
                frontier.append(other)
    return found
