"""Changes to a history that get a run past what the API will not take. Each leaves a note where something was."""

import re
from collections.abc import Callable

from pydantic_core import to_json

from ...states import events as ev
from ...states import history
from ...states.history import Json
from ...states.run_state import RunState
from ...tools.blocks import has_citations
from ...tools.content import CITABLE
from .error_codes import Fault
from .errors import ApiError

KEPT_CHARS = 1_000
MAX_WHY_CHARS = 300

Found = dict[tuple[int, ...], Json]
"""Blocks, by the index of their message and their place in its content."""


def _has_source(*forms: str) -> Callable[[Json], bool]:
    return lambda block: block["type"] in ("image", "document") and (block.get("source") or {}).get("type") in forms


SUSPECTS: dict[Fault, Callable[[Json], bool]] = {
    "media": _has_source("base64", "url", "file", "content"),
    "urls": _has_source("url"),
    "files": lambda block: block["type"] == "container_upload" or _has_source("file")(block),
    "documents": lambda block: block["type"] in ("document", "search_result"),
    "compaction": lambda block: block["type"] == "compaction",
    "tool-references": lambda block: block["type"] == "tool_reference",
}


def plan_repair(run: RunState, error: ApiError, why: str) -> ev.Repair | None:
    """`None` if the history holds nothing that the error could be about. `why` is its text, with no credentials."""
    if error.fault == "thinking":
        return ev.Repair({}, drops_thinking=True) if history.count_thinking(run.messages) else None
    if error.fault == "notices":
        return ev.Repair({}, history.count_thinking(run.messages) > 0, drops_notices=True) if run.hides_tools else None
    if error.fault == "call-ids":
        edits = _unique_ids(run.messages)
    elif error.fault:
        sent = run.messages[: run.window.summary_cut]
        suspects = {place: block for place, block in _blocks(sent).items() if SUSPECTS[error.fault](block)}
        edits = {_path(place): _note(block, why) for place, block in _culprits(sent, suspects, error).items()}
    else:
        return None
    return _repair(run, edits) if edits else None


def plan_trim(run: RunState) -> ev.Repaired | None:
    """Cut the largest message that the model never got to read, once a smaller one has come after it."""
    first = _first_unread(run.messages)
    opening = history.blocks_of(run.inbox.opening or run.prompt)
    if first == 0 and history.blocks_of(run.messages[0]["content"]) != opening:  # It holds a summary.
        first = 1
    unread = [index for index in range(first, len(run.messages)) if run.messages[index] != run.course.notice]
    sizes = {index: len(to_json(run.messages[index])) for index in unread}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None or largest == unread[-1] or sizes[largest] < 4 * KEPT_CHARS:
        return None
    text = history.describe_all(run.messages[largest]["content"])[: KEPT_CHARS // 2]
    text = re.sub(r"[!-~]+\Z", "", text)  # An export's masks would miss half a key.
    note = f"[The rest of this message was left out, since its {sizes[largest]:,} bytes do not fit the context window.]"
    edits = {f"{largest}.content": f"{text}\n{note}"}
    return ev.Repaired(why="a message does not fit the window", repair=_repair(run, edits))


def plan_citations(run: RunState) -> ev.Repaired:
    """The API takes citations on all the blocks of a kind, or on none. Later ones follow the first."""
    settings: dict[str, bool] = {}
    edits = {}
    for place, block in _blocks(run.messages).items():
        if block["type"] in CITABLE and settings.setdefault(block["type"], has_citations(block)) != has_citations(
            block
        ):
            edits[f"{_path(place)}.citations"] = {"enabled": settings[block["type"]]}
    return ev.Repaired(why="citations are enabled on only some blocks", repair=_repair(run, edits))


def _repair(run: RunState, edits: Json) -> ev.Repair:
    """Thinking is bound to all that came before it."""
    earliest = min(int(path.partition(".")[0]) for path in edits)
    return ev.Repair(edits, drops_thinking=history.count_thinking(run.messages[earliest:]) > 0)


def _first_unread(messages: list[Json]) -> int:
    return next((index for index in range(len(messages), 0, -1) if messages[index - 1]["role"] == "assistant"), 0)


def _blocks(messages: list[Json]) -> Found:
    found: Found = {}
    for index, message in enumerate(messages):
        for position, block in enumerate(history.blocks_of(message["content"])):
            found[index, position] = block
            if block["type"] == "tool_result":
                inner = history.blocks_of(block.get("content", ""))
                found |= {(index, position, at): item for at, item in enumerate(inner)}
    return found


def _path(place: tuple[int, ...]) -> str:
    return ".content.".join(map(str, place))


def _culprits(sent: list[Json], suspects: Found, error: ApiError) -> Found:
    """Those that the error names. Failing that, those that are new since the API last took the history, or else all."""
    named = [tuple(int(part) for part in path.split(".") if part.isdecimal()) for path in error.paths]
    starts = {indexes[:length] for indexes in named for length in (2, 3)}
    first_new = _first_unread(sent)
    narrowings: list[Callable[[tuple[int, ...], Json], bool]] = [
        lambda place, block: place in starts,
        lambda place, block: bool(address := _address(block)) and address in str(error),
        lambda place, block: place[0] >= first_new,
    ]
    for is_culprit in narrowings:
        if found := {place: block for place, block in suspects.items() if is_culprit(place, block)}:
            return found
    return suspects


def _address(block: Json) -> str:
    """The URL, file id or tool that a block refers to."""
    source = block.get("source")
    fields = source if isinstance(source, dict) else block
    return str(fields.get("url") or fields.get("file_id") or fields.get("tool_name") or "")


def _note(block: Json, why: str) -> Json:
    what = " ".join(filter(None, (block["type"], _address(block)[:MAX_WHY_CHARS])))
    return history.text_block(f"[{what} left out, since {why[:MAX_WHY_CHARS]}]")


def _unique_ids(messages: list[Json]) -> Json:
    """For an endpoint that uses an id again in a later reply. Results are in the order of their calls."""
    edits: Json = {}
    ids: set[str] = set()
    for index, message in enumerate(messages):
        blocks = history.blocks_of(message["content"])
        calls = [(at, block) for at, block in enumerate(blocks) if block["type"] == "tool_use"]
        for position, (at, block) in enumerate(calls):
            call_id = history.unused_id(block["id"], ids, index)
            ids.add(call_id)
            if call_id != block["id"]:
                edits[f"{index}.content.{at}.id"] = call_id
                edits[f"{index + 1}.content.{position}.tool_use_id"] = call_id
    return edits
