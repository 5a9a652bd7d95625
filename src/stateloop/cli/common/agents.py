"""Finding the agent: the user's own, or the built-in one."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ...display.commands import BUILT_IN, Commands
from ...engine.agent import DEFAULT_MODEL, Agent
from ...states.errors import AgentMismatch, InvalidInput, StateloopError
from ...tools import Tool, calculator, file_tools, mcp_tools
from ...tools.values import describe_error


def choose_agent(
    app: str | None,
    store: str | None,
    model: str | None = None,
    folder: Path | None = None,
    mcp: Path | None = None,
) -> Agent[Any]:
    """The agent that `--app` names, or else the built-in one."""
    if app is None:
        return Agent(model or DEFAULT_MODEL, tools=_built_in_tools(folder, mcp), name=BUILT_IN, store=store)
    if model or folder or mcp:
        raise InvalidInput("--model, --dir and --mcp set up the built-in agent. With --app, set them in its code.")
    return _load(app).using(store=store)


def commands_for(agent: Agent[Any], app: str | None, folder: Path | None = None, mcp: Path | None = None) -> Commands:
    """Command lines that name the agent the way this one did."""
    given = {"--app": app, "--dir": folder, "--mcp": mcp}
    words = [word for flag, value in given.items() if value for word in (flag, str(value))]
    return Commands(agent.runs.store, words)


def check_built_in_fits(agent: Agent[Any], run_id: str) -> None:
    """The built-in agent is rebuilt from flags. A journal never grants access to a folder or a server."""
    if agent.name != BUILT_IN:
        return
    run = agent.runs.get(run_id)
    if run.agent != BUILT_IN:
        raise AgentMismatch(f"Run {run_id!r} was started by your own agent. Name it with --app file.py:agent.")
    if missing := [tool["name"] for tool in run.setup.tools if tool["name"] not in agent.config.tools]:
        raise AgentMismatch(f"Run {run_id!r} uses {', '.join(missing)}. Give the same --dir and --mcp again.")


def _built_in_tools(folder: Path | None, mcp: Path | None) -> list[Tool[..., Any]]:
    own = [calculator, *(file_tools(folder) if folder else ())]
    served = mcp_tools(mcp) if mcp else []
    if shared := sorted({tool.name for tool in own} & {tool.name for tool in served}):
        raise InvalidInput(
            f'The built-in agent already has {", ".join(shared)}. Give the server in {mcp} a `prefix`, such as "mcp_".'
        )
    return [*own, *served]


def split_app(app: str) -> tuple[str, str]:
    """The module or file that `--app` names, and the variable in it."""
    source, _, name = app.rpartition(":")
    return (source, name) if source and name.isidentifier() else (app, "agent")


def _load(app: str) -> Agent[Any]:
    source, name = split_app(app)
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
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
