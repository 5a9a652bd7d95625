"""Reading and shaping wire messages, so that the history holds only what the API takes back."""

import json
from typing import Any

Json = dict[str, Any]
Content = str | list[Json]

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def user(content: Content) -> Json:
    return {"role": "user", "content": content}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: Content) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else content


def flattened(content: Content) -> list[Json]:
    """A message's blocks, with those inside its tool results in their place. A plain text has none."""
    found = []
    for block in () if isinstance(content, str) else content:
        found += flattened(block.get("content", "")) if block["type"] == "tool_result" else [block]
    return found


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


def client_calls(content: list[Json]) -> list[Json]:
    """The calls in a reply that are for our tools, not the API's own."""
    return [block for block in content if block["type"] == "tool_use"]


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


def before_system_message(messages: list[Json]) -> list[Json]:
    """Less a system message at the end, which only a reply may follow. The same list, if there is none."""
    return messages[:-1] if messages and messages[-1]["role"] == "system" else messages


def with_user_message(messages: list[Json], content: Content) -> list[Json]:
    """The same list with one more message, unless that has to go before a system message."""
    earlier = before_system_message(messages)
    earlier += [user(content), *messages[len(earlier) :]]
    return earlier


def without_system_messages(messages: list[Json]) -> list[Json]:
    return [message for message in messages if message["role"] != "system"]


def without_server_calls(messages: list[Json], ids: list[str]) -> list[Json]:
    def kept(block: Json) -> Json:
        made_by = (block.get("caller") or {}).get("tool_id")
        return {key: value for key, value in block.items() if key != "caller"} if made_by in ids else block

    changed = [
        message | {"content": [kept(block) for block in message["content"] if block.get("id") not in ids]}
        if message["role"] == "assistant"
        else message
        for message in without_thinking(messages)
    ]
    return [message for message in changed if message["content"]]


def with_results(message: Json, results: dict[int, Content]) -> Json:
    """A message of tool results, with some of them replaced by successes."""
    blocks = list(message["content"])
    for position, content in results.items():
        blocks[position] = {key: value for key, value in blocks[position].items() if key != "is_error"}
        blocks[position]["content"] = content
    return user(blocks)


def edited(messages: list[Json], edits: Json) -> list[Json]:
    """A copy with the value at each path replaced, such as `2.content.0`. `messages` stays as it is."""
    result = list(messages)
    for path, value in edits.items():
        *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
        holder: Any = result
        for step in steps:
            holder[step] = holder[step].copy()
            holder = holder[step]
        holder[last] = value
    return result


def unused_id(call_id: str, used: set[str], number: int) -> str:
    """The id itself if it is free. Otherwise one that is, and that the API's pattern allows."""
    while call_id in used:
        call_id += f"_{number}"
    return call_id


def count_thinking(messages: list[Json]) -> int:
    return sum(block["type"] in THINKING for message in messages for block in blocks_of(message["content"]))
