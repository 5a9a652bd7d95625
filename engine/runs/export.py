"""Writing a run as one JSON Lines file: a header, the journals of the run and its sub-agents, and an end line."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from ...states import events as ev
from ...states.errors import InvalidInput
from ..journal.codec import unset
from ..journal.reader import Pages, not_found, settled
from ..redaction import EventMasker
from ..store import Store

PathLike = str | os.PathLike[str]


def family_of(store: Store, run_id: str) -> list[str]:
    """The ids of a run and its sub-agents, parents first."""
    settled(store, run_id)
    ids = store.read(lambda tables: tables.head(run_id) and tables.family(run_id), None)
    if not ids:
        raise not_found(store, run_id)
    return list(ids)


def lines(store: Store, run_id: str, mask: Callable[[str], str] | None) -> Iterator[bytes]:
    """Without a mask the export is exact, tracebacks included."""
    family = family_of(store, run_id)
    masker = EventMasker(mask) if mask else None
    total = 0
    redacted = False
    yield to_json({"stateloop": ev.FORMAT, "run": run_id}) + b"\n"
    for member in family:
        for seq, event in enumerate(Pages(store, member), 1):
            data = event.model_dump(mode="json", exclude=unset(event) | ({"traceback"} if mask else set()))
            masked = masker.event(data) if masker else data
            total += 1
            redacted |= masked != data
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
    family_of(store, run_id)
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
