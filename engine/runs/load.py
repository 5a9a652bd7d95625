"""Bringing an export into a store."""

import secrets
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import RunExists
from ...states.run import Run
from ..journal.append import extended, insert, taken
from ..journal.rows import to_entries
from ..store import Store
from ..store.connection import Connection
from ..store.schema import Entry
from .export import PathLike
from .recording import read_export


def load(store: Store, path: PathLike) -> Run[Any]:
    recording = read_export(path)
    loaded: dict[str, tuple[Run[Any], list[Entry]]] = {}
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
        loaded[run_id] = to_entries(extended(events, changes))

    def insert_all(tables: Connection) -> None:
        for run, entries in loaded.values():
            if not insert(run, entries, tables):
                raise RunExists(run.id)

    try:
        store.write(insert_all)
    except RunExists as clash:
        raise taken(store, str(clash)) from None
    return loaded[recording.root][0]
