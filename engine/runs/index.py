"""What the store's index says of runs, with no journal read."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from ...states.errors import InvalidInput, RunNotFinished
from ...states.history import Json
from ...states.table import WORKING, Reason, State
from ..inputs import checked_tags
from ..journal.reader import not_found
from ..journal.terms import tag_terms, word_terms
from ..store import Store
from ..store.listing import Filter, has_unindexed, listing
from ..store.schema import Due
from ..store.tables import Tables

POLL_SECONDS = 0.1
MAX_SEARCH_CHARS = 200
REASONS = (*(reason for kind in get_args(Reason) for reason in get_args(kind)), "decided")


@dataclass(slots=True)
class RunInfo:
    """A row of the index."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    """The start of its prompt."""
    state: State
    phase: str | None
    reason: str | None
    """The run's, or `decided` for a paused run that has had what it paused for."""
    steps: int
    tokens: int
    cost: float | None
    created_at: float
    updated_at: float
    events: int
    """The length of its journal."""
    live: bool
    """A process is driving it now."""
    queued: bool
    """It waits for a worker."""
    submitted: bool
    """The workers are to drive it, or to take it over."""
    tags: dict[str, str]

    @property
    def interrupted(self) -> bool:
        """Its driver has gone in the middle of the work, and no worker is to take it over."""
        return self.state in WORKING and not self.live and not self.queued


def _info(store: Store, tables: Tables, row: Json) -> RunInfo:
    same = {name: row[name] for name in ("id", "agent", "parent", "title", "reason", "steps", "tokens", "cost")}
    submitted = row["due"] in (Due.NOW, Due.PASSED_ON)
    return RunInfo(
        **same,
        state=State(row["state"]),
        phase=row["current_phase"],
        created_at=row["created"],
        updated_at=row["updated"],
        events=row["seq"],
        live=store.is_live(tables, row["id"], row["owner"]),
        submitted=submitted,
        queued=submitted and row["owner"] is None,
        tags=json.loads(row["tags"] or "{}"),
    )


def info(store: Store, run_id: str) -> RunInfo:
    def query(tables: Tables) -> RunInfo | None:
        row = tables.row(run_id)
        return _info(store, tables, row) if row else None

    found = store.read(query, None)
    if found is None:
        raise not_found(store, run_id)
    return found


def find(store: Store, wanted: Filter, limit: int, offset: int) -> list[RunInfo]:
    return store.read(lambda tables: [_info(store, tables, row) for row in listing(tables, wanted, limit, offset)], [])


def terms_for(store: Store, tags: Mapping[str, str] | None, text: str | None) -> list[str]:
    """For a search."""
    terms = [] if tags is None else tag_terms(checked_tags(tags))
    if text is None:
        return terms
    if not isinstance(text, str) or len(text) > MAX_SEARCH_CHARS or not (words := word_terms(text)):
        raise InvalidInput(f"Search for one or more words, in at most {MAX_SEARCH_CHARS} characters.")
    if store.read(has_unindexed, False):
        raise InvalidInput(
            f"{store.name} has runs of an earlier stateloop, which a search would miss. Run `stateloop reindex` once."
        )
    return [*terms, *sorted(words)]


class Patience:
    """How long a caller will wait for a run to rest."""

    def __init__(self, run_id: str, timeout: float | None) -> None:
        self._run_id = run_id
        self._timeout = timeout
        self._began = time.monotonic()

    def check(self) -> None:
        timeout = self._timeout
        if timeout is not None and time.monotonic() - self._began > timeout:
            raise RunNotFinished(f"Run {self._run_id!r} has not come to rest in {timeout:g} s. Is a worker running?")


def until_at_rest(store: Store, run_id: str, timeout: float | None) -> Iterator[RunInfo]:
    """Yields after each look at the run, the last time when it has found the run at rest."""
    patience = Patience(run_id, timeout)
    while True:
        yield (now := info(store, run_id))
        if not (now.live or now.submitted):
            return
        patience.check()
        time.sleep(POLL_SECONDS)
