"""Taking in the messages that a user has saved from a loop of their own, as `history=`."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from ..states import history
from ..states.errors import InvalidInput
from ..states.history import Content, Json
from ..states.rulebook import RULEBOOK
from ..tools.blocks import IN_PROMPTS, IN_RESULTS, unwrapped
from ..tools.content import MAX_PROMPT_BYTES, to_prompt, without_mark
from ..tools.values import plain

CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
ONLY_THE_USERS = {*IN_PROMPTS, *IN_RESULTS, "tool_result"} - {"text", "container_upload"}


def checked_history(given: Any) -> list[Json]:
    """As the API takes them back. Thinking and cache marks go, since both belong to the requests that made them."""
    if not isinstance(given, list | tuple):
        raise InvalidInput("`history` is a list of messages, such as a loop's own `messages`.")
    messages: list[Json] = []
    calls = _Calls()
    size = 0
    index = 0
    try:
        for index, item in enumerate(given):
            given_message = _message(item)
            size += len(to_json(given_message))
            if size > MAX_PROMPT_BYTES:
                raise ValueError(f"it takes the history over {MAX_PROMPT_BYTES // 10**6} MB; leave out older turns")
            if compacted := _from_compaction(given_message):
                messages = []
                calls = _Calls()
            for message in compacted or [given_message]:
                calls.follow(index, message)
                messages.append(message)
        calls.check_answered()
    except _Unanswered as error:
        raise _refusal(error.index, error) from None
    except ValueError as error:
        raise _refusal(index, error) from None
    return messages


def _refusal(index: int, why: Exception) -> InvalidInput:
    return InvalidInput(f"history[{index}] cannot be used: {why}. Nothing was saved, and nothing was run.")


def _message(item: Any) -> Json:
    message = unwrapped(item)
    if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
        raise ValueError("a message has a `role` and a `content`")
    role = message["role"]
    if role not in ("user", "assistant"):
        raise ValueError(f"its role must be 'user' or 'assistant', not {role!r:.50}; give a system prompt to the Agent")
    # A whole reply has more, such as its usage.
    if message.get("type") != "message" and (unknown := [name for name in message if name not in ("role", "content")]):
        raise ValueError(f"the API does not know its fields {unknown!r:.200}")
    content = message["content"]
    return {"role": role, "content": _said(content) if role == "user" else _reply(content)}


def _from_compaction(message: Json) -> list[Json] | None:
    """The API reads nothing before its own summary, and takes one back only under a beta. So it becomes the opening."""
    blocks = history.blocks_of(message["content"])
    last = max((index for index, block in enumerate(blocks) if block["type"] == "compaction"), default=None)
    if last is None:
        return None
    opening = history.user(RULEBOOK.words.summary.format(text=blocks[last]["content"]))
    rest = history.to_echo(blocks[last + 1 :])
    return [opening, message | {"content": rest}] if rest else [opening]


def _blocks(content: Any) -> list[Json]:
    if not isinstance(content, list | tuple):
        raise ValueError("its content must be text or a list of blocks")
    blocks = []
    for index, block in enumerate(plain([unwrapped(item) for item in content])):
        if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
            raise ValueError(f"item {index} of its content is not a block")
        # The SDK's `model_dump` adds nulls, and its own reading of a text.
        blocks.append({name: item for name, item in block.items() if item is not None and name != "parsed_output"})
    return blocks


def _said(content: Any, kinds: tuple[str, ...] = IN_PROMPTS) -> Content:
    if isinstance(content, str):
        return to_prompt(content)
    blocks = _blocks(content)
    results = [_result(block) for block in blocks if block["type"] == "tool_result" and kinds is IN_PROMPTS]
    if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
        raise ValueError("its tool_result blocks must come before any other")
    rest = blocks[len(results) :]
    others = history.blocks_of(to_prompt(rest, kinds)) if rest or not results else []
    return [without_mark(block) for block in (*results, *others)]


def _result(block: Json) -> Json:
    if not isinstance(block.get("tool_use_id"), str) or not isinstance(block.get("is_error", False), bool):
        raise ValueError("a tool_result needs a `tool_use_id`, and its `is_error` is true or false")
    if unknown := block.keys() - {"type", "tool_use_id", "content", "is_error", "cache_control", "toolset_name"}:
        raise ValueError(f"the API does not know the fields {sorted(unknown)!r:.200} of its tool_result")
    content = block.get("content", "")
    if not isinstance(content, str | list):
        raise ValueError("the content of a tool_result must be text or a list of blocks")
    if block.get("is_error"):
        content = _said(content, ("text",))
    elif isinstance(content, list):
        content = _said(content, IN_RESULTS) if content else ""
    return block | {"content": content}


def _reply(content: Any) -> list[Json]:
    blocks = _blocks([history.text_block(content)] if isinstance(content, str) else content)
    for block in blocks:
        kind = block["type"]
        if kind in ONLY_THE_USERS:
            raise ValueError(f"a {kind} block belongs in a user's message")
        if kind == "text" and not isinstance(block.get("text"), str):
            raise ValueError("a text block needs a `text`")
        if kind == "tool_use" or kind in history.SERVER_CALLS:
            is_named = isinstance(block.get("name"), str) and CALL_ID.fullmatch(str(block.get("id", "")))
            if not (is_named and isinstance(block["id"], str) and isinstance(block.get("input"), dict)):
                raise ValueError(f"a {kind} needs a `name`, an object as `input`, and an `id` like {CALL_ID.pattern}")
    # A compaction with no content is one that failed, and means nothing.
    blocks = [block for block in blocks if block["type"] != "compaction" or block.get("content")]
    kept = history.to_echo([block for block in blocks if block["type"] not in history.THINKING])
    if not kept:
        raise ValueError("it is empty")
    return [{name: item for name, item in block.items() if name != "cache_control"} for block in kept]


class _Unanswered(Exception):
    """It blames the message that made the call, and not the one at which that showed."""

    def __init__(self, index: int, call_id: str) -> None:
        super().__init__(f"its call {call_id!r} has no result right after it; add one, or leave the call out")
        self.index = index


class _Calls:
    """Holds a history to the API's rule that each call has one result, at the start of the next turn."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._open: dict[str, int] = {}
        """By id, the message that made each. Those of the API's own tools are answered within a reply."""
        self._open_at_server: dict[str, int] = {}
        self._role = ""

    def follow(self, index: int, message: Json) -> None:
        role = message["role"]
        if not self._role and role != "user":
            raise ValueError("the first message must be the user's")
        if role == "assistant" and self._role == "user":
            _check_none(self._open)
        self._role = role
        for block in history.blocks_of(message["content"]):
            if role == "assistant":
                self._follow_reply(index, block)
            elif block["type"] != "tool_result":
                self.check_answered()
            elif self._open.pop(block["tool_use_id"], None) is None:
                raise ValueError(f"its result for {block['tool_use_id']!r:.200} answers no call of the reply before it")

    def check_answered(self) -> None:
        _check_none(self._open | self._open_at_server)

    def _follow_reply(self, index: int, block: Json) -> None:
        if block["type"] != "tool_use" and block["type"] not in history.SERVER_CALLS:
            self._open_at_server.pop(str(block.get("tool_use_id")), None)
            return
        if block["id"] in self._used:
            raise ValueError(f"the id {block['id']!r:.200} has been used for an earlier call")
        self._used.add(block["id"])
        (self._open if block["type"] == "tool_use" else self._open_at_server)[block["id"]] = index


def _check_none(calls: dict[str, int]) -> None:
    for call_id, index in calls.items():
        raise _Unanswered(index, call_id)
