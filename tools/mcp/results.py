"""An MCP result as content blocks. What the API has no block for is named, never dropped."""

import base64
import json

import mcp_types

from ..blocks import Block
from ..builtin.decoding import Text, decode
from .secrets import Secrets


def text_block(text: str) -> Block:
    """A block of plain text."""
    return {"type": "text", "text": text}


def to_blocks(result: mcp_types.CallToolResult, secrets: Secrets) -> list[Block]:
    """The result's content, and then its structured content unless that only repeats it."""
    blocks = [block for item in result.content for block in _blocks(item, result.is_error)]
    texts = [item.text for item in result.content if isinstance(item, mcp_types.TextContent)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        blocks.append(text_block(json.dumps(result.structured_content, ensure_ascii=False)))
    if result.is_error and not blocks:
        blocks.append(text_block("The MCP server reported an error."))
    return [_without_secrets(block, secrets) for block in blocks]


def _repeats(structured: object, texts: list[str]) -> bool:
    """Servers are told to send the same data as text, and many wrap a plain value as `{"result": ...}`."""
    parsed = [_parsed(text) for text in texts]
    said = {_canonical(value) for value in (*texts, *parsed)}
    if _canonical(structured) in said:
        return True
    if not texts or not isinstance(structured, dict) or list(structured) not in (["result"], ["content"]):
        return False
    (wrapped,) = structured.values()
    return _canonical(wrapped) in {*said, _canonical(texts), _canonical(parsed)}


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _blocks(item: mcp_types.ContentBlock, is_error: bool) -> list[Block]:
    match item:
        case mcp_types.TextContent():
            return [text_block(item.text)]
        case mcp_types.ImageContent():
            return _from_base64(item.data, item.mime_type, "image", is_error)
        case mcp_types.AudioContent():
            return [text_block(f"[audio ({item.mime_type}) left out: the model cannot be sent sound]")]
        case mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents() as resource):
            return [_document(resource.text, resource.uri, is_error)]
        case mcp_types.EmbeddedResource(resource=mcp_types.BlobResourceContents() as resource):
            return _from_base64(resource.blob, resource.mime_type, resource.uri, is_error)
    # A link to a resource, or whatever a later version of MCP adds.
    return [text_block(json.dumps(item.model_dump(mode="json", exclude_none=True), ensure_ascii=False))]


def _from_base64(data: str, declared_type: str | None, name: str, is_error: bool) -> list[Block]:
    try:
        content = decode(base64.b64decode(data))
    except ValueError:
        return [text_block(f"[{name} left out: its data is not base64]")]
    if isinstance(content, Text):
        return [_document(content.text + content.caveat, name, is_error)]
    if block := content.to_block():
        return [block] if name == "image" else [text_block(f"{name}:"), block]
    about = f"{declared_type or content.media_type}, {len(content.data):,} bytes"
    return [text_block(f"[{name} ({about}) left out: the model can be sent only text, images and PDFs]")]


def _document(text: str, name: str, is_error: bool) -> Block:
    # The API takes no document in an error, and none that is empty.
    if is_error or not text.strip():
        return text_block(f"{name}:\n{text if text.strip() else '(empty)'}")
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}, "title": name}


def _without_secrets(block: Block, secrets: Secrets) -> Block:
    if block["type"] == "text":
        return text_block(secrets.hide(block["text"]))
    if block["source"]["type"] == "text":
        source = block["source"] | {"data": secrets.hide(block["source"]["data"])}
        return block | {"source": source, "title": secrets.hide(block["title"])}
    return block
