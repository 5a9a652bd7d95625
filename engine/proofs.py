"""`path_to`: what an agent's phases allow, whatever the model does."""

from typing import Any, NamedTuple

from ..states.errors import InvalidInput
from ..states.phase_table import MOVE_TO, PhaseTable, search
from ..tools.definition import Tool
from .config import Config, SubAgent
from .phases import Phase


class _Named(NamedTuple):
    """A phase, or a tool under each of its names."""

    phase: str | None = None
    tools: frozenset[str] = frozenset()


def path_to(config: Config, target: Any, without: Any) -> list[str] | None:
    table = config.setup.phase_table
    if table is None:
        raise InvalidInput("path_to needs an agent with phases. Without them, each tool can be called at any time.")
    goal = _named(config, table, target)
    avoided = _Named() if without is None else _named(config, table, without)._replace(tools=_own(config, without))
    if avoided.phase == table.start:
        return None

    def next_after(phase: str) -> list[str]:
        exits = table.phases[phase].exits
        return [exit.to for exit in exits if exit.to != avoided.phase and (exit.after or MOVE_TO) not in avoided.tools]

    before = search([table.start], next_after)
    ways = goal.tools | _delegating(config, goal.tools)
    last = next((name for name in before if name == goal.phase or not ways.isdisjoint(table.tools_in(name))), None)
    path = []
    while last is not None:
        path.append(last)
        last = before[last]
    return path[::-1] or None


def _own(config: Config, given: Any) -> frozenset[str]:
    """The agent's own names for a tool. Another tool of the same name is not that tool."""
    names = config.toolbox.names_of(given)
    return frozenset(
        name for name in names if not isinstance(given, Tool) or config.tools[name].function == given.function
    )


def _delegating(config: Config, tools: frozenset[str]) -> set[str]:
    """The sub-agents that have one of these tools, at any depth and in any phase of their own."""
    children = {name: tool.config for name, tool in config.tools.items() if isinstance(tool, SubAgent)}
    return {
        name
        for name, child in children.items()
        if any(not tools.isdisjoint(member.offered(member.setup)) for member in child.family())
    }


def _named(config: Config, table: PhaseTable, given: Any) -> _Named:
    """A name that is wrong, or that could be read two ways, must not give a proof."""
    name = given.name if isinstance(given, Phase) else given
    is_phase = isinstance(name, str) and name in table.phases
    ways = [given, given.function] if isinstance(given, Tool) else [given]
    tools = frozenset(found for member in config.family() for way in ways for found in member.toolbox.names_of(way))
    if is_phase and tools:
        raise InvalidInput(f"{name!r} is both a phase and a tool. Pass the tool itself, or Phase({name!r}).")
    if not is_phase and not tools:
        label = getattr(given, "__name__", name)
        raise InvalidInput(f"{label!r} is neither a phase nor a tool of this agent. Name one, or pass the tool itself.")
    return _Named(name if is_phase else None, tools)
