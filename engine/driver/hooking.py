"""Putting a message, a call's arguments and an answer through the agent's hooks, before any is saved or acted on."""

from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...states import history
from ...states.call import Call
from ...states.errors import Blocked
from ...states.history import Content, Json
from ...states.parts import Leaving
from ...states.run import Run
from ...states.table import GO_ON
from ...tools.context import ToolContext
from ...tools.values import plain, well_formed
from ..config import Config
from ..hooks import ToolCall, content_through, through
from ..inputs import checked_content

MAX_REASON_CHARS = 1_000


def context_for(run: Run[Any], deps: Any, call: Call | Leaving | None = None) -> ToolContext[Any]:
    call_id = call.call_id if isinstance(call, Leaving) else call.id if call else ""
    key = call.idempotency_key if call else ""
    return ToolContext(run.id, call_id, key, deps, run.phase, run.data, dict(run.tags))


def reason_of(blocked: Blocked) -> str:
    return well_formed(blocked.reason)[:MAX_REASON_CHARS]


async def hooked_message(config: Config, message: Content, ctx: ToolContext[Any]) -> Content:
    """Raises `Blocked`."""
    return await content_through(config.hooks.message, message, lambda given: checked_content("It", given), ctx=ctx)


async def hooked_note(config: Config, note: Content, ctx: ToolContext[Any]) -> Content:
    """Its sender has gone, so the model is the one to be told of a block."""
    try:
        return await hooked_message(config, note, ctx)
    except Blocked as blocked:
        return f"[A message from the user was withheld: {reason_of(blocked)}]"


async def hooked_arguments(config: Config, call: Call, arguments: Json, ctx: ToolContext[Any]) -> Json | None:
    """New arguments, if a hook gives any. Raises `Blocked`."""
    asked = as_asked(call, arguments)

    def convert(given: Any) -> ToolCall:
        edited = given.input if isinstance(given, ToolCall) and given.name == call.name else given
        if not isinstance(edited, dict):
            raise TypeError
        return ToolCall(call.name, plain(edited), call.id)

    hooked = await through(config.hooks.call, asked, convert, ctx=ctx)
    if hooked == asked:
        return None
    # What the hook left alone stays as it was sent, or its validators would act on it twice.
    kept = {name: call.input[name] for name, value in asked.input.items() if hooked.input.get(name, ...) == value}
    return hooked.input | kept


def as_asked(call: Call, arguments: Json) -> ToolCall:
    return ToolCall(call.name, _as_read(call.input, arguments), call.id)


def _as_read(given: Any, read: Any) -> Any:
    """The model's JSON, as the tool will read it. Otherwise `"true"` would get past a hook that looks for `True`."""
    if isinstance(read, BaseModel):
        fields = type(read).model_fields
        read = {(fields[name].alias if name in fields else None) or name: value for name, value in read}
    elif is_dataclass(read):
        read = {field.name: getattr(read, field.name) for field in dataclass_fields(read)}
    if isinstance(given, dict) and isinstance(read, dict):
        return {name: _as_read(value, read.get(name, value)) for name, value in given.items()}
    if isinstance(given, list) and isinstance(read, list | tuple) and len(given) == len(read):
        return list(map(_as_read, given, read))
    try:
        value = plain(read)
    except Exception:  # A validator may make any object of it.
        return given
    # A secret's JSON is a mask, and a decimal's is text.
    is_worse = hasattr(read, "get_secret_value") or (isinstance(value, str) and not isinstance(given, str))
    return given if is_worse and not isinstance(read, str) else value


class HookedReply(NamedTuple):
    """A reply as it is to be saved."""

    message: Json
    replaced: bool | None = None
    blocked: str | None = None


def answer_in(run: Run[Any], reply: Json) -> str:
    """The text of a reply that ends the model's work, whole or not. Otherwise empty."""
    goes_on = reply.get("stop_reason") in GO_ON or history.client_calls(reply["content"])
    return "" if goes_on or run.purpose == "summary" else history.text_of(reply["content"])


async def hooked_reply(config: Config, run: Run[Any], reply: Json, deps: Any) -> HookedReply:
    answer = answer_in(run, reply) if config.hooks.answer else ""
    if not answer:
        return HookedReply(reply)
    # Its thinking goes with its text, since that is likely to say the same.
    rest = [block for block in reply["content"] if block["type"] not in ("text", *history.THINKING)]
    try:
        text = await through(config.hooks.answer, answer, _as_text, ctx=context_for(run, deps))
    except Blocked as blocked:
        return HookedReply(reply | {"content": rest}, blocked=reason_of(blocked))
    if text == answer:
        return HookedReply(reply)
    return HookedReply(reply | {"content": [*rest, history.text_block(text)]}, replaced=True)


def _as_text(given: Any) -> str:
    if not isinstance(given, str):
        raise TypeError
    return well_formed(str.__str__(given))
