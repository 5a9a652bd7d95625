"""The tables, and their rows as Python holds them.

`events.body` is the record. Every other column, and the tables `runs` and `terms`, is an index or a cache derived
from it. `signals` holds what has yet to reach a journal.
"""

from collections.abc import Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from ...states.table import WORKING


class Due(IntEnum):
    """What Temporal has yet to be told of a submitted run."""

    NOTHING = 0
    NOW = 1
    PASSED_ON = 2
    LATER = 3


NEW_IN_FORMAT_2 = (
    "CREATE INDEX runs_by_state ON runs (state_group, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_due_time ON runs (agent, due_at) WHERE due_at IS NOT NULL",
    f"CREATE INDEX runs_timed ON runs (agent) WHERE due = {Due.LATER:d}",
    "CREATE INDEX events_with_snapshot ON events (run, step, seq) WHERE snapshot IS NOT NULL",
    "CREATE INDEX events_by_message ON events (run, message_id) WHERE message_id IS NOT NULL",
    "CREATE INDEX events_by_wait ON events (wait_key, run) WHERE wait_key IS NOT NULL",
    """CREATE TABLE terms (
        term TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, run TEXT NOT NULL, PRIMARY KEY (term, created, run))""",
    "CREATE INDEX terms_by_run ON terms (run)",
    """CREATE TABLE signals (
        wait_key TEXT NOT NULL, digest TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, body TEXT, sender TEXT,
        PRIMARY KEY (wait_key, digest))""",
    "CREATE INDEX signals_by_age ON signals (at)",
    "CREATE INDEX signals_kept ON signals (wait_key, at) WHERE body IS NOT NULL",
)
SCHEMA = (
    """CREATE TABLE runs (
        id TEXT NOT NULL PRIMARY KEY, agent TEXT, parent TEXT, title TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        state TEXT NOT NULL, reason TEXT, steps INTEGER NOT NULL, tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION, due INTEGER NOT NULL, state_group TEXT NOT NULL,
        seq INTEGER NOT NULL, epoch INTEGER NOT NULL, owner TEXT, current_phase TEXT,
        tags TEXT, due_at DOUBLE PRECISION)""",
    "CREATE INDEX runs_by_age ON runs (created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_agent ON runs (agent, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
    f"CREATE INDEX runs_due ON runs (agent) WHERE due = {Due.NOW:d}",
    """CREATE TABLE events (
        run TEXT NOT NULL, seq INTEGER NOT NULL, step INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL,
        outcome TEXT, tool TEXT, seconds DOUBLE PRECISION, tokens BIGINT, cost DOUBLE PRECISION,
        snapshot TEXT, body TEXT NOT NULL, message_id TEXT, phase TEXT, next_phase TEXT, wait_key TEXT,
        PRIMARY KEY (run, seq))""",
    "CREATE INDEX events_by_time ON events (at) WHERE outcome IS NOT NULL",
    "CREATE TABLE store (id TEXT NOT NULL, format INTEGER NOT NULL)",
    "CREATE TABLE pruned (run TEXT NOT NULL PRIMARY KEY)",
    *NEW_IN_FORMAT_2,
)
# In `terms`, it marks a run of format 1 whose words have yet to be put there.
UNINDEXED = "?"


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
    wait_key: str | None
    """That of the wait which it began, until a signal finds the wait over."""
    terms: Sequence[str] = ()
    """Its tags and words, by which the run can be found. They are rows of their own table."""


class Label(NamedTuple):
    """The part of a run's row that never changes."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    created: float
    tags: str | None
    """As JSON."""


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
    """A `Due`."""
    due_at: float | None
    """The time from which a worker has something to do for it."""
    state_group: str
    """The state, or `working` for both working ones, so that a step rewrites no index of this table."""


class Head(NamedTuple):
    """How long a journal is, and who may extend it."""

    seq: int
    epoch: int
    """It rises whenever the run changes hands."""
    owner: str | None


class FencedAppend(NamedTuple):
    """A driver's append. It takes effect only if the run's row is exactly as that driver last saw it.

    Its entries have no terms, since a user's words come with a claim or from outside.
    """

    run_id: str
    head: Head
    tally: Tally
    entries: Sequence[Entry]
    release: bool
    """The driver lets go of the run with it."""


RUN_COLUMNS = (*Label._fields, *Tally._fields, *Head._fields)
ENTRY_COLUMNS = tuple(name for name in Entry._fields if name != "terms")
EVENT_COLUMNS = ("run", "seq", *ENTRY_COLUMNS)
_columns_of = attrgetter(*ENTRY_COLUMNS)
EventRow = tuple[str | float | None, ...]


def group_of(state: str) -> str:
    return "working" if state in WORKING else str(state)


def event_rows(run_id: str, after: int, entries: Sequence[Entry]) -> list[EventRow]:
    """In the order of `EVENT_COLUMNS`."""
    return [(run_id, seq, *_columns_of(entry)) for seq, entry in enumerate(entries, after + 1)]
