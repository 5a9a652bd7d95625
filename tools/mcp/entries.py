"""One server's entry, whichever program it was written for, as a way to reach that server."""

import io
import logging
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from ...states.errors import InvalidTool
from ..builtin.decoding import Text, decode
from .secrets import Secrets
from .variables import Variables

log = logging.getLogger("stateloop")

Scalar = str | int | float | bool | Path

HTTP_TYPES = ("http", "streamable-http", "streamable_http", "streamablehttp", "sse")
# They say nothing of how a server is reached or what it may do, or they only relax an editor's own prompts.
HARMLESS_KEYS = {"name", "description", "version", "gallery", "dev", "disabled", "autoApprove", "alwaysAllow"}


@dataclass(frozen=True, slots=True)
class Program:
    """A server that is started here, and spoken to through its standard streams."""

    command: str
    args: list[str] = field(repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server at a URL."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    is_sse: bool = False


class Choices(BaseModel):
    """What an entry says about its own tools. These keys are stateloop's."""

    only: list[str] | str | None = None
    approval: bool | list[str] | str = False
    idempotent: bool | list[str] | str = False
    defer_loading: bool | list[str] | str = False
    prefix: str | None = None


class Entry(Choices):
    """The keys of all the formats together."""

    model_config = ConfigDict(extra="allow")

    type: str = Field("", validation_alias=AliasChoices("type", "transport"))
    command: str | Path = ""
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = None
    env_file: str | Path | None = Field(None, alias="envFile")
    cwd: str | Path | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, Scalar] | None = None
    is_sandboxed: bool = Field(False, alias="sandboxEnabled")


@dataclass(frozen=True, slots=True)
class Server:
    """A server that is ready to connect to."""

    address: object
    """A `Program`, an `Endpoint`, or anything that `mcp.Client` takes."""
    secrets: Secrets = field(default_factory=Secrets)
    choices: Choices = field(default_factory=Choices)
    name: str = ""
    """Its key in a config file."""
    prefix: str = ""


def read_entry(raw: Mapping[str, object], variables: Variables, name: str = "", prefix: str = "") -> Server:
    """Check an entry and fill in its variables. `prefix` holds unless the entry has its own."""
    try:
        entry = Entry.model_validate(dict(raw))
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        # Not pydantic's own text, which quotes the value.
        raise InvalidTool(f"Its `{key}` has the wrong form. {error.errors()[0]['msg']}.") from None
    if ignored := sorted((entry.model_extra or {}).keys() - HARMLESS_KEYS):
        log.warning("These keys of the MCP server %s have no effect here: %s.", name or "entry", ", ".join(ignored))
    if entry.type.lower() not in ("", "stdio", "local", *HTTP_TYPES):
        raise InvalidTool(f"Its type {entry.type!r} is not supported. Use stdio, http or sse.")
    if not entry.command and not entry.url:
        raise InvalidTool("It needs a `command` or a `url`.")
    address = _endpoint(entry, variables) if entry.url else _program(entry, variables)
    return Server(address, variables.secrets, entry, name, prefix if entry.prefix is None else entry.prefix)


def _endpoint(entry: Entry, variables: Variables) -> Endpoint:
    url = variables.expand(entry.url).strip()
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidTool("Its URL must begin with http:// or https://. Sockets and pipes are not supported.")
    headers = {key: variables.expand(_as_text(value), key).strip() for key, value in (entry.headers or {}).items()}
    return Endpoint(url, headers, is_sse=entry.type.lower() == "sse")


def _program(entry: Entry, variables: Variables) -> Program:
    if entry.is_sandboxed:
        raise InvalidTool("It asks for VS Code's sandbox, and there is none here. Remove `sandboxEnabled` to run it.")
    if entry.env_file:
        variables.own |= _read_env_file(variables.workspace / _path(entry.env_file, variables), variables.secrets)
    given = {key: value for key, value in (entry.env or {}).items() if value is not None}
    variables.own |= {key: variables.expand(_as_text(value), key) for key, value in given.items()}
    command = os.path.expanduser(variables.expand(str(entry.command)))
    args = [variables.expand(_as_text(value)) for value in entry.args or ()]
    cwd = variables.workspace / _path(entry.cwd, variables) if entry.cwd else None
    is_one_path = shutil.which(command) or (cwd or Path()).joinpath(command).is_file()
    # Cursor takes a whole command line here, and Windows puts quotes round a path that is copied.
    if command.startswith('"') or (not args and not is_one_path):
        command, *args = [*split_command(command), *args]
    variables.secrets.add_arguments(args)
    return Program(command, args, variables.own, cwd)


def _as_text(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _path(value: str | Path, variables: Variables) -> str:
    return os.path.expanduser(variables.expand(str(value)))


def _read_env_file(path: Path, secrets: Secrets) -> dict[str, str]:
    from dotenv import dotenv_values

    # Not interpolated, so that a password with `${` in it arrives as it was written.
    read = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    values = {name: value for name, value in read.items() if value is not None}
    for name, value in values.items():
        secrets.add_from_environment(name, value)
        secrets.add_if_secret(name, value)
    return values


def read_text(path: Path) -> str:
    """A file's text, however it was saved."""
    try:
        content = decode(path.read_bytes())
    except OSError as error:
        raise InvalidTool(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(content, Text):
        raise InvalidTool(f"{path} is not a text file.")
    return content.text


def split_command(line: str, windows: bool = os.name == "nt") -> list[str]:
    """The words of a command line, without their quotes."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    words.commenters = ""
    if windows:  # There, a backslash and an apostrophe are parts of a path.
        words.escape = ""
        words.quotes = '"'
    try:
        return list(words) or [""]
    except ValueError:
        raise InvalidTool("The command has a quote that is not closed.") from None
