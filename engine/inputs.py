"""Checks on what callers pass in. Each raises `InvalidInput` before anything is saved."""

import secrets
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from ..states.errors import InvalidInput
from ..states.history import Content, Json
from ..states.limits import Limits
from ..states.run import Run
from ..tools.blocks import IN_PROMPTS
from ..tools.content import Room, to_prompt, to_result, without_mark
from ..tools.values import plain

MAX_NAME_CHARS = 200
MAX_DATA_BYTES = 1_000_000
MAX_TAGS = 20


def new_run_id() -> str:
    return f"run-{secrets.token_hex(6)}"


def checked_run_id(run_id: Any) -> str:
    """For looking a run up. A sub-agent's id can be longer than a user may choose."""
    if not isinstance(run_id, str) or not run_id.isprintable():
        raise InvalidInput(f"A run id is printable text, such as `run.id`, not {ascii(run_id)[:MAX_NAME_CHARS]}.")
    return str.__str__(run_id)


def checked_name(what: str, name: Any) -> str:
    if not isinstance(name, str):
        raise InvalidInput(f"{what} must be text, not {ascii(name)[:MAX_NAME_CHARS]}.")
    if not name.isprintable() or not 0 < len(name.strip()) == len(name) <= MAX_NAME_CHARS:
        raise InvalidInput(
            f"{what} must be 1 to {MAX_NAME_CHARS} printable characters with no space at either end, "
            f"not {ascii(name)[:MAX_NAME_CHARS]}."
        )
    return str.__str__(name)  # It may be a member of a `StrEnum`.


def checked_content(what: str, value: Any, kinds: tuple[str, ...] = IN_PROMPTS) -> Content:
    try:
        return to_prompt(value, kinds)
    except ValueError as error:
        raise InvalidInput(f"{what} cannot be used: {error}.") from None


def checked_message(value: Any) -> Content:
    """A later user message. Cache marks on these would pile up past the API's four; caching is automatic."""
    content = checked_content("The message", value)
    return content if isinstance(content, str) else [without_mark(block) for block in content]


def checked_message_id(message_id: Any) -> str | None:
    return None if message_id is None else checked_name("A message id", message_id)


def checked_data(data: Any) -> Json:
    try:
        if not isinstance(data, Mapping):
            raise ValueError(f"it is a {type(data).__name__}, not a dict")
        checked: Json = plain(data)
        if len(to_json(checked)) > MAX_DATA_BYTES:
            raise ValueError(f"it is over {MAX_DATA_BYTES // 10**6} MB as JSON; keep large things elsewhere")
    except Exception as error:  # A value's own code may raise anything as it is read.
        raise InvalidInput(f"The run's data cannot be saved: {error}.") from None
    return checked


def checked_tags(tags: Any) -> dict[str, str]:
    if not isinstance(tags, Mapping) or len(tags) > MAX_TAGS:
        raise InvalidInput(f'`tags` is a dict of at most {MAX_TAGS} texts, such as {{"user": "42"}}.')
    checked = {checked_name("A tag's name", name): checked_name("A tag's value", value) for name, value in tags.items()}
    if any("=" in name for name in checked):
        raise InvalidInput("A tag's name cannot hold `=`, which divides it from its value.")
    return checked


def checked_answer(value: Any) -> Any:
    try:
        return plain(value)
    except ValueError as error:
        raise InvalidInput(f"The value cannot be used: {error}.") from None


def limit_changes(limits: Limits | None) -> Json:
    if limits is not None and not isinstance(limits, Limits):
        raise InvalidInput(f"`limits` must be a Limits, such as Limits(max_steps=50), not {limits!r}.")
    return limits.changes() if limits else {}


def room_for(run: Run[Any], position: int, calls: int) -> Room:
    """Equal shares, so that a result does not depend on which call happened to end first."""
    chars = min(run.limits.max_result_chars, run.limits.max_reply_chars // calls)
    caller = (run.calls[position].block.get("caller") or {}) if run.calls else {}
    names = {tool.get("name", "") for tool in run.setup.tools}
    return Room(
        chars,
        calls,
        f"{run.steps}.{position}",
        text_only=caller.get("type", "direct") != "direct",
        tools=None if "" in names else names,  # A toolset's members are not named in the request.
    )


def checked_result(
    value: Any, run: Run[Any], position: int, calls: int, is_error: bool = False
) -> tuple[Content, str | None]:
    """A result that a person supplies, under the same rules as a tool's."""
    try:
        return to_result(value, room_for(run, position, calls), text_only=is_error)
    except ValueError as error:
        raise InvalidInput(f"The result cannot be used: {error}.") from None


def moment_ago(age: timedelta | datetime) -> float:
    """Unix time, from an age or from a point in time."""
    if isinstance(age, datetime):
        return age.timestamp()
    if not isinstance(age, timedelta) or age < timedelta(0):
        raise InvalidInput(f"Give an age as a timedelta of zero or more, or a datetime, not {age!r}.")
    return time.time() - age.total_seconds()


def checked_json(what: str, text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}.") from None


def checked_arguments(text: str) -> Json:
    arguments = checked_json("The text of the arguments", text)
    if not isinstance(arguments, dict):
        raise InvalidInput('The arguments must be a JSON object, such as {"amount": 5}.')
    return arguments
