"""The arguments and options that verbs share, and how their values are read."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ...states.errors import InvalidInput

if TYPE_CHECKING:
    from ...engine.runs.api import Runs
    from ...states.limits import Limits

Prompt = Annotated[str, Argument(help="The task, or - to read it from standard input.")]
RunId = Annotated[str, Argument(metavar="RUN_ID")]
CallId = Annotated[str | None, Argument(metavar="[CALL_ID]", help="As `show` lists it, if more than one waits.")]
NewId = Annotated[str | None, Option("--id", "--run-id", help="The run's id; by default a random one.")]
Store = Annotated[
    str | None,
    Option("--store", help="A path or Postgres URL. Default: $STATELOOP_STORE, or .stateloop/runs.db."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
APP = Option("--app", envvar="STATELOOP_APP", help="The agent, as module:name or file.py:name.")
App = Annotated[str, APP]
MaybeApp = Annotated[str | None, APP]
Model = Annotated[str | None, Option("--model", help="The model, when there is no --app.")]
Folder = Annotated[Path | None, Option("--dir", help="Let the built-in agent read this folder.")]
Mcp = Annotated[Path | None, Option("--mcp", help="Give the built-in agent the servers in an MCP config file.")]
AgentName = Annotated[str | None, Option(help="Only the agent with this name.")]
By = Annotated[str | None, Option(help="Who decided. Default: the login name.")]
MessageId = Annotated[str | None, Option(help="A message with a known id is not delivered again.")]
Data = Annotated[str | None, Option(metavar="JSON", help="The run's data to begin with.")]
Tags = Annotated[list[str] | None, Option("--tag", metavar="NAME=VALUE", help="A tag. Give it once for each.")]
MaxSteps = Annotated[int | None, Option(help="Model calls since the last user message.")]
MaxTokens = Annotated[int | None, Option(help="Output tokens in one reply.")]
MaxTotalTokens = Annotated[int | None, Option(help="Tokens in the whole run.")]
MaxCost = Annotated[float | None, Option(help="US dollars for the whole run.")]
MaxSeconds = Annotated[float | None, Option(help="Working time for the whole run.")]
MaxRepeats = Annotated[int | None, Option(help="Steps in which a tool fails the same way.")]

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_prompt(prompt: str) -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n") if prompt == "-" else prompt
    except UnicodeDecodeError:
        raise InvalidInput("Standard input is not UTF-8 text. Save it as UTF-8.") from None


def read_data(text: str | None) -> Any:
    from ...engine.inputs import checked_json

    return None if text is None else checked_json("--data", text)


def read_tags(given: list[str] | None) -> dict[str, str] | None:
    tags = {name: value for name, sign, value in (tag.partition("=") for tag in given or ()) if sign}
    if len(tags) != len(given or ()):
        raise InvalidInput("Write each tag as NAME=VALUE, such as --tag user=42, and give a name only once.")
    return tags or None


def runs_in(store: str | None) -> "Runs":
    from ...engine.runs.api import Runs

    return Runs(store)


def limits_from(arguments: dict[str, Any]) -> "Limits":
    """The limits among a verb's arguments."""
    from ...states.limits import Limits

    return Limits(**{k: value for k, value in arguments.items() if k.startswith("max_") and value is not None})


def parse_age(text: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    if not found:
        raise InvalidInput(f"{text!r} is not an age. Write one like 90m, 12h, 7d or 2w.")
    return timedelta(**{UNITS[found[2]]: float(found[1])})


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InvalidInput(f"This needs the `{extra}` extra: pip install '.[{extra}]' in a clone.") from None
