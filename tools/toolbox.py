"""An agent's tools: the definitions that are sent, and the functions that answer to them."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..states.errors import InvalidTool
from . import api_tools
from .definition import Tool, tool
from .schemas import Json
from .values import plain


class Toolbox:
    def __init__(self, items: Iterable[Any]) -> None:
        self.definitions: list[Json] = []
        self.tools: dict[str, Tool[..., Any]] = {}
        self._names: set[str] = set()
        self._given: dict[int, tuple[Any, str]] = {}
        """What each tool was made from, and its name, by the identity of that."""
        for item in _flat(items):
            if isinstance(item, dict):
                api_tools.check_without_function(item)
                self._define(plain(item))
            else:
                self._add(item, item if isinstance(item, Tool) else tool(item))

    def share(self, items: Iterable[Any]) -> list[str]:
        """Add the tools of a phase, which others may have too. Returns their names."""
        names = []
        for item in _flat(items):
            if isinstance(item, dict):
                api_tools.check_without_function(item)
                raise InvalidTool("the API runs a server tool, so no phase can hold it back; give it to the agent")
            if isinstance(item, str):
                raise InvalidTool(f"give the tool {item!r} itself, not its name")
            if id(item) not in self._given:
                made = item if isinstance(item, Tool) else tool(item)
                if made.name in self.tools and made.is_like(self.tools[made.name]):
                    self._given[id(item)] = item, made.name
                else:
                    self._add(item, made)
            names.append(self._given[id(item)][1])
        return names

    def names_of(self, given: Any) -> list[str]:
        """The names that a tool has here. It may be given by name, as a `Tool`, or as its function."""
        if isinstance(given, str | Tool):
            name = given.name if isinstance(given, Tool) else given
            return [str.__str__(name)] if name in self._names else []
        found = [name for name, made in self.tools.items() if made.function == given]
        return found or ([self._given[id(given)][1]] if id(given) in self._given else [])

    def _add(self, item: Any, made: Tool[..., Any]) -> None:
        self._define(made.definition)
        self.tools[made.name] = made
        self._given[id(item)] = item, made.name

    def _define(self, definition: Json) -> None:
        name = definition.get("name")
        if name in self._names:
            raise InvalidTool(f"Two tools are named {name!r}. Rename one with tool(..., name=...).")
        if name:
            self._names.add(name)
        self.definitions.append(definition)


def _flat(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _flat(item) if isinstance(item, list | tuple) else [item]
