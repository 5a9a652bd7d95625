"""Putting a streamed reply together as the same wire JSON that a plain request returns."""

import json
from typing import Any

from pydantic_core import from_json

from ...states.history import Json
from .client import OnDelta

# The delta's field, which is also the block's, for the deltas that arrive in pieces.
PIECEWISE = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
CHARS_PER_TOKEN = 4


def _without_nulls(fields: Json, held: Json) -> Json:
    """A null in a delta means "no news", unless the field is new."""
    return {key: value for key, value in fields.items() if value is not None or key not in held}


class Assembly:
    """Pieces are joined once, at the end, so time is linear in the reply's length."""

    def __init__(self, on_delta: OnDelta | None) -> None:
        self._on_delta = on_delta
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._whole = False
        self._is_counted = False

    def add(self, event: Any) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "message_start":
                self._message = event["message"]
                self._blocks = dict(enumerate(self._message.get("content") or ()))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] == "fallback":
                    self._message["model"] = block["to"]["model"]
            case "content_block_stop" if event.get("incomplete"):
                self._message["incomplete_content"] = [self._blocks.pop(event["index"])]
            case "message_delta":
                rest = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
                self._message |= _without_nulls(event["delta"] | rest, self._message)
                usage = self._message.get("usage") or {}
                self._message["usage"] = usage | _without_nulls(event.get("usage") or {}, usage)
                self._is_counted = True
            case "message_stop":
                self._whole = True

    def _add_delta(self, index: int, delta: Json) -> None:
        kind = delta["type"]
        if field := PIECEWISE.get(kind):
            self._pieces.setdefault((index, field), []).append(delta[field])
            if self._on_delta and field != "partial_json" and delta[field]:
                self._on_delta("text" if field == "text" else "thinking", delta[field])
        elif kind == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # Signatures and compaction summaries come whole.
            self._blocks[index] |= {key: value for key, value in delta.items() if key != "type"}

    def so_far(self) -> Json | None:
        """The model and usage of a reply that may never be whole. Another thread may still be adding to it."""
        usage = self._message.get("usage")
        if not isinstance(usage, dict):
            return None
        # The API counts the output only at the end.
        chars = sum(len(piece) for pieces in list(self._pieces.values()) for piece in pieces)
        output = max(usage.get("output_tokens") or 0, 0 if self._is_counted else chars // CHARS_PER_TOKEN)
        return {"model": self._message.get("model"), "content": [], "usage": usage | {"output_tokens": output}}

    def reply(self) -> Json:
        if not self._whole:
            raise ValueError("the stream ended before the reply did")
        for (index, field), pieces in self._pieces.items():
            block = self._blocks.get(index, {})
            joined = "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + joined
            elif block and joined.strip():
                self._read_input(index, joined)
        return self._message | {"content": list(self._blocks.values())}

    def _read_input(self, index: int, text: str) -> None:
        """Broken JSON is expected only in a reply that was cut, whose calls never run."""
        block = self._blocks[index]
        try:
            block["input"] = json.loads(text)
        except ValueError:
            stop = self._message.get("stop_reason")
            if stop in ("tool_use", "pause_turn"):
                raise
            block["input"] = _fragment(text)
            if stop == "end_turn":  # Nothing else would show that it was cut.
                self._message["incomplete_content"] = [self._blocks.pop(index)]


def _fragment(text: str) -> Any:
    try:
        return from_json(text, allow_partial=True)
    except ValueError:
        return {}
