"""One content block: telling it from a tool's own data, and giving it the form that the API takes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from .media import fit_source
from .values import listed, plain

Block = dict[str, Any]
Fields = dict[str, type | tuple[type, ...]]

MEDIA = ("image", "document")
MANY = (list, tuple, Iterator)
NO_TEXT = "(no text)"
# The required fields, then the optional ones.
FIELDS: dict[str, tuple[Fields, Fields]] = {
    "text": ({"text": str}, {"citations": MANY}),
    "image": ({"source": Mapping}, {"transformations": Mapping}),
    "document": ({"source": Mapping}, {"title": str, "context": str, "citations": Mapping}),
    "search_result": ({"source": str, "title": str, "content": MANY}, {"citations": Mapping}),
    "tool_reference": ({"tool_name": str}, {}),
    "container_upload": ({"file_id": str}, {}),
}
IN_PROMPTS = ("text", "image", "document", "search_result", "container_upload")
IN_RESULTS = ("text", "image", "document", "search_result", "tool_reference")
SETTINGS: dict[str, list[object]] = {
    "citations": [{}, {"enabled": True}, {"enabled": False}],
    "transformations": [{}, {"oversized_image": "downsize"}, {"oversized_image": "error"}],
}


def text_block(text: str) -> Block:
    """A block of `text`."""
    return {"type": "text", "text": text}


def unwrapped(item: Any) -> Any:
    """One of the SDK's block objects as a dict. Anything else is returned as it is."""
    if not (isinstance(item, BaseModel) and hasattr(item, "type")):
        return item
    fields = plain(item)
    if isinstance(fields, dict) and type(item).__module__.startswith("anthropic."):
        fields.pop("parsed_output", None)  # The SDK's own reading of the text.
    return fields


def is_block(value: Any, kinds: tuple[str, ...]) -> bool:
    """Anything else with a `type` key is somebody's own data."""
    if not isinstance(value, dict) or not isinstance(value.get("type"), str) or value["type"] not in kinds:
        return False
    required, _ = FIELDS[value["type"]]
    return not strays(value) and all(isinstance(value.get(name), kind) for name, kind in required.items())


def strays(block: Block) -> Block:
    """Its fields that the API does not know."""
    required, optional = FIELDS[block["type"]]
    known = {"type", "cache_control", *required, *optional}
    return {name: item for name, item in block.items() if name not in known}


def has_citations(block: Block) -> bool:
    """Whether the model may cite this document or search result."""
    return bool((block.get("citations") or {}).get("enabled"))


def parts(block: Block) -> list[Block]:
    """The blocks inside a cleaned search result or document."""
    inner = block["source"].get("content") if block["type"] == "document" else block.get("content")
    return inner if isinstance(inner, list) else []


def with_parts(block: Block, inner: list[Block]) -> Block:
    """A search result or document with other blocks inside it."""
    if block["type"] == "document":
        return block | {"source": block["source"] | {"content": inner}}
    return block | {"content": inner}


def clean(block: Block, losses: list[str]) -> Block | None:
    """The block as the API takes it, or `None` if it is blank. Raises if it cannot be sent.

    What had to be changed on the way is added to `losses`.
    """
    kind = block["type"]
    if kind == "text":
        return _clean_text(block)
    block = _with_checked_options(block)
    if kind in MEDIA:
        source, loss = fit_source(kind, dict(block["source"]))
        block = block | {"source": source}
        losses += [loss] if loss else []
        if source["type"] == "content" and not (isinstance(source["content"], str) and source["content"].strip()):
            block = with_parts(block, _clean_parts(source["content"], ("text", "image"), losses))
    elif kind == "search_result":
        block = with_parts(block, _clean_parts(block["content"], ("text",), losses))
    cleaned: Block = plain(block)
    return cleaned


def _with_checked_options(block: Block) -> Block:
    _, optional = FIELDS[block["type"]]
    checked = dict(block)
    for name in optional.keys() & block.keys():
        value = block[name]
        if value == "" or (value is None and block["type"] == "search_result"):  # The API takes neither.
            del checked[name]
        elif value is not None and not isinstance(value, optional[name]):
            raise ValueError(f"its {name} cannot be a {type(value).__name__}")
        elif value is not None and name in SETTINGS and value not in SETTINGS[name]:
            raise ValueError(f"its {name} must be one of {SETTINGS[name]}")
    return checked


def _clean_text(block: Block) -> Block | None:
    """Only the model's own text may have citations, so any others are spelt out."""
    citations = plain(block.get("citations") or [])
    lines = [block["text"], *map(_spelt_out, citations if isinstance(citations, list) else [citations])]
    text = "\n".join(lines)
    if not text.strip():
        return None
    cleaned: Block = plain({name: item for name, item in block.items() if name != "citations"} | {"text": text})
    return cleaned


def _spelt_out(citation: object) -> str:
    if isinstance(citation, dict):  # The index means something only to the API, and is long.
        citation = {name: item for name, item in citation.items() if name != "encrypted_index"}
    return f"[Citation: {json.dumps(citation, ensure_ascii=False)}]"


def _clean_parts(items: Any, kinds: tuple[str, ...], losses: list[str]) -> list[Block]:
    cleaned = []
    for index, item in enumerate(listed(items) if isinstance(items, MANY) else [items]):
        part = text_block(item) if isinstance(item, str) else unwrapped(item)
        if not is_block(part, kinds):
            raise ValueError(f"item {index} of its content is not a block of {' or '.join(kinds)}")
        cleaned.append(clean(part, losses))
    return [part for part in cleaned if part] or [text_block(NO_TEXT)]
