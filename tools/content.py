"""Turning prompts and tool results into bounded content that the API accepts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from .media import MAX_MEDIA_BLOCKS, MAX_MEDIA_BYTES, fit_source
from .values import plain

Block = dict[str, Any]
Content = str | list[Block]

NO_OUTPUT = "(no output)"
MAX_ORIGINAL_CHARS = 10_000_000
MAX_PROMPT_BYTES = 30_000_000
MEDIA = ("image", "document")
# Required and optional fields. Anything else with a `type` key is the tool's own data.
RESULT_BLOCKS: dict[str, tuple[dict[str, type], set[str]]] = {
    "text": ({"text": str}, {"citations"}),
    "image": ({"source": Mapping}, set()),
    "document": ({"source": Mapping}, {"title", "context", "citations"}),
    "search_result": ({"source": str, "title": str, "content": list}, {"citations"}),
    "tool_reference": ({"tool_name": str}, set()),
}
NOT_IN_PROMPTS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")


@dataclass(frozen=True, slots=True)
class Room:
    """One call's share of what a reply's results may hold."""

    chars: int = 100_000
    calls: int = 1
    ref: str = ""
    """Names the call in the mark on a cut result."""


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def without_mark(block: Block) -> Block:
    return {key: item for key, item in block.items() if key != "cache_control"}


def _is_block(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type"), str) or value["type"] not in RESULT_BLOCKS:
        return False
    required, optional = RESULT_BLOCKS[value["type"]]
    return value.keys() <= {"type", "cache_control", *required, *optional} and all(
        isinstance(value.get(name), kind) for name, kind in required.items()
    )


def _as_blocks(value: Any) -> list[Block] | None:
    items = value if isinstance(value, list | tuple) else [value]
    blocks = []
    for item in items:
        block = plain(item) if isinstance(item, BaseModel) and hasattr(item, "type") else item
        if not isinstance(item, str) and not _is_block(block):
            return None
        blocks.append(_text(item) if isinstance(item, str) else block)
    return None if all(isinstance(item, str) for item in items) else blocks


def _clean(block: Block) -> Block | None:
    """`None` for a block with nothing in it."""
    kind = block["type"]
    if kind in MEDIA:
        block = block | {"source": fit_source(kind, dict(block["source"]))}
    elif kind == "search_result":
        passages = [_clean(passage) for passage in _as_blocks(block["content"]) or []]
        block = block | {"content": [passage for passage in passages if passage and passage["type"] == "text"]}
        if not block["content"]:
            return None
    elif kind == "text":
        if not block["text"].strip():
            return None
        block = {key: item for key, item in block.items() if key != "citations"}
    cleaned: Block = plain(block)
    return cleaned


def to_prompt(prompt: Any) -> Content:
    """A user's message as content. Raises `ValueError`, since a user can mend what a model cannot."""
    if isinstance(prompt, str):
        content: Content = plain(prompt) if prompt.strip() else ""
    elif isinstance(prompt, list | tuple | dict):
        items = [prompt] if isinstance(prompt, dict) else prompt
        content = [block for index, item in enumerate(items) if (block := _prompt_block(index, item))]
    else:
        raise ValueError(f"it is a {type(prompt).__name__}; give text or a list of content blocks")
    if not content:
        raise ValueError("it is empty")
    if len(json.dumps(content, ensure_ascii=False).encode()) > MAX_PROMPT_BYTES:
        raise ValueError(f"it is over {MAX_PROMPT_BYTES // 10**6} MB; let a tool read it in parts")
    return content


def _prompt_block(index: int, item: Any) -> Block | None:
    block = _text(item) if isinstance(item, str) else plain(item) if isinstance(item, BaseModel) else item
    kind = block.get("type") if isinstance(block, dict) else None
    if not isinstance(kind, str) or kind in NOT_IN_PROMPTS or (kind in RESULT_BLOCKS and not _is_block(block)):
        raise ValueError(f"item {index} is not a content block of a user message")
    try:
        return _clean(block)
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"the {kind} at index {index} cannot be sent: {error}") from None


def to_result(value: Any, room: Room, text_only: bool = False) -> tuple[Content, str | None]:
    """A tool's value as content, and its whole text if that was cut. Raises if it has no JSON form."""
    blocks = None if isinstance(value, str) else _as_blocks(value)
    if blocks is None:
        data = plain(value)
        text = "" if data is None else data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        return _cut(text, room) if text.strip() else (NO_OUTPUT, None)
    kept = _fit_media(blocks, room, text_only)
    texts = [text for block in kept if (text := _words(block))]
    if sum(map(len, texts)) <= room.chars:
        return kept or NO_OUTPUT, None
    text, original = _cut("\n".join(texts), room)
    return [_text(text), *[block for block in kept if not _words(block)]], original


def _words(block: Block) -> str:
    """The text of a block, or nothing for one that counts as media."""
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] == "search_result" or block.get("source", {}).get("type") in ("text", "content"):
        return json.dumps(block, ensure_ascii=False)
    return ""


def _fit_media(blocks: list[Block], room: Room, text_only: bool) -> list[Block]:
    kept = []
    bytes_left = MAX_MEDIA_BYTES // room.calls
    blocks_left = max(1, MAX_MEDIA_BLOCKS // room.calls)
    for block in blocks:
        kind = block["type"]
        try:
            if text_only and kind != "text":
                raise ValueError("an error may hold only text")
            if kind in MEDIA and not blocks_left:
                raise ValueError("there are too many in this result")
            # Cache marks on results would pile up past the API's four.
            cleaned = _clean(without_mark(block))
            if cleaned and kind in MEDIA and not _words(cleaned):
                size = len(cleaned["source"].get("data", ""))
                if size > bytes_left:
                    raise ValueError(f"it takes {size:,} bytes and there is room for {bytes_left:,}")
                bytes_left -= size
                blocks_left -= 1
        except (ValueError, TypeError, OSError) as error:
            cleaned = _text(f"[{kind} left out: {plain(str(error))}]")
        if cleaned:
            kept.append(cleaned)
    return kept


def _cut(text: str, room: Room) -> tuple[str, str | None]:
    if len(text) <= room.chars:
        return text, None
    mark = f"\n[... cut from {len(text):,} characters; the original is kept as result {room.ref} ...]\n"
    shown = max(0, room.chars - len(mark))
    tail = shown // 5  # Logs and tracebacks say most at the end.
    return text[: shown - tail] + mark + text[len(text) - tail :], text[:MAX_ORIGINAL_CHARS]
