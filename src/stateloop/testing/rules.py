"""The Messages API's rules for a request, as far as an agent loop can break them.

Written from the API's side, with no code from the engine, so that it can judge the engine.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from .block_rules import check_blocks

Json = dict[str, Any]
THINKING = ("thinking", "redacted_thinking")
SIGNATURE_PREFIX = "bound:"
TAKE_SYSTEM_MESSAGES = r"opus-(4-8|[5-9])|(sonnet|haiku)-5-[5-9]|fable|mythos"


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _turns(messages: list[Json]) -> list[tuple[str, list[Json]]]:
    """Neighbouring messages of one role count as one."""
    turns: list[tuple[str, list[Json]]] = []
    for message in messages:
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(_blocks(message["content"]))
        else:
            turns.append((message["role"], _blocks(message["content"])))
    return turns


def signatures(body: Json) -> Iterator[str]:
    """The signature that thinking must carry in each message of a request, and last in its reply."""
    prefix = hashlib.sha256(json.dumps([body.get("system"), body.get("tools")], sort_keys=True).encode())
    for message in body["messages"]:
        yield SIGNATURE_PREFIX + prefix.hexdigest()[:24]
        visible = [block for block in _blocks(message["content"]) if block["type"] not in THINKING]
        prefix.update(json.dumps(visible, sort_keys=True).encode())
    yield SIGNATURE_PREFIX + prefix.hexdigest()[:24]


def check_request(body: Json) -> None:
    """Raise `ValueError` with the first rule that a request body breaks."""
    for field in ("model", "max_tokens", "messages"):
        if not body.get(field):
            raise ValueError(f"{field}: field required")
    _check_tools(body)
    for index, message in enumerate(body["messages"]):
        _check_message(f"messages.{index}", message)
    _check_system_messages(body)
    _check_pairs(_turns([message for message in body["messages"] if message["role"] != "system"]))
    _check_thinking(body)
    check_blocks(body)
    marked = [*body.get("tools", ()), *_blocks(body.get("system"))]
    marked += [*(block for message in body["messages"] for block in _blocks(message["content"])), body]
    if sum(bool(item.get("cache_control")) for item in marked) > 4:
        raise ValueError("a maximum of 4 blocks with cache_control may be provided")
    lives = [item["cache_control"].get("ttl", "5m") for item in marked if item.get("cache_control")]
    last = _blocks(body["messages"][-1]["content"])[-1]
    if body.get("cache_control") and last.get("cache_control") and lives[-1] != lives[-2]:
        raise ValueError("cache_control: the last block has a mark of its own with another ttl")


def _check_tools(body: Json) -> None:
    names = [tool["name"] for tool in body.get("tools", ()) if "name" in tool]
    if len(set(names)) != len(names) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name) for name in names):
        raise ValueError("tools: names must be unique and match ^[a-zA-Z0-9_-]{1,128}$")
    for tool in body.get("tools", ()):
        if {"oneOf", "anyOf", "allOf"} & set(tool.get("input_schema", ())):
            raise ValueError(f"tools: the input_schema of {tool['name']} has oneOf, anyOf or allOf at its root")


def _check_message(where: str, message: Json) -> None:
    if set(message) - {"role", "content"} and message["role"] != "system":
        raise ValueError(f"{where}: extra inputs are not permitted")
    blocks = _blocks(message["content"])
    if all(block["type"] == "text" and not block["text"].strip() for block in blocks):
        raise ValueError(f"{where}: all messages must have non-empty content")
    if message["role"] == "assistant" and blocks[-1]["type"] in THINKING:
        raise ValueError(f"{where}: the final block in an assistant message cannot be thinking")
    for block in blocks:
        inner = _blocks(block.get("content")) if block["type"] == "tool_result" else []
        for text in (item for item in (block, *inner) if item["type"] == "text"):
            if not text["text"] and (text is block or block["content"] != "" or block.get("is_error")):
                raise ValueError(f"{where}: text content blocks must be non-empty")
            if text.get("citations") and message["role"] == "user":
                raise ValueError(f"{where}: citations are not allowed in a user message")
        if block["type"] == "tool_result" and block.get("content") == []:
            raise ValueError(f"{where}: the content of a tool_result cannot be an empty list")
        if block.get("is_error") and block["type"] == "tool_result":
            if not inner or any(item["type"] != "text" for item in inner):
                raise ValueError(f"{where}: an is_error result must be non-empty and hold only text")
        elif block["type"] == "tool_use" and not isinstance(block["input"], dict):
            raise ValueError(f"{where}: the input of a tool_use must be an object")


def _check_system_messages(body: Json) -> None:
    messages = body["messages"]
    roles = ["", *(message["role"] for message in messages), "assistant"]
    declared = {tool.get("name") for tool in body.get("tools", ())}
    for index, message in enumerate(messages):
        if message["role"] != "system":
            continue
        if not re.search(TAKE_SYSTEM_MESSAGES, body["model"]):
            raise ValueError(f"messages.{index}: role 'system' is not supported on this model")
        if roles[index] != "user" or roles[index + 2] != "assistant":
            raise ValueError(f"messages.{index}: a system message must follow a user's, and precede a reply")
        for block in _blocks(message["content"]):
            if block["type"] != "text" and block["tool"]["name"] not in declared:
                raise ValueError(f"messages.{index}: {block['type']} names a tool that is not declared")


def _check_pairs(turns: list[tuple[str, list[Json]]]) -> None:
    if turns[0][0] != "user":
        raise ValueError("messages: the first message must use the user role")
    calls: list[str] = []
    server_calls: set[str] = set()
    for role, blocks in turns:
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(calls):
            raise ValueError(f"each tool_use needs its tool_result in the next message: {calls} got {results}")
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            raise ValueError("tool_result blocks must come before any other content")
        if role == "user" and server_calls and len(results) != len(blocks):
            raise ValueError("only tool_result blocks may follow a server tool call that has no result yet")
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if len(set(calls)) != len(calls):
            raise ValueError(f"tool_use ids must be unique: {calls}")
        server_calls |= {block["id"] for block in blocks if block["type"] == "server_tool_use"}
        server_calls -= {block.get("tool_use_id") for block in blocks}
    role, blocks = turns[-1]
    if calls:
        raise ValueError(f"tool_use ids were found without tool_result blocks: {calls}")
    if role == "assistant":
        if all(block["type"] in ("text", *THINKING) for block in blocks):  # Not a paused turn.
            raise ValueError("this model does not support assistant message prefill")
        if blocks[-1]["type"] == "text" and blocks[-1]["text"][-1].isspace():
            raise ValueError("final assistant content cannot end with trailing whitespace")


def _check_thinking(body: Json) -> None:
    signed = [
        (index, block["signature"])
        for index, message in enumerate(body["messages"])
        for block in _blocks(message["content"])
        if block["type"] == "thinking" and block.get("signature", "").startswith(SIGNATURE_PREFIX)
    ]
    expected = list(signatures(body)) if signed else []
    for index, signature in signed:
        if signature != expected[index]:
            raise ValueError(f"messages.{index}: this thinking block is bound to a different conversation")
