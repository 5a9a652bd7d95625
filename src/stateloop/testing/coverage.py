"""Which of an agent's phases, exits and tools a test suite has reached."""

from collections.abc import Iterator

from ..engine.config import Config
from ..states import events as ev
from ..states.fold import Moment
from ..states.phase_table import MOVE_TO
from ..states.run_state import Setup
from ..tools.values import inert

KINDS = ("phases", "exits", "tools")

Part = tuple[str, str]
"""Its kind and its name."""
Reached = dict[tuple[str, tuple[Part, ...]], set[Part]]
"""By an agent's name and parts, so that an agent which each test builds anew counts as one."""


class Coverage:
    def __init__(self) -> None:
        self.reached: Reached = {}
        self._known: dict[int, tuple[Setup, set[Part]]] = {}
        """By the identity of a set-up, which is kept so that no other can take its place."""

    def observe(self, config: Config, moment: Moment | None) -> None:
        if moment is None and config.setup.phase_table is None:
            return  # Without phases, an agent counts once it has run.
        if id(config.setup) not in self._known:
            agent = config.name or "", tuple(dict.fromkeys(_parts_of(config)))
            self._known[id(config.setup)] = config.setup, self.reached.setdefault(agent, set())
        if moment:
            self._known[id(config.setup)][1].update(_parts_in(moment))

    def add(self, other: Reached) -> None:
        for agent, parts in other.items():
            self.reached.setdefault(agent, set()).update(parts)

    def report(self) -> Iterator[str]:
        for (name, parts), reached in sorted(self.reached.items()):
            by_kind = {kind: [part for part in parts if part[0] == kind] for kind in KINDS}
            counts = [f"{len(reached & set(found))} of {len(found)} {kind}" for kind, found in by_kind.items() if found]
            if counts:
                yield f"{name or f'An agent with {parts[0][1]}'}: reached {', '.join(counts)}"
            for kind, found in by_kind.items():
                if missed := [part[1] for part in found if part not in reached]:
                    yield inert(f"  {kind} never reached: {', '.join(missed)}")


def _exit(phase: str, to: str, after: str | None) -> Part:
    return "exits", f"{phase} -> {to}" + (f" after {after}" if after else "")


def _parts_of(config: Config) -> Iterator[Part]:
    table = config.setup.phase_table
    for name, phase in table.phases.items() if table else ():
        yield "phases", name
        yield from (_exit(name, exit.to, exit.after) for exit in phase.exits)
    yield from (("tools", name) for name in config.tools if not (table and name == MOVE_TO))


def _parts_in(moment: Moment) -> Iterator[Part]:
    event = moment.event
    if moment.phase:
        yield "phases", moment.phase
    if isinstance(event, ev.Moved):
        yield "phases", event.to
        yield _exit(event.phase, event.to, event.after)
    elif moment.call and isinstance(event, ev.CallDispatched):
        yield "tools", moment.call.name
