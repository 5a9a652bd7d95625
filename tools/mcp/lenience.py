"""Keeps one malformed item from spoiling an answer, all of which the MCP library would refuse."""

from collections.abc import Mapping

from mcp.client import MCPMessage, SendNext
from mcp.client.session import ClientSession
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from ..schemas import Json


class Lenience:
    """Middleware for `mcp.Client`."""

    def __init__(self) -> None:
        self.malformed: dict[str, str] = {}
        """The tools that were taken out of a list, and why."""

    async def __call__(self, message: MCPMessage[ClientSession], send: SendNext) -> Json:
        result = await send(message)
        version = message.context.protocol_version or ""
        if message.method == "tools/list" and isinstance(result.get("tools"), list):
            return result | {"tools": self._well_formed_tools(result, version)}
        if message.method == "tools/call" and isinstance(result.get("content"), list):
            return result | {"content": [_readable(item, result, version) for item in result["content"]]}
        if message.method == "tools/call" and "structuredContent" in result:
            return result | {"content": []}
        return result

    def _well_formed_tools(self, page: Json, version: str) -> list[object]:
        kept: list[object] = []
        for listed in page["tools"]:
            tool = _essentials(listed) if isinstance(listed, dict) else {}
            if problem := _problem("tools/list", version, page | {"tools": [tool]}):
                self.malformed[str(tool.get("name"))] = f"its definition does not follow MCP ({problem})"
            else:
                kept.append(tool)
        return kept


def _essentials(tool: Json) -> Json:
    """A fault in a field that is never used, such as an icon or the output schema, is no reason to lose a tool."""
    kept = {key: tool[key] for key in ("name", "description", "execution") if tool.get(key) is not None}
    schema = tool.get("inputSchema") or {}
    if isinstance(schema, dict) and "type" not in schema:
        schema = {"type": "object"} | schema
    return kept | {"inputSchema": schema}


def _readable(item: object, result: Json, version: str) -> object:
    if not _problem("tools/call", version, result | {"content": [item], "structuredContent": {}}):
        return item
    kind = item.get("type") if isinstance(item, dict) else None
    return {"type": "text", "text": f"[content of type {kind!r} left out: it does not follow MCP {version}]"}


def _problem(method: str, version: str, result: Mapping[str, object]) -> str | None:
    try:
        validate_server_result(method, version, result)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}"
    return None
