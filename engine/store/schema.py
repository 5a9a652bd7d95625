"""The tables, and their rows as Python holds them.

`events.body` is the record. Every other column, and the `runs` table, is an index or a cache derived from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...states.table import WORKING

SCHEMA = (
    """CREATE TABLE runs (
        id TEXT NOT NULL PRIMARY KEY, agent TEXT, parent TEXT, title TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        state TEXT NOT NULL, reason TEXT, steps INTEGER NOT NULL, tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION, due INTEGER NOT NULL, state_group TEXT NOT NULL,
        seq INTEGER NOT NULL, epoch INTEGER NOT NULL, owner TEXT, current_phase TEXT)""",
    "CREATE INDEX runs_by_age ON runs (created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_state ON runs (state_group, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_agent ON runs (agent, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX runs_due ON runs (agent) WHERE due = 1",
    """CREATE TABLE events (
        run TEXT NOT NULL, seq INTEGER NOT NULL, step INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL,
        outcome TEXT, tool TEXT, seconds DOUBLE PRECISION, tokens BIGINT, cost DOUBLE PRECISION,
        snapshot TEXT, body TEXT NOT NULL, message_id TEXT, phase TEXT, next_phase TEXT,
        PRIMARY KEY (run, seq))""",
    "CREATE INDEX events_by_time ON events (at) WHERE outcome IS NOT NULL",
    "CREATE INDEX events_with_snapshot ON events (run, step, seq) WHERE snapshot IS NOT NULL",
    "CREATE INDEX events_by_message ON events (run, message_id) WHERE message_id IS NOT NULL",
    "CREATE TABLE store (id TEXT NOT NULL, format INTEGER NOT NULL)",
    "CREATE TABLE pruned (run TEXT NOT NULL PRIMARY KEY)",
)


class Entry(NamedTuple):
    """One event, ready to insert. `outcome` to `cost`, and the phases, serve the statistics."""

    step: int
    at: float
    outcome: str | None
    tool: str | None
    seconds: float | None
    tokens: int | None
    cost: float | None
    snapshot: str | None
    """Now and then, the run after this event, so that a reader can start there."""
    body: str
    message_id: str | None
    phase: str | None
    """The phase in which it happened."""
    next_phase: str | None
    """Where a move led."""


class Label(NamedTuple):
    """The part of a run's row that never changes."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    created: float


class Tally(NamedTuple):
    """The part of a run's row that follows its journal."""

    updated: float
    state: str
    reason: str | None
    steps: int
    tokens: int
    cost: float | None
    current_phase: str | None
    """Format 1 has a `phase` column with another meaning."""
    due: int
    """1 if a worker should drive the run; 2 once that has been passed on to Temporal."""
    state_group: str
    """The state, or `working` for both working ones, so that a step rewrites no index of this table."""


class Head(NamedTuple):
    """How long a journal is, and who may extend it."""

    seq: int
    epoch: int
    """It rises whenever the run changes hands."""
    owner: str | None


class FencedAppend(NamedTuple):
    """A driver's append. It takes effect only if the run's row is exactly as that driver last saw it."""

    run_id: str
    head: Head
    tally: Tally
    entries: Sequence[Entry]
    release: bool
    """The driver lets go of the run with it."""


RUN_COLUMNS = (*Label._fields, *Tally._fields, *Head._fields)
EVENT_COLUMNS = ("run", "seq", *Entry._fields)
EventRow = tuple[str | float | None, ...]


def group_of(state: str) -> str:
    return "working" if state in WORKING else str(state)


def event_rows(run_id: str, after: int, entries: Sequence[Entry]) -> list[EventRow]:
    """In the order of `EVENT_COLUMNS`."""
    return [(run_id, seq, *entry) for seq, entry in enumerate(entries, after + 1)]
