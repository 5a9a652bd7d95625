"""`Phase` and `Exit`, as users write them, and how they become a table that can be saved and the guards that cannot."""

import inspect
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..states.errors import InvalidInput
from ..states.phase_table import MOVE_TO, PhaseTable, SavedExit, SavedPhase, search
from ..tools.checks import Check
from ..tools.definition import Tool, tool
from ..tools.toolbox import Toolbox
from ..tools.values import well_formed
from ..tools.waits import Timeout, seconds_in
from .inputs import checked_name

# The models that recorded traffic shows to take system messages and changes of tools in the middle of a conversation.
TAKES_SYSTEM_MESSAGES = re.compile(r"claude-(opus-4-8|fable-5)(-\d{8})?")

Guards = dict[tuple[str, SavedExit], list[Check]]
"""By the phase and the exit. Several exits may differ only in their guards."""


@dataclass(frozen=True)
class Exit:
    """A way from one phase to another. Of those that could be taken, the first is."""

    to: str
    _: KW_ONLY
    after: Any = None
    """The tool, or its name, whose success takes it. Without one, the model may take it by calling `move_to`."""
    when: Callable[..., Any] | None = None
    """A guard that must hold. It may name `result`, `data` and `ctx`."""
    approval: bool = False
    """Whether the run waits for a person to approve the move."""
    approval_timeout: Timeout = None
    """Seconds, or a `timedelta`, after which a move that nobody has approved is denied."""


@dataclass(frozen=True)
class Phase:
    """A state of the user's own process. A run starts in the first."""

    name: str
    instructions: str = ""
    """Said to the model when the run enters it."""
    _: KW_ONLY
    tools: Sequence[Any] = ()
    """What works here, beside the agent's own tools."""
    exits: Sequence[Exit | str] = ()
    """A bare name is an exit that the model may take by calling `move_to`."""
    final: bool = False
    """If any phase is final, a run can finish only in one that is."""
    model: str | None = None
    """Answers here, in place of the agent's."""
    max_steps: int | None = None
    """Model calls in one visit."""


@tool(idempotent=True, timeout=None)
def move_to(phase: str) -> str:
    """Move on to another phase. Only the ways on that the current phase lists are open.

    Args:
        phase: The name of the phase to enter.
    """
    return f"Moving to the phase {phase!r}."


def build(phases: Iterable[Phase], toolbox: Toolbox, model: str) -> tuple[PhaseTable | None, Guards]:
    """Adds the phases' tools to the agent's own in `toolbox`. Raises `InvalidInput` for a table that cannot work."""
    listed = list(phases) if _is_list(phases) else [None]
    if not all(isinstance(phase, Phase) for phase in listed):
        raise InvalidInput("`phases` is a list of Phase objects, such as [Phase('triage', 'Find out what is wrong.')].")
    shared = tuple(definition["name"] for definition in toolbox.definitions if "name" in definition)
    saved: dict[str, SavedPhase] = {}
    guards: Guards = defaultdict(list)
    for phase in filter(None, listed):
        name = checked_name("A phase's name", phase.name)
        try:
            if name in saved:
                raise ValueError("another phase has the same name")
            saved[name] = _saved(phase, toolbox, shared, guards)
        except (ValueError, TypeError) as error:
            kind = type(error) if isinstance(error, InvalidInput) else InvalidInput
            raise kind(f"Phase {name!r} cannot be used: {str(error).rstrip('.')}.") from None
    if not saved:
        return None, {}
    if toolbox.tools.get(MOVE_TO, move_to) is not move_to:
        raise InvalidInput(f"An agent with phases has its own {MOVE_TO} tool. Rename yours with tool(..., name=...).")
    table = PhaseTable(start=next(iter(saved)), phases=saved, offers=shared)
    _check_paths(table)
    return _hiding_tools(table, toolbox, model), dict(guards)


def _saved(phase: Phase, toolbox: Toolbox, shared: tuple[str, ...], guards: Guards) -> SavedPhase:
    if not isinstance(phase.instructions, str):
        raise ValueError("its instructions must be text")
    if phase.max_steps is not None and (type(phase.max_steps) is not int or phase.max_steps < 1):
        raise ValueError("its max_steps must be a whole number from 1, or None")
    listed = toolbox.share(_listed("tools", phase.tools))
    offers = [name for name in listed if name not in shared]
    if both := [name for name in listed if name in shared]:
        advice = "Take it out of the agent's `tools` to keep it to the phases that list it."
        warnings.warn(f"{both[0]} is also one of the agent's tools, so it works in every phase. {advice}", stacklevel=5)
    exits: list[SavedExit] = []
    for given in _listed("exits", phase.exits):
        exit = given if isinstance(given, Exit) else Exit(given)
        saved = _saved_exit(exit, toolbox, [*shared, *offers])
        if any(earlier.trigger == saved.trigger and not earlier.guarded for earlier in exits):
            raise ValueError(
                f"its exit to {saved.to!r} can never be taken, since an earlier one with no `when` always is"
            )
        exits.append(saved)
        if exit.when is not None:
            guards[phase.name, saved].append(_guard(exit))
    if any(exit.after is None for exit in exits):
        offers += [] if MOVE_TO in toolbox.tools and toolbox.tools[MOVE_TO] is not move_to else toolbox.share([move_to])
    return SavedPhase(
        well_formed(inspect.cleandoc(phase.instructions)),
        tuple(dict.fromkeys(offers)),
        tuple(exits),
        bool(phase.final),
        None if phase.model is None else checked_name("its model", phase.model),
        phase.max_steps,
    )


def _is_list(items: object) -> bool:
    """Order matters, so a set will not do."""
    return isinstance(items, Iterable) and not isinstance(items, str | dict | Set)


def _listed(what: str, items: Iterable[Any]) -> list[Any]:
    if not _is_list(items):
        raise ValueError(f"its `{what}` must be a list, even of one")
    return list(items)


def _saved_exit(exit: Exit, toolbox: Toolbox, offered: list[str]) -> SavedExit:
    to = checked_name("the phase that an exit leads to", exit.to)
    if not isinstance(exit.approval, bool):
        raise ValueError(f"`approval` of its exit to {to!r} is True or False; for a condition, add an exit with `when`")
    after = None
    if exit.after is not None:
        names = [name for name in toolbox.names_of(exit.after) if name in offered and name in toolbox.tools]
        if len(names) != 1:
            label = exit.after.name if isinstance(exit.after, Tool) else getattr(exit.after, "__name__", exit.after)
            which = f"is more than one of its tools; name one of {names}" if names else "is not a tool that runs in it"
            raise ValueError(f"its exit to {to!r} comes after {label!r}, which {which}")
        after = names[0]
    if exit.approval_timeout is not None and not exit.approval:
        raise ValueError(f"its exit to {to!r} has an approval_timeout, but needs no approval; add approval=True")
    timeout = seconds_in(f"the approval_timeout of its exit to {to!r}", exit.approval_timeout)
    return SavedExit(to, after, exit.when is not None, exit.approval, timeout)


def _guard(exit: Exit) -> Check:
    offered = ("data", "ctx") if exit.after is None else ("result", "data", "ctx")
    return Check(f"the guard of the exit to {exit.to!r}", exit.when, offered)


def _check_paths(table: PhaseTable) -> None:
    sources: dict[str, list[str]] = {name: [] for name in table.phases}
    for name in table.phases:
        for to in table.next_after(name):
            if to not in sources:
                raise InvalidInput(f"Phase {name!r} has an exit to {to!r}, and there is no such phase. Add it.")
            sources[to].append(name)
    reached = search([table.start], table.next_after)
    if lost := [name for name in table.phases if name not in reached]:
        raise InvalidInput(f"Phase {lost[0]!r} cannot be reached from the first, {table.start!r}. Add an exit to it.")
    finals = [name for name, phase in table.phases.items() if phase.final]
    can_finish = search(finals, sources.__getitem__)
    if finals and (stuck := [name for name in table.phases if name not in can_finish]):
        raise InvalidInput(f"From phase {stuck[-1]!r}, no final phase can be reached. Add an exit, or make it final.")


def _hiding_tools(table: PhaseTable, toolbox: Toolbox, model: str) -> PhaseTable:
    """Every model of a run reads the whole history, so all of them must take system messages."""
    if not all(TAKES_SYSTEM_MESSAGES.fullmatch(phase.model or model) for phase in table.phases.values()):
        return table
    at_first = set(table.tools_in(table.start))
    # The API does not defer a tool with a cache mark, and wants one tool that is not deferred.
    loaded = [definition for definition in toolbox.definitions if not definition.get("defer_loading")]
    hidden = [
        tool["name"] for tool in loaded if tool.get("name") not in {None, *at_first} and "cache_control" not in tool
    ]
    return table.model_copy(update={"hides_tools": True, "hidden": tuple(hidden[len(hidden) == len(loaded) :])})
