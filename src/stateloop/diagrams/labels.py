"""The words for tools and exits in a picture. A long list is wrapped, never cut."""

import math
import textwrap
from collections.abc import Iterable

from ..engine.config import Config, SubAgent
from ..states.history import Json
from ..states.phase_table import MOVE_TO, SavedExit
from ..tools.checks import Check
from ..tools.values import inert

LINE_CHARS = 32
# A box of many words grows both ways, with this many characters in a line for each line that it has.
CHARS_PER_LINE = 3


def listed(heading: str, words: list[str]) -> list[str]:
    text = inert(f"{heading}: {', '.join(words)}")
    width = max(LINE_CHARS, math.isqrt(len(text) * CHARS_PER_LINE))
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) if words else []


def name_of(definition: Json) -> str:
    """A set of tools that the API runs has no name of its own."""
    return str(definition.get("name") or definition.get("mcp_server_name") or definition.get("type"))


def for_tools(names: Iterable[str], config: Config | None) -> list[str]:
    """Only the agent knows which tools need approval. A run does not save that."""
    free: list[str] = []
    gated: list[str] = []
    maybe_gated: list[str] = []
    for name in names:
        if config is None or name not in config.tools:
            free.append(name)
            continue
        tool = config.tools[name]
        group = maybe_gated if tool.predicate else gated if tool.approval else free
        group.append(f"{name} (agent)" if isinstance(tool, SubAgent) else name)
    return [*listed("tools", free), *listed("needs approval", gated), *listed("may need approval", maybe_gated)]


def own_tools(offers: Iterable[str]) -> list[str]:
    """The edges stand for `move_to`."""
    return [name for name in offers if name != MOVE_TO]


def for_exit(exit: SavedExit, guard: Check | None) -> list[str]:
    lines = [f"after {exit.after}" if exit.after else "model's choice"]
    if exit.guarded:
        name = getattr(guard.function, "__name__", "") if guard else ""
        lines.append(f"if {name}" if name.isidentifier() else "if its guard holds")
    if exit.approval:
        lines.append("needs approval")
    return lines
