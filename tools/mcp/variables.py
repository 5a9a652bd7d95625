"""The `${...}` of Claude Code, Cursor and VS Code, in an entry's values."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...states.errors import InvalidTool
from .credentials import SECRET_NAME
from .secrets import Secrets

VARIABLE = re.compile(
    r"\$\{(?:"
    r"(?P<is_env>env:)?(?P<name>\w+|/)(?::-(?P<default>[^{}]*))?"
    r"|input:(?P<input>[^{}]+)"
    r"|(?P<editors>(?:command|config|workspaceFolder):[^{}]+)"
    r")\}"
)


@dataclass(slots=True)
class Variables:
    """What one entry's variables stand for. Whatever is taken from the environment is noted in `secrets`."""

    workspace: Path
    input_defaults: Mapping[str, str] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)
    """The entry's `envFile` and `env`, for names that the environment lacks."""
    secrets: Secrets = field(default_factory=Secrets)

    def expand(self, text: str, key: str = "") -> str:
        """`key` names the header or variable that the text is for, which may show that it is a secret."""
        expanded = VARIABLE.sub(lambda found: self._value(found, key), text)
        self.secrets.add_if_secret(key, expanded)
        return expanded

    def _value(self, found: re.Match[str], key: str) -> str:
        if found["editors"]:
            raise InvalidTool(f"It uses {found[0]}, which only the editor can fill in. Use ${{env:NAME}} instead.")
        if found["input"]:
            return self._input(found["input"])
        name = found["name"]
        predefined = None if found["is_env"] else self._predefined(name)
        if predefined is not None:
            return predefined
        value = os.environ.get(name, self.own.get(name))
        if value is None:
            if found["default"] is None:
                raise InvalidTool(f"It uses {found[0]}, which is not set. Set it, or write ${{{name}:-a default}}.")
            return found["default"]
        self.secrets.add_from_environment(name, value)
        self.secrets.add_if_secret(name, value)
        if SECRET_NAME.search(key):
            self.secrets.add(name, value)
        return value

    def _predefined(self, name: str) -> str | None:
        match name:
            case "workspaceFolder" | "workspaceRoot":
                return str(self.workspace)
            case "CLAUDE_PROJECT_DIR":
                return os.environ.get(name, str(self.workspace))
            case "workspaceFolderBasename":
                return self.workspace.name
            case "userHome":
                return str(Path.home())
            case "cwd":
                return os.getcwd()
            case "pathSeparator" | "/":
                return os.sep
        return None

    def _input(self, input_id: str) -> str:
        """VS Code would ask a person. A worker has nobody to ask."""
        name = "MCP_INPUT_" + re.sub(r"\W", "_", input_id).upper()
        if name in os.environ:
            self.secrets.add_from_environment(name, os.environ[name])
            self.secrets.add(name, os.environ[name])
            return os.environ[name]
        if input_id in self.input_defaults:
            return self.input_defaults[input_id]
        raise InvalidTool(f"It uses ${{input:{input_id}}}, which VS Code would ask for. Set {name} to the answer.")
