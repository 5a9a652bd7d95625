"""Finding the agent: the user's own, or the built-in one."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ..display.commands import BUILT_IN
from ..engine.agent import DEFAULT_MODEL, Agent
from ..engine.inputs import checked_json
from ..states.errors import InvalidInput, InvalidTool, StateloopError
from ..tools import calculator, file_tools, mcp_tools
from ..tools.values import describe_error

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def choose_agent(
    app: str | None,
    store: str | None,
    model: str | None = None,
    folder: Path | None = None,
    mcp: Path | None = None,
) -> Agent[Any]:
    if app is None:
        tools = [calculator, *(file_tools(folder) if folder else ()), *(_mcp_file(mcp) if mcp else ())]
        return Agent(model or DEFAULT_MODEL, tools=tools, name=BUILT_IN, store=store)
    if model or folder or mcp:
        raise InvalidInput("--model, --dir and --mcp set up the built-in agent. With --app, set them in its code.")
    return _load(app).using(store=store)


def _load(app: str) -> Agent[Any]:
    source, _, name = app.rpartition(":")
    if not source or not name.isidentifier():
        source, name = app, "agent"
    try:
        module = _import(source)
    except StateloopError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InvalidInput(f"--app {app} cannot be imported: {describe_error(error)}{where}.") from None
    agent = getattr(module, name, None)
    if not isinstance(agent, Agent):
        found = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        way_on = f"Try --app {source}:{found[0]}" if found else "Define one at the top level of the module"
        raise InvalidInput(f"{source} has no Agent named {name!r}. {way_on}.")
    return agent


def _import(source: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).resolve()
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_app"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InvalidInput(f"--app names {source}, and there is no such file.")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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


def _mcp_file(path: Path) -> list[Any]:
    try:
        data = checked_json(str(path), path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{path} cannot be read as UTF-8 text: {error}.") from None
    servers = data.get("mcpServers") if isinstance(data, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(entry, dict) for entry in servers.values()):
        raise InvalidInput(f'{path} should look like {{"mcpServers": {{"name": {{"command": ...}}}}}}.')
    tools: list[Any] = []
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
