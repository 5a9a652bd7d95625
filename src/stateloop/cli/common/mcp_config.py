"""The `mcpServers` file that `--mcp` names."""

import os
import re
from pathlib import Path
from typing import Any

from ...engine.inputs import checked_json
from ...states.errors import InvalidInput, InvalidTool
from ...tools import Tool, mcp_tools

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def load_mcp_tools(path: Path) -> list[Tool[..., Any]]:
    try:
        data = checked_json(str(path), path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{path} cannot be read as UTF-8 text: {error}.") from None
    servers = data.get("mcpServers") if isinstance(data, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(entry, dict) for entry in servers.values()):
        raise InvalidInput(f'{path} should look like {{"mcpServers": {{"name": {{"command": ...}}}}}}.')
    tools: list[Tool[..., Any]] = []
    for name, entry in servers.items():
        if entry.get("disabled"):
            continue
        prefix = re.sub(r"[^a-zA-Z0-9_-]", "_", name) + "_" if len(servers) > 1 else ""
        choices = {key: entry[key] for key in ("approval", "idempotent") if key in entry}
        try:
            if entry.get("type") == "sse" or not entry.keys() & {"command", "url"}:
                raise InvalidTool("It needs a `command`, or the `url` of a streamable HTTP server.")
            tools += mcp_tools(_expanded(entry), prefix=prefix, **choices)
        except InvalidTool as error:
            raise InvalidTool(f"{path}, server {name!r}: {error}") from None
    return tools


def _expanded(value: Any) -> Any:
    """`${NAME}` and `${NAME:-default}`, as other readers of these files take them."""

    def look_up(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1], found[2])) is None:
            raise InvalidTool(f"It uses ${{{found[1]}}}, which is not set.")
        return text

    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return VARIABLE.sub(look_up, value) if isinstance(value, str) else value
