"""Checking that what came back is a message."""

from typing import Any

from ...states.history import Json
from ...states.usage import billed_usage, context_tokens, declined_parts, total_of
from ...tools.values import plain


def checked_reply(data: Any) -> Json:
    """A reply that the fold and the store can take. Raises `ValueError` for anything that is no message."""
    reply: Json = plain(data)
    check_shape(reply)
    return reply


def check_shape(reply: Any) -> None:
    if not isinstance(reply, dict) or not isinstance(reply.get("content"), list):
        raise ValueError("it has no content list")
    try:
        for block in reply["content"]:
            names = {"text": ("text",), "tool_use": ("id", "name")}.get(block["type"], ("type",))
            if not all(isinstance(block[name], str) for name in names):
                raise ValueError(f"a {block['type']} block is malformed")
            if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
                raise ValueError("a tool call's input is not an object")
        counts = (billed_usage(reply).total_tokens, context_tokens(reply), total_of(declined_parts(reply)).total_tokens)
        if not all(type(count) is int and 0 <= count < 2**40 for count in counts):
            raise ValueError("its usage is malformed")
        shapes = (
            (reply.get("stop_reason"), str | None),
            (reply.get("stop_details"), dict | None),
            ((reply.get("container") or {"id": ""})["id"], str),
        )
        if not all(isinstance(value, kind) for value, kind in shapes):
            raise ValueError("its stop reason or container is malformed")
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"it is malformed ({error!r})") from None
