"""The one reader of whatever names MCP servers: a URL, a command, an entry, or a whole config file."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ...states.errors import InvalidTool
from .entries import Program, Server, read_entry, read_text, split_command
from .secrets import Secrets
from .variables import Variables

EDITOR_FOLDERS = (".vscode", ".cursor")
# `mcp` is the section of VS Code's settings.json, and `projects` that of ~/.claude.json.
SECTIONS = ("mcpServers", "servers", "mcp", "projects")


def read_servers(source: object) -> list[Server]:
    """The servers that `source` names, with their variables filled in. Nothing is started."""
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        source = {"url": source}
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _names_a_file(source)):
        return _read_file(Path(source).expanduser())
    if isinstance(source, str):
        source = split_command(source)
    if isinstance(source, list | tuple) and source:
        command, *args = map(str, source)
        secrets = Secrets()
        secrets.add_arguments(args)
        return [Server(Program(command, args), secrets)]
    if not isinstance(source, Mapping):
        return [Server(source)]
    if source.keys() & SECTIONS:
        return _read_config(source, "The config", Path.cwd())
    variables = Variables(Path.cwd())
    try:
        return [read_entry(source, variables)]
    except InvalidTool as error:
        raise InvalidTool(f"The MCP server cannot be used. {variables.secrets.hide_all(str(error))}") from None


def _names_a_file(text: str) -> bool:
    """As against a command line whose last argument is one."""
    return text.endswith((".json", ".jsonc")) and (" " not in text or os.path.isfile(os.path.expanduser(text)))


def _read_file(path: Path) -> list[Server]:
    import jsonc  # type: ignore[import-untyped]

    try:
        config = jsonc.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InvalidTool(f"{path} is not valid JSON: {error.msg}, near line {error.lineno}.") from None
    return _read_config(_mapping(config), str(path), _workspace_of(path.absolute()))


def _workspace_of(file: Path) -> Path:
    """The project that a file belongs to. A user's own file serves whichever folder they work in."""
    if file.parent.name in EDITOR_FOLDERS and file.parent.parent != Path.home():
        return file.parent.parent
    return file.parent if file.name == ".mcp.json" else Path.cwd()


def _read_config(config: Mapping[str, object], label: str, workspace: Path) -> list[Server]:
    entries = _entries(config, workspace)
    if entries is None:
        raise InvalidTool(f'{label} should look like {{"mcpServers": {{"name": {{"command": ...}}}}}}.')
    defaults = _input_defaults(config) | _input_defaults(_mapping(config.get("mcp")))
    servers = []
    for name, entry in entries.items():
        if entry.get("disabled"):
            continue
        variables = Variables(workspace, defaults)
        prefix = re.sub(r"[^a-zA-Z0-9_-]", "_", name) + "_" if len(entries) > 1 else ""
        try:
            servers.append(read_entry(entry, variables, name, prefix))
        except InvalidTool as error:
            raise InvalidTool(f"{label}, server {name!r}: {variables.secrets.hide_all(str(error))}") from None
    return servers


def _entries(config: Mapping[str, object], workspace: Path) -> dict[str, Mapping[str, object]] | None:
    """`None` if this is no config. Of two entries with one name, the project's wins."""
    projects = {Path(folder): project for folder, project in _mapping(config.get("projects")).items()}
    in_vs_code = {"cwd": str(workspace)}
    sections: list[tuple[object, Mapping[str, object]]] = [
        (_mapping(config.get("mcp")).get("servers"), in_vs_code),
        (config.get("servers"), in_vs_code),
        (config.get("mcpServers"), {}),
        (_mapping(projects.get(workspace)).get("mcpServers"), {}),
    ]
    present = [(section, defaults) for section, defaults in sections if isinstance(section, Mapping)]
    if not present:
        return None
    return {name: {**defaults, **_mapping(entry)} for section, defaults in present for name, entry in section.items()}


def _input_defaults(section: Mapping[str, object]) -> dict[str, str]:
    inputs = section.get("inputs")
    declared = map(_mapping, inputs if isinstance(inputs, list) else ())
    return {str(item.get("id")): str(item["default"]) for item in declared if "default" in item}


def _mapping(value: object) -> Mapping[str, object]:
    return value if isinstance(value, Mapping) else {}
