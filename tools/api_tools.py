"""The tools that the API defines: which of them need a function of ours, and its rules for deferred ones."""

import re

from ..states.errors import InvalidTool
from .schemas import Json

# Each family is listed without the date that ends its type. One that is not listed is taken for a server tool.
CLIENT_TOOLS = {
    "bash": "bash",
    "computer": "computer",
    "memory": "memory",
    "text_editor": "str_replace_based_edit_tool",
    "wait": "wait",
}
EARLIER_NAMES = {
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
}
CLIENT_TOOLSETS = ("browser_toolset", "computer_toolset")
SERVER_TOOLS = (
    "advisor",
    "code_execution",
    "mcp_toolset",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "web_fetch",
    "web_search",
)
TOOL_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
NO_TOOLSETS = "stateloop cannot answer a client toolset's calls; use a single tool, such as computer_20251124"


def family(definition: Json) -> str:
    """Its type without the version, such as `bash`."""
    return re.sub(r"_\d{8}$", "", str(definition.get("type") or "custom"))


def is_custom(definition: Json) -> bool:
    """Whether the schema is the user's, and not the API's."""
    return family(definition) == "custom"


def check_with_function(definition: Json) -> None:
    """Raise `ValueError` if the model's calls would never reach a function with this definition."""
    kind = family(definition)
    if kind in CLIENT_TOOLSETS:
        raise ValueError(NO_TOOLSETS)
    if kind in SERVER_TOOLS:
        raise ValueError("the API runs it, so it takes no function and no approval; pass the dict alone")
    if kind in CLIENT_TOOLS:
        name = EARLIER_NAMES.get(definition["type"], CLIENT_TOOLS[kind])
        if definition.get("name") != name:
            raise ValueError(f"the API takes {definition['type']} only under the name {name!r}")


def check_without_function(definition: Json) -> None:
    """Raise `InvalidTool` unless the API runs this tool itself."""
    kind = family(definition)
    label = definition.get("name") or definition.get("type")
    if kind == "custom":
        raise InvalidTool(
            f"Tool {label!r} has no function. Use Tool(definition, function); a bare dict is for a server tool."
        )
    if kind in CLIENT_TOOLS:
        raise InvalidTool(
            f"Tool {label!r} has no function, and the API does not run it. "
            f"Use Tool({definition!r}, function), whose function takes the model's arguments by keyword."
        )
    try:
        if kind in CLIENT_TOOLSETS:
            raise ValueError(NO_TOOLSETS)
        check_deferral(definition)
    except ValueError as error:
        raise InvalidTool(f"Tool {label!r} cannot be used: {error}.") from None


def check_deferral(definition: Json) -> None:
    """Raise `ValueError` if the API would refuse this tool's `defer_loading`."""
    deferred = definition.get("defer_loading")
    if not isinstance(deferred, bool | None):
        raise ValueError("defer_loading must be True or False")
    if deferred and definition.get("cache_control"):
        raise ValueError("a deferred tool cannot have cache_control; put the mark on one that is not deferred")


def check_together(definitions: list[Json]) -> None:
    """Raise `InvalidTool` if the API would refuse these as one list."""
    if definitions and all(definition.get("defer_loading") for definition in definitions):
        raise InvalidTool(
            "Every tool has defer_loading, so the model could find none of them. "
            f"Add a tool search that is not deferred, such as {TOOL_SEARCH}."
        )
