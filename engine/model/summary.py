"""The messages that ask for a summary of a run's older turns."""

import json
from bisect import bisect_right

from pydantic_core import to_json

from ...states import history
from ...states.history import Json
from ...states.rulebook import RULEBOOK
from ...states.run_state import RunState
from ...tools.blocks import MEDIA

SECOND_REQUEST = " Do not go on with the task. Reply with the summary alone, as text."
MIN_CLIP_CHARS = 50
# Left free for the words that ask for the summary.
REQUEST_BYTES = 600
UNREADABLE_FIELDS = ("encrypted_content", "encrypted_index", "signature", "cache_control")


def is_last_summary_try(run: RunState) -> bool:
    """A model that keeps trying to call tools gets a transcript, and no tools."""
    return run.purpose == "summary" and run.tries.discards >= RULEBOOK.bounds.discards


def summary_messages(run: RunState) -> list[Json]:
    window = run.window
    older = run.messages[: window.summary_cut]
    if window.summary_clip:
        older = [history.user(_transcript(older, window.summary_clip))]
    elif is_last_summary_try(run):
        media = [
            block for message in older for block in history.flattened(message["content"]) if block["type"] in MEDIA
        ]
        older = [history.user([history.text_block(_transcript(older, None)), *media])]
    words = max(100, min(2_000, window.size // 20, run.limits.max_tokens // 4))
    request = window.summary_request.replace("{words}", str(words)) + (SECOND_REQUEST if run.tries.discards else "")
    return [*older, history.user(request)]


def clip_for(messages: list[Json], room: float) -> int:
    """The most characters of each text with which a transcript takes no more than `room` bytes."""
    longest = len(_transcript(messages, None))
    clips = range(MIN_CLIP_CHARS, max(longest, MIN_CLIP_CHARS) + 1)
    room -= REQUEST_BYTES
    first_too_long = bisect_right(clips, room, key=lambda clip: len(to_json(_transcript(messages, clip))))
    return clips[max(0, first_too_long - 1)]


def _transcript(messages: list[Json], chars: int | None) -> str:
    """The messages as plain text, each block cut to `chars`."""
    lines = [
        f"{message['role']}: {text if chars is None or len(text) <= chars else text[:chars] + ' [cut]'}"
        for message in history.without_thinking(messages)
        for text in map(_as_text, history.blocks_of(message["content"]))
    ]
    return "\n".join(["A transcript of the conversation:", *lines])


def _as_text(block: Json) -> str:
    if block["type"] == "tool_result":
        return "\n".join(map(_as_text, history.blocks_of(block.get("content", ""))))
    if block["type"] in ("text", "tool_use", *history.SERVER_CALLS):
        return history.describe(block)
    return json.dumps(_readable(block), ensure_ascii=False)


def _readable(value: object) -> object:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    left_out = (*UNREADABLE_FIELDS, "data") if value.get("type") == "base64" else UNREADABLE_FIELDS
    return {key: _readable(item) for key, item in value.items() if key not in left_out}
