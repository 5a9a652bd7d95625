"""Reading the journals of a run and its sub-agents into memory, from an export or a store."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import IO, Any

from pydantic_core import from_json, to_json

from ...states import events as ev
from ...states import fold
from ...states.errors import IllegalTransition, InvalidRecording
from ...states.history import Content, Json, blocks_of
from ...states.run import Run
from ..journal.codec import parse
from ..journal.format_1 import Migration
from ..journal.reader import Pages
from ..model.replies import check_shape
from ..store import Store
from .export import PathLike, family_of

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_CHARS = 128_000_000


@dataclass
class Recording:
    journals: dict[str, list[ev.Event]] = field(default_factory=dict)
    """By run id, the top run first and parents before their children."""
    redacted: bool = False

    @property
    def root(self) -> str:
        return next(iter(self.journals))

    @property
    def events(self) -> list[ev.Event]:
        return self.journals[self.root]


def find_recording(store: Store, name: PathLike, is_id: bool = False) -> Recording:
    """An exported file, or else the run with that id."""
    if is_id or (isinstance(name, str) and not name.endswith(".jsonl") and not os.path.isfile(name)):
        return Recording({member: list(Pages(store, member)) for member in family_of(store, str(name))})
    return read_export(name)


def read_export(path: PathLike) -> Recording:
    reader = _Reader()
    try:
        if os.stat(path).st_size > MAX_FILE_BYTES:
            raise InvalidRecording(f"{os.fspath(path)} is over {MAX_FILE_BYTES // 10**9} GB, the most that loads.")
        with open(path, encoding="utf-8-sig") as file:
            return reader.read(file)
    except OSError as error:
        raise InvalidRecording(f"{os.fspath(path)} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        problem = "the text from about here on is not UTF-8"
    except fold.MALFORMED as error:
        problem = str(error) if isinstance(error, ValueError | IllegalTransition) else f"it is malformed ({error!r})"
    raise InvalidRecording(
        f"{os.fspath(path)}, line {reader.line}: {problem[:400]}. Restore the file, or export the run again."
    )


class _Reader:
    """Folds as it reads, so that whatever it returns is a journal that the rest of the code can trust."""

    def __init__(self) -> None:
        self.line = 0
        self._recording = Recording()
        self._runs: dict[str, Run[Any]] = {}
        self._migrations: defaultdict[str, Migration] = defaultdict(Migration)

    def _objects(self, file: IO[str]) -> Iterator[Any]:
        for self.line in count(1):
            text = file.readline(MAX_LINE_CHARS)
            if len(text) >= MAX_LINE_CHARS:
                raise ValueError(f"it is longer than {MAX_LINE_CHARS:,} characters")
            if not text:
                return
            if not text.isspace():
                try:
                    yield from_json(text, allow_inf_nan=False)
                except ValueError as error:
                    raise ValueError(f"it is not one whole JSON value ({error})".replace("line 1 ", "")) from None

    def read(self, file: IO[str]) -> Recording:
        objects = self._objects(file)
        header = next(objects, None)
        if not isinstance(header, dict) or "stateloop" not in header:
            raise ValueError("this is not the first line of a stateloop export")
        if header["stateloop"] not in range(1, ev.FORMAT + 1):
            raise ValueError(f"it has format {header['stateloop']!r}, and this stateloop reads up to {ev.FORMAT}")
        for total, entry in enumerate(objects):
            if "end" in entry:
                if entry["end"] != total or not total:
                    raise ValueError(f"the file should hold {entry['end']} events, and has {total} before its end")
                if any(True for _ in objects):
                    raise ValueError("there is more after the end line")
                self._check_families()
                self._recording.redacted = bool(entry["redacted"])
                return self._recording
            self._add(entry["run"], entry["seq"], entry["event"])
        raise ValueError("the file is cut short; it has no end line")

    def _add(self, run_id: str, seq: int, data: Any) -> None:
        events = self._recording.journals.setdefault(run_id, [])
        if seq != len(events) + 1:
            raise ValueError(f"event {len(events) + 1} of run {run_id!r} belongs here, not event {json.dumps(seq)}")
        event = parse(to_json(data))
        _check_content(event)
        self._migrations[run_id].upgrade(event)
        if events:
            fold.apply(self._runs[run_id], event)
        else:
            self._runs[run_id] = fold.begin(event)
        if getattr(event, "repair", None):
            _check_blocks(message["content"] for message in self._runs[run_id].messages)
        events.append(event)

    def _check_families(self) -> None:
        earlier: set[str | None] = set()
        for run_id, run in self._runs.items():
            # A fork's finished calls name the original's sub-agents.
            children = [call.child for call in run.calls if call.child and call.status != "done"]
            strays = [child for child in children if not child.startswith(f"{run_id}/")]
            if run.id != run_id or strays or (earlier and run.parent not in earlier):
                raise ValueError(f"run {run_id!r} does not belong with the others in the file")
            if not (run_id and f"{run_id}{run.agent}".isprintable() and abs(run.usage.total_tokens) < 2**62):
                raise ValueError(f"run {run_id!r} has an impossible name or token count")
            earlier.add(run_id)


def _check_content(event: ev.Event) -> None:
    fields: Json = event.__dict__ | {"words": event.ruling.words}
    if isinstance(event, ev.Replied):
        check_shape(fields.pop("message"))
        check_shape({"content": event.kept})
    held: list[Content] = [fields[name] for name in ("prompt", "message", "content", "words") if fields.get(name)]
    _check_blocks([*held, *(fields.get("results") or {}).values()])


def _check_blocks(contents: Iterable[Content]) -> None:
    for content in contents:
        for block in blocks_of(content):
            if not isinstance(block["text" if block["type"] == "text" else "type"], str):
                raise ValueError("a content block is malformed")
