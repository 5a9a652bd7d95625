"""Reading and shaping wire messages, so that the history holds only what the API takes back."""

import json
from typing import Any

from .run import Content, Json, Usage

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
TURN_ITERATIONS = ("message", "fallback_message")
KEPT_USER_CHARS = 20_000


def user(content: Content) -> Json:
    return {"role": "user", "content": content}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: Content) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else content


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "".join([block["text"] for block in content if block["type"] == "text"])


def describe(block: Json) -> str:
    """One block as plain text, for people."""
    kind = block.get("type")
    if kind == "text":
        return str(block["text"])
    if kind == "tool_use" or kind in SERVER_CALLS:
        return f"{block.get('name')}({json.dumps(block.get('input'), ensure_ascii=False)})"
    if kind == "tool_result":
        return describe_all(block.get("content", ""))
    return f"[{kind}]"


def describe_all(content: Content) -> str:
    return "\n".join(map(describe, blocks_of(content)))


def to_echo(content: list[Json]) -> list[Json]:
    """A reply's blocks as they go back: untouched, less those that the API would refuse."""
    kinds = [block["type"] for block in content]
    if "fallback" in kinds:
        # The model that gave up leaves nothing open for the one that took over.
        switch = len(kinds) - 1 - kinds[::-1].index("fallback")
        left_open = open_server_calls([], content)
        content = [
            block
            for block in content[:switch]
            if block["type"] not in (*THINKING, "tool_use") and block.get("id") not in left_open
        ] + content[switch:]
    kept = [block for block in content if block["type"] != "text" or block["text"]]
    while kept and kept[-1]["type"] in THINKING:
        kept.pop()
    # A space between two cited passages comes back fine; a reply of nothing but spaces does not.
    for block in kept:
        if block["type"] not in THINKING and (block["type"] != "text" or not block["text"].isspace()):
            return kept
    return []


def without_trailing_space(content: list[Json]) -> list[Json]:
    """A request may end in an assistant message only if that does not end in whitespace."""
    while content and content[-1]["type"] == "text" and content[-1]["text"][-1].isspace():
        content = to_echo([*content[:-1], content[-1] | {"text": content[-1]["text"].rstrip()}])
    return content


def open_server_calls(already_open: list[str], content: list[Json]) -> list[str]:
    ids = already_open + [block.get("id", "") for block in content if block["type"] in SERVER_CALLS]
    if not ids:
        return ids
    answered = [block.get("tool_use_id") for block in content]
    return [call_id for call_id in ids if call_id not in answered]


def without_thinking(messages: list[Json]) -> list[Json]:
    """Thinking is signed over all that precedes it, so it goes whenever any of that changes."""
    return [
        message | {"content": [block for block in message["content"] if block["type"] not in THINKING]}
        if message["role"] == "assistant"
        else message
        for message in messages
    ]


def without_server_calls(messages: list[Json], ids: list[str]) -> list[Json]:
    def kept(block: Json) -> Json:
        made_by = (block.get("caller") or {}).get("tool_id")
        return {key: value for key, value in block.items() if key != "caller"} if made_by in ids else block

    edited = [
        message | {"content": [kept(block) for block in message["content"] if block.get("id") not in ids]}
        if message["role"] == "assistant"
        else message
        for message in without_thinking(messages)
    ]
    return [message for message in edited if message["content"]]


def count_thinking(messages: list[Json]) -> int:
    return sum(block["type"] in THINKING for message in messages for block in blocks_of(message["content"]))


def latest_words(said: list[Content]) -> list[Content]:
    """The newest user messages that fit the allowance, and always the last one."""
    while len(said) > 1 and sum(len(text_of(words)) + 100 for words in said) > KEPT_USER_CHARS:
        said = said[1:]
    return said


def checkpoint(prompt: Content, said: list[Content], summary: str) -> Json:
    """The message that opens a compacted history: the user's own words, then the summary."""
    blocks = list(blocks_of(prompt))
    for words in said:
        if text := text_of(words):
            blocks.append(text_block(f"<later_user_message>\n{text}\n</later_user_message>"))
    note = "The work so far was summarised to make room. Carry on from where it stands."
    return user([*blocks, text_block(f"{note}\n<summary>\n{summary}\n</summary>")])


def read_usage(wire: Any) -> Usage:
    """Token counts from a wire `usage` object. Other endpoints leave fields out or send null."""
    get = (wire or {}).get
    return Usage(
        get("input_tokens") or 0,
        get("output_tokens") or 0,
        get("cache_creation_input_tokens") or 0,
        get("cache_read_input_tokens") or 0,
    )


def billed_parts(message: Json) -> list[Json]:
    """A reply's usage objects. The top level leaves out compaction and advisor iterations."""
    usage = message.get("usage") or {}
    apart = ("compaction", "advisor_message")
    return [usage, *[part for part in usage.get("iterations") or () if part.get("type") in apart]]


def billed_usage(message: Json) -> Usage:
    usage = message.get("usage")
    if not usage or not usage.get("iterations"):
        return read_usage(usage)
    total, *rest = map(read_usage, billed_parts(message))
    for part in rest:
        total.add(part)
    return total


def context_tokens(message: Json) -> int:
    """The size of the context with this reply in it."""
    usage = message.get("usage") or {}
    turns = [part for part in usage.get("iterations") or () if part.get("type") in TURN_ITERATIONS]
    return read_usage(turns[-1] if turns else usage).total_tokens
