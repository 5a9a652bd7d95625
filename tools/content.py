"""Turning prompts and tool results into bounded content that the API accepts."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from .blocks import (
    IN_PROMPTS,
    IN_RESULTS,
    MEDIA,
    Block,
    clean,
    has_citations,
    is_block,
    parts,
    strays,
    text_block,
    unwrapped,
    with_parts,
)
from .media import MAX_MEDIA_BLOCKS, MAX_MEDIA_BYTES
from .tables import unpacked
from .values import listed, plain

Content = str | list[Block]

NO_OUTPUT = "(no output)"
MAX_ORIGINAL_CHARS = 10_000_000
MAX_PROMPT_BYTES = 30_000_000
CITABLE = ("document", "search_result")
NEVER_SCALE = {"oversized_image": "error"}


@dataclass(frozen=True, slots=True)
class Room:
    """One call's share of what a reply's results may hold."""

    chars: int = 100_000
    calls: int = 1
    ref: str = ""
    """Names the call in the mark on a cut result."""
    text_only: bool = False
    """The call was made from code execution, which takes no media."""
    tools: Collection[str] | None = None
    """The tools that a `tool_reference` may name. `None` leaves that unchecked."""


def without_mark(block: Block) -> Block:
    """A cleaned block with no cache mark, on it or inside it."""
    if inner := parts(block):
        block = with_parts(block, [without_mark(part) for part in inner])
    return {key: item for key, item in block.items() if key != "cache_control"}


def to_prompt(prompt: Any, kinds: tuple[str, ...] = IN_PROMPTS) -> Content:
    """A user's message as content. Raises `ValueError`, since a user can mend what a model cannot."""
    if isinstance(prompt, str):
        content: Content = plain(prompt) if prompt.strip() else ""
    elif isinstance(prompt, list | tuple | dict | BaseModel):
        items = prompt if isinstance(prompt, list | tuple) else [prompt]
        content = [block for index, item in enumerate(items) if (block := _prompt_block(index, item, kinds))]
        for kind in CITABLE:
            if len({has_citations(block) for block in content if block["type"] == kind}) > 1:
                raise ValueError(f"citations must be enabled on every {kind} or on none")
    else:
        raise ValueError(f"it is a {type(prompt).__name__}; give text or a list of content blocks")
    if not content:
        raise ValueError("it is empty")
    if len(json.dumps(content, ensure_ascii=False).encode()) > MAX_PROMPT_BYTES:
        raise ValueError(f"it is over {MAX_PROMPT_BYTES // 10**6} MB; let a tool read it in parts")
    return content


def _prompt_block(index: int, item: Any, kinds: tuple[str, ...]) -> Block | None:
    block = text_block(item) if isinstance(item, str) else unwrapped(item)
    kind = block.get("type") if isinstance(block, dict) else None
    if kind not in kinds:
        raise ValueError(f"item {index} is not a content block that it can hold; use {', '.join(kinds)}")
    try:
        if unknown := list(strays(block)):
            raise ValueError(f"the API does not know its fields {unknown}")
        if not is_block(block, kinds):
            raise ValueError("a field that it needs is missing, or has the wrong type")
        losses: list[str] = []
        cleaned = clean(block, losses)
        if losses and block.get("transformations") == NEVER_SCALE:
            raise ValueError(f"its transformations forbid a change, but {losses[0]}")
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"the {kind} at index {index} cannot be sent: {error}") from None
    return cleaned


def to_result(value: Any, room: Room, text_only: bool = False) -> tuple[Content, str | None]:
    """A tool's value as content, and its text if that was cut. Raises if it has no JSON form.

    `text_only` is for an error.
    """
    value = unpacked(value)
    if isinstance(value, Iterator):  # It may yield blocks.
        value = listed(value)
    blocks = _as_blocks(value)
    if blocks is None:
        text = _as_text(value)
        return _cut(text, room) if text.strip() else (NO_OUTPUT, None)
    kept = _fit(blocks, room)
    if text_only:
        kept = _only_text(kept, "an error may hold only text")
    elif room.text_only:
        kept = _only_text(kept, "a call made from code can return only text; call the tool directly to see it")
    texts = [text for block in kept if (text := _words(block))]
    if sum(map(len, texts)) <= room.chars:
        return _side_by_side(kept) or NO_OUTPUT, None
    text, original = _cut("\n".join(texts), room)
    rest = [other for block in kept for other in (_media_in(block) if _words(block) else [block])]
    return _side_by_side([text_block(text), *rest]), original


def _as_text(value: Any) -> str:
    data = plain(value)
    return "" if data is None else data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _as_blocks(value: Any) -> list[Block] | None:
    """`None` for a value that loses nothing as JSON."""
    given = value if isinstance(value, list | tuple) else [value]
    items = [piece for item in given for piece in _apart(unwrapped(item))]
    kinds = {item["type"] for item in items if is_block(item, IN_RESULTS)}
    has_data = not all(isinstance(item, str) or is_block(item, IN_RESULTS) for item in items)
    if not kinds or (has_data and kinds == {"text"}):
        return None
    return [item if is_block(item, IN_RESULTS) else text_block(_as_text(item)) for item in items]


def _apart(item: Any) -> list[Any]:
    """A picture or PDF is of no use as JSON, so any fields of the tool's own go beside it."""
    if not isinstance(item, dict) or item.get("type") not in MEDIA or not isinstance(item.get("source"), Mapping):
        return [item]
    if item["source"].get("type") != "base64" or not (own := strays(item)):
        return [item]
    return [{name: field for name, field in item.items() if name not in own}, own]


def _left_out(block: Block, why: str) -> Block:
    name = block.get("tool_name") or block.get("title")
    label = f"{block['type']} {name!r}" if name else block["type"]
    return text_block(plain(f"[{label} left out: {why}]"))


def _fit(blocks: list[Block], room: Room) -> list[Block]:
    """Each block cleaned, with a note in place of one that cannot be sent, and after one that was changed."""
    kept = []
    bytes_left = MAX_MEDIA_BYTES // room.calls
    blocks_left = max(1, MAX_MEDIA_BLOCKS // room.calls)
    for block in blocks:
        losses: list[str] = []
        try:
            if block["type"] in MEDIA and not blocks_left:
                raise ValueError("there are too many in this result")
            cleaned = _result_block(block, room, losses)
            if cleaned is None:
                continue
            media = _media_in(cleaned)
            size = sum(len(item["source"].get("data", "")) for item in media)
            if len(media) > blocks_left:
                raise ValueError("there are too many in this result")
            if size > bytes_left:
                raise ValueError(f"it takes {size:,} bytes and there is room for {bytes_left:,}")
        except (ValueError, TypeError, OSError) as error:
            kept += _in_place_of(block, str(error))
        else:
            bytes_left -= size
            blocks_left -= len(media)
            kept += [cleaned, *(text_block(f"[Of the image above: {loss}.]") for loss in losses)]
    return kept


def _result_block(block: Block, room: Room, losses: list[str]) -> Block | None:
    if block["type"] == "tool_reference" and room.tools is not None and block["tool_name"] not in room.tools:
        raise ValueError("there is no such tool")
    cleaned = clean(block, losses)
    if cleaned is None:
        return None
    # The API would refuse an image that is too large for the model, and so every later request.
    for image in _media_in(cleaned):
        if image.get("transformations") == NEVER_SCALE:
            del image["transformations"]
            losses.append("it may be shown smaller than it is")
    return without_mark(cleaned)  # Cache marks on results would pile up past the API's four.


def _in_place_of(block: Block, why: str) -> list[Block]:
    """A search result is only words, so one that the API would refuse can still go as JSON."""
    if block["type"] == "search_result" and not isinstance(block["content"], Iterator):
        with suppress(ValueError):
            return [text_block(_as_text(block))]
    return [_left_out(block, why)]


def _media_in(block: Block) -> list[Block]:
    """The images and PDFs that a cleaned block is, or holds."""
    if block["type"] in MEDIA and block["source"]["type"] not in ("text", "content"):
        return [block]
    return [part for part in parts(block) if part["type"] == "image"]


def _words(block: Block) -> str:
    """The text of a cleaned block, or nothing for one that has none."""
    if block["type"] == "text":
        return str(block["text"])
    media = _media_in(block)
    if block["type"] == "tool_reference" or media == [block]:
        return ""
    if media:
        block = with_parts(block, [part if part["type"] == "text" else {"type": "image"} for part in parts(block)])
    return json.dumps(block, ensure_ascii=False)


def _only_text(blocks: list[Block], why: str) -> list[Block]:
    kept = []
    for block in blocks:
        if words := _words(block):
            kept += [text_block(words), *(_left_out(image, why) for image in _media_in(block))]
        else:
            kept.append(_left_out(block, why))
    return kept


def _side_by_side(blocks: list[Block]) -> list[Block]:
    """In a result, the API takes search results only with their own kind, and tool references too."""
    if len({block["type"] for block in blocks}) > 1:
        why = "a tool is loaded only by a result that holds nothing but references"
        blocks = [_left_out(block, why) if block["type"] == "tool_reference" else block for block in blocks]
    kinds = {block["type"] for block in blocks}
    if kinds == {"search_result", "text"}:
        blocks = [_as_search_result(block) if block["type"] == "text" else block for block in blocks]
    elif "search_result" in kinds and len(kinds) > 1:  # Media cannot go inside one, so they give way.
        blocks = [text_block(_words(block)) if block["type"] == "search_result" else block for block in blocks]
    # The API takes citations on all blocks of a kind, or on none.
    cited = {block["type"] for block in blocks if has_citations(block)}
    return [block | {"citations": {"enabled": True}} if block["type"] in cited else block for block in blocks]


def _as_search_result(text: Block) -> Block:
    return {"type": "search_result", "source": "tool", "title": "A note with these results", "content": [text]}


def _cut(text: str, room: Room) -> tuple[str, str | None]:
    if len(text) <= room.chars:
        return text, None
    kept = "the original is" if len(text) <= MAX_ORIGINAL_CHARS else f"only the first {MAX_ORIGINAL_CHARS:,} are"
    mark = f"\n[... cut from {len(text):,} characters; {kept} kept as result {room.ref} ...]\n"
    shown = max(0, room.chars - len(mark))
    tail = shown // 5  # Logs and tracebacks say most at the end.
    return text[: shown - tail] + mark + text[len(text) - tail :], text[:MAX_ORIGINAL_CHARS]
