"""The Messages API's rules for the blocks in a request, and for the tools that they refer to.

Written from the API's side, with no code from the engine, so that it can judge the engine.
"""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# The required fields, then the optional ones. Any block may also have `cache_control`.
FIELDS: dict[str, tuple[set[str], set[str]]] = {
    "text": ({"text"}, {"citations"}),
    "image": ({"source"}, {"transformations"}),
    "document": ({"source"}, {"title", "context", "citations"}),
    "search_result": ({"source", "title", "content"}, {"citations"}),
    "container_upload": ({"file_id"}, set()),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "status", "toolset_name"}),
    "tool_reference": ({"tool_name"}, set()),
    "browser_state": ({"tabs"}, {"state_changes"}),
}
# What may stand directly inside each of these.
HOLDS = {
    "system": {"text"},
    "user": {"text", "image", "document", "search_result", "container_upload", "tool_result"},
    "tool_result": {"text", "image", "document", "search_result", "tool_reference", "browser_state"},
    "search_result": {"text"},
    "document": {"text", "image"},
}
SOURCES = {
    "image": {"base64", "url", "file"},
    "document": {"base64", "url", "file", "text", "content"},
}


def check_blocks(body: Json) -> None:
    """Raise `ValueError` with the first rule about blocks or deferred tools that a request body breaks."""
    tools = body.get("tools") or []
    _check_deferred(tools)
    found = list(_walk("system", "system", body.get("system")))
    calls: dict[str, Json] = {}
    for index, message in enumerate(body["messages"]):
        if message["role"] == "user":
            found += _walk(f"messages.{index}", "user", message["content"])
        elif isinstance(message["content"], list):
            calls |= {block["id"]: block for block in message["content"] if block["type"] == "tool_use"}
    names = {tool.get("name") for tool in tools}
    has_toolset = None in names  # Its tools are not named in the request.
    for where, block in found:
        if block["type"] == "tool_result":
            _check_result(where, block, calls.get(block["tool_use_id"], {}))
        elif block["type"] == "tool_reference" and block["tool_name"] not in names and not has_toolset:
            raise ValueError(f"{where}: tool reference {block['tool_name']!r} not found in available tools")
    for kind in ("document", "search_result"):
        settings = [block.get("citations") or {} for _, block in found if block["type"] == kind]
        if len({bool(setting.get("enabled")) for setting in settings}) > 1:
            raise ValueError(f"citations must be either enabled or disabled on all {kind} blocks")


def _check_deferred(tools: list[Json]) -> None:
    if tools and all(tool.get("defer_loading") for tool in tools):
        raise ValueError("tools: at least one tool must have defer_loading=false")
    for tool in tools:
        if tool.get("defer_loading") and tool.get("cache_control"):
            raise ValueError(f"tools: {tool.get('name')} cannot have both defer_loading=true and cache_control")


def _walk(where: str, holder: str, content: object) -> Iterator[tuple[str, Json]]:
    """Each block and those inside it, once its place and its fields are checked."""
    for index, block in enumerate(content if isinstance(content, list) else ()):
        here = f"{where}.{index}"
        kind = block.get("type") if isinstance(block, dict) else None
        if kind not in HOLDS[holder]:
            raise ValueError(f"{here}: a block of type {kind} is not allowed in {holder} content")
        _check_fields(here, block)
        yield here, block
        if kind in HOLDS:
            inner = block["source"] if kind == "document" else block
            yield from _walk(f"{here}.content", kind, inner.get("content"))


def _check_fields(where: str, block: Json) -> None:
    kind = block["type"]
    required, optional = FIELDS[kind]
    if missing := required - block.keys():
        raise ValueError(f"{where}.{min(missing)}: field required")
    if extra := block.keys() - required - optional - {"type", "cache_control"}:
        raise ValueError(f"{where}.{min(extra)}: extra inputs are not permitted")
    if kind in SOURCES and block["source"].get("type") not in SOURCES[kind]:
        raise ValueError(f"{where}.source: its type must be one of {sorted(SOURCES[kind])}")
    if kind == "search_result" and not block["content"]:
        raise ValueError(f"{where}.content: a search_result needs at least one text block")


def _check_result(where: str, result: Json, call: Json) -> None:
    content = result.get("content")
    kinds = {block["type"] for block in content} if isinstance(content, list) else {"text"}
    for kind in ("search_result", "tool_reference"):
        if kind in kinds and len(kinds) > 1:
            raise ValueError(f"{where}: if any blocks in a tool result are of type {kind}, all must be of that type")
    if "browser_state" in kinds and not call.get("toolset_name"):
        raise ValueError(f"{where}: browser_state may only answer a call to the browser toolset")
    if (call.get("caller") or {}).get("type", "direct") != "direct" and kinds - {"text"}:
        raise ValueError(f"{where}: the result of a call made from code execution may hold only text")
