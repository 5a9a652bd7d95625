"""A run as one JSON Lines file: a header, the journals of the run and its sub-agents, and an end line."""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json, to_json

from ...states import events as ev
from ...states import fold
from ...states.errors import IllegalTransition, InvalidInput, InvalidRecording, RunExists
from ...states.history import blocks_of
from ...states.run import Content, Run
from ..journal.codec import parse
from ..journal.reader import insert, not_found, read_events, settled, stamped, taken, to_entries
from ..model.client import check_shape
from ..redaction import map_text
from ..store import Store
from ..store.base import Connection

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_CHARS = 128_000_000

PathLike = str | os.PathLike[str]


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


def _family(store: Store, run_id: str) -> list[str]:
    settled(store, run_id)
    ids = store.read(lambda tables: tables.head(run_id) and tables.family(run_id), None)
    if not ids:
        raise not_found(store, run_id)
    return list(ids)


def find(store: Store, name: PathLike, is_id: bool = False) -> Recording:
    """An exported file, or else the run with that id."""
    if is_id or (isinstance(name, str) and not name.endswith(".jsonl") and not os.path.isfile(name)):
        return Recording({member: list(read_events(store, member)) for member in _family(store, str(name))})
    return read(name)


def lines(store: Store, run_id: str, mask: Callable[[str], str] | None) -> Iterator[bytes]:
    """Without a mask the export is exact, tracebacks included."""
    family, total, redacted = _family(store, run_id), 0, False
    yield to_json({"stateloop": ev.FORMAT, "run": run_id}) + b"\n"
    for member in family:
        for seq, event in enumerate(read_events(store, member), 1):
            data = event.model_dump(mode="json", exclude=ev.unset(event) | ({"traceback"} if mask else set()))
            masked = map_text(data, mask) if mask else data
            total, redacted = total + 1, redacted or masked != data
            yield to_json({"run": member, "seq": seq, "event": masked}) + b"\n"
    yield to_json({"end": total, "redacted": redacted}) + b"\n"


def _is_replaceable(file: Path) -> bool:
    if not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as existing:
        start = existing.read(64)
        return not start or b'"stateloop":' in start
    return False


def export(store: Store, run_id: str, path: PathLike, mask: Callable[[str], str] | None) -> None:
    target = Path(os.path.realpath(path))
    if target.exists() and not _is_replaceable(target):
        raise InvalidInput(f"{os.fspath(path)} exists, and is not an earlier export. Export to another path.")
    _family(store, run_id)
    # A failure halfway must not destroy an earlier export.
    draft = target.with_name(f".{secrets.token_hex(4)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o666 if mask else 0o600)) as file:
            file.writelines(lines(store, run_id, mask))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InvalidInput(f"{os.fspath(path)} cannot be written: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def read(path: PathLike) -> Recording:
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
        if events:
            fold.apply(self._runs[run_id], event)
        else:
            self._runs[run_id] = fold.begin(event)
        events.append(event)

    def _check_families(self) -> None:
        earlier: set[str | None] = set()
        for run_id, run in self._runs.items():
            strays = [call.child for call in run.calls if call.child and not call.child.startswith(f"{run_id}/")]
            if run.id != run_id or strays or (earlier and run.parent not in earlier):
                raise ValueError(f"run {run_id!r} does not belong with the others in the file")
            if not (run_id and f"{run_id}{run.agent}".isprintable() and abs(run.usage.total_tokens) < 2**62):
                raise ValueError(f"run {run_id!r} has an impossible name or token count")
            earlier.add(run_id)


def _check_content(event: ev.Event) -> None:
    if isinstance(event, ev.Replied):
        check_shape(event.message)
        return
    fields = event.__dict__
    held: list[Content] = [fields[name] for name in ("prompt", "message", "content") if fields.get(name)]
    for content in (*held, *(fields.get("results") or {}).values()):
        for block in blocks_of(content):
            if not isinstance(block["text" if block["type"] == "text" else "type"], str):
                raise ValueError("a content block is malformed")


def load(store: Store, path: PathLike) -> Run[Any]:
    recording = read(path)
    loaded: dict[str, tuple[Run[Any], Any]] = {}
    # Children first, since loading changes what they wait for and their parents show it.
    for run_id, events in reversed(recording.journals.items()):
        run = fold.fold(events)
        changes: list[ev.Event] = [
            ev.ChildChanged(child=call.child, pending=tuple(loaded[call.child][0].pending))
            for call in run.calls
            if call.child in loaded and call.child
        ]
        parent = None if run_id == recording.root else run.parent
        changes.append(ev.Loaded(nonce=secrets.token_hex(12), parent=parent, redacted=recording.redacted))
        loaded[run_id] = to_entries([*events, *stamped(changes)])

    def insert_all(tables: Connection) -> None:
        for run, entries in loaded.values():
            if not insert(run, entries, tables):
                raise RunExists(run.id)

    try:
        store.write(insert_all)
    except RunExists as clash:
        raise taken(store, str(clash)) from None
    return loaded[recording.root][0]
