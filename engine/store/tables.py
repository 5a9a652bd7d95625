"""The tables and every statement on them, in SQL that both databases take.

`events.body` is the record. Every other column, and the `runs` table, is an index derived from it.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...states.events import FORMAT
from ...states.table import WORKING

Statement = tuple[str, Sequence[Any]]

SCHEMA = (
    """CREATE TABLE runs (
        id TEXT NOT NULL PRIMARY KEY, agent TEXT, parent TEXT, title TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        state TEXT NOT NULL, reason TEXT, steps INTEGER NOT NULL, tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION, due INTEGER NOT NULL, phase TEXT NOT NULL,
        seq INTEGER NOT NULL, epoch INTEGER NOT NULL, owner TEXT)""",
    "CREATE INDEX runs_by_age ON runs (created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_phase ON runs (phase, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_agent ON runs (agent, created) WHERE parent IS NULL",
    "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX runs_due ON runs (agent) WHERE due = 1",
    """CREATE TABLE events (
        run TEXT NOT NULL, seq INTEGER NOT NULL, step INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL,
        outcome TEXT, tool TEXT, seconds DOUBLE PRECISION, tokens BIGINT, cost DOUBLE PRECISION,
        mark TEXT, body TEXT NOT NULL, format INTEGER NOT NULL, PRIMARY KEY (run, seq))""",
    "CREATE INDEX events_by_time ON events (at) WHERE outcome IS NOT NULL",
    "CREATE INDEX events_marked ON events (run, step) WHERE mark IS NOT NULL",
    "CREATE TABLE store (id TEXT NOT NULL, format INTEGER NOT NULL)",
    "CREATE TABLE pruned (id TEXT NOT NULL PRIMARY KEY)",
)


class Entry(NamedTuple):
    """One event, ready to insert."""

    step: int
    at: float
    outcome: str | None
    tool: str | None
    seconds: float | None
    tokens: int | None
    cost: float | None
    mark: str | None
    """Now and then, the run after this event without its messages, so that a reader can start there."""
    body: str
    format: int = FORMAT
    """That of the process which wrote the row. One of format 1 leaves it out, and is refused."""


class Label(NamedTuple):
    """The part of a run's row that never changes."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    created: float


class Standing(NamedTuple):
    """The part of a run's row that follows its journal."""

    updated: float
    state: str
    reason: str | None
    steps: int
    tokens: int
    cost: float | None
    due: int
    """1 if a worker should drive the run; 2 once that has been passed on to Temporal."""
    phase: str
    """The state, or `working` for both working ones, so that a step rewrites no index of this table."""


class Head(NamedTuple):
    """How long a journal is, and who may extend it."""

    seq: int
    epoch: int
    owner: str | None


class Advance(NamedTuple):
    """A driver's append. It takes effect only if the run's row is exactly as that driver last saw it."""

    run_id: str
    head: Head
    standing: Standing
    entries: Sequence[Entry]
    release: bool


def phase_of(state: str) -> str:
    return "working" if state in WORKING else str(state)


def _marks(count: int) -> str:
    return ", ".join("?" * count)


LISTED = (*Label._fields, *Standing._fields, *Head._fields)
_INSERT_RUN = f"INSERT INTO runs ({', '.join(LISTED)}) VALUES ({_marks(len(LISTED))}) ON CONFLICT DO NOTHING"
_EVENT_COLUMNS = ", ".join(("run", "seq", *Entry._fields))
_EVENT_MARKS = _marks(2 + len(Entry._fields))
_INSERT_EVENT = f"INSERT INTO events ({_EVENT_COLUMNS}) VALUES ({_EVENT_MARKS})"
_SET = "UPDATE runs SET seq = ?, updated = ?, state = ?, reason = ?, steps = ?, tokens = ?, cost = ?"
_SET_ALL = f"{_SET}, due = ?, phase = ?"
_FENCE = "WHERE id = ? AND seq = ? AND epoch = ? AND owner = ?"
_INSERT_FENCED = f"INSERT INTO events ({_EVENT_COLUMNS}) SELECT {_EVENT_MARKS} FROM runs {_FENCE}"


def statements_for(advance: Advance) -> list[Statement]:
    """They need no answer in between. The last changes a row if the append took effect."""
    run_id, head, standing, entries, release = advance
    fence = (run_id, *head)
    inserts = [(_INSERT_FENCED, (run_id, seq, *entry, *fence)) for seq, entry in enumerate(entries, head.seq + 1)]
    # Setting a column rewrites its index even if the value is the same.
    sql, values = (f"{_SET_ALL}, owner = NULL", standing[:]) if release else (_SET, standing[:-2])
    return [*inserts, (f"{sql} {_FENCE}", (head.seq + len(entries), *values, *fence))]


class Tables(ABC):
    """One connection's view of the store."""

    LOCK_ROW = ""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """Run a statement with `?` placeholders, and return its cursor."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def is_present(self, owner: str) -> bool:
        """Whether the process that holds this token is still there."""

    def create_schema(self) -> None:
        for statement in SCHEMA:
            self.execute(statement)
        self.execute("INSERT INTO store (id, format) VALUES (?, ?)", (secrets.token_hex(6), FORMAT))

    def identity(self, lock: bool = False) -> tuple[str, int]:
        """The store's random id, and its format."""
        store_id, found = self.execute("SELECT id, format FROM store" + (self.LOCK_ROW if lock else "")).fetchone()
        return store_id, found

    def set_format(self, number: int) -> None:
        self.execute("UPDATE store SET format = ?", (number,))

    def add_required_column(self, table: str, column: str, earlier_rows: int) -> None:
        self.execute(f"ALTER TABLE {table} ADD COLUMN {column} INTEGER NOT NULL DEFAULT {earlier_rows}")

    def owners(self) -> list[str]:
        """The tokens of the processes that may be driving."""
        sql = "SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL"
        return [owner for (owner,) in self.execute(sql).fetchall()]

    def head(self, run_id: str, lock: bool = False) -> Head | None:
        sql = "SELECT seq, epoch, owner FROM runs WHERE id = ?" + (self.LOCK_ROW if lock else "")
        row = self.execute(sql, (run_id,)).fetchone()
        return Head(*row) if row else None

    def was_pruned(self, run_id: str) -> bool:
        return self.execute("SELECT 1 FROM pruned WHERE id = ?", (run_id,)).fetchone() is not None

    def bodies(self, run_id: str, after: int, count: int) -> list[tuple[int, str]]:
        sql = "SELECT seq, body FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?"
        return list(self.execute(sql, (run_id, after, count)).fetchall())

    def bodies_of_step(self, run_id: str, step: int) -> list[str]:
        sql = "SELECT body FROM events WHERE run = ? AND step = ? ORDER BY seq"
        return [body for (body,) in self.execute(sql, (run_id, step)).fetchall()]

    def mark_before(self, run_id: str, step: int) -> tuple[int, str] | None:
        sql = "SELECT seq, mark FROM events WHERE run = ? AND step < ? AND mark IS NOT NULL ORDER BY step DESC LIMIT 1"
        row = self.execute(sql, (run_id, step)).fetchone()
        return (row[0], row[1]) if row else None

    def holds(self, run_id: str, after: int, entries: Sequence[Entry]) -> bool:
        """Whether an append that seemed to fail was in fact committed. Bodies differ by their times."""
        return bool(entries) and self.bodies(run_id, after, 1) == [(after + 1, entries[0].body)]

    def create(self, label: Label, standing: Standing, entries: Sequence[Entry], owner: str | None) -> bool:
        """False if the id is taken."""
        if self.was_pruned(label.id):
            return False
        if not self.execute(_INSERT_RUN, (*label, *standing, len(entries), 1, owner)).rowcount:
            # A copy shares its first events with its original, so only the last says who wrote it.
            return self.holds(label.id, len(entries) - 1, entries[-1:])
        self._insert(label.id, 0, entries)
        return True

    @abstractmethod
    def advance(self, batch: Sequence[Advance]) -> set[str]:
        """Returns the runs whose appends took effect."""

    def append(self, run_id: str, head: Head, standing: Standing, entries: Sequence[Entry]) -> None:
        """Append after `head.seq` and set the ownership to `head`'s. The caller has locked and checked the row."""
        sql = f"{_SET_ALL}, epoch = ?, owner = ? WHERE id = ?"
        self.execute(sql, (head.seq + len(entries), *standing, head.epoch, head.owner, run_id))
        self._insert(run_id, head.seq, entries)

    def disown(self, run_id: str, head: Head) -> None:
        self.execute("UPDATE runs SET owner = NULL WHERE id = ? AND epoch = ? AND owner = ?", (run_id, *head[1:]))

    def _insert(self, run_id: str, after: int, entries: Sequence[Entry]) -> None:
        self.execute_many(_INSERT_EVENT, [(run_id, seq, *entry) for seq, entry in enumerate(entries, after + 1)])

    def lengths(self, owner: str) -> dict[str, int]:
        return dict(self.execute("SELECT id, seq FROM runs WHERE owner = ?", (owner,)).fetchall())

    def children(self, run_id: str) -> list[str]:
        sql = "SELECT id FROM runs WHERE parent = ? ORDER BY created, id"
        return [child for (child,) in self.execute(sql, (run_id,)).fetchall()]

    def family(self, run_id: str) -> list[str]:
        """A run and its descendants, parents first."""
        ids = [run_id]
        for member in ids:
            ids += self.children(member)
        return ids

    def listing(self, conditions: dict[str, Any], limit: int, offset: int) -> list[dict[str, Any]]:
        """Top-level runs, newest first. Each key of `conditions` is SQL, and applies if it has a value."""
        given = {sql: value for sql, value in conditions.items() if value is not None}
        where = " AND ".join(["parent IS NULL", *given])
        sql = f"SELECT {', '.join(LISTED)} FROM runs WHERE {where} ORDER BY created DESC LIMIT ? OFFSET ?"
        rows = self.execute(sql, (*given.values(), limit, offset)).fetchall()
        return [dict(zip(LISTED, row, strict=True)) for row in rows]

    def measures(self, since: float, until: float) -> list[tuple[Any, ...]]:
        """The replies and call outcomes in a window, oldest first."""
        sql = """SELECT e.run, e.seq, e.at, e.outcome, e.tool, e.seconds, e.tokens, e.cost, r.agent, r.state
            FROM events e CROSS JOIN runs r
            WHERE e.outcome IS NOT NULL AND e.at >= ? AND e.at < ? AND r.id = e.run ORDER BY e.at"""
        return list(self.execute(sql, (since, until)).fetchall())

    def due(self, agent: str, limit: int) -> list[tuple[str, int]]:
        """Submitted runs that want a driver and have none, with their lengths."""
        sql = "SELECT id, seq FROM runs WHERE due = 1 AND agent = ? AND owner IS NULL LIMIT ?"
        return list(self.execute(sql, (agent, limit)).fetchall())

    def passed_on(self, run_id: str, seq: int) -> None:
        self.execute("UPDATE runs SET due = 2 WHERE id = ? AND seq = ? AND due = 1", (run_id, seq))

    def prunable(self, before: float, *only: str) -> list[str]:
        sql = (
            """SELECT id FROM runs WHERE parent IS NULL AND updated < ? AND due = 0
            AND (state = 'finished' OR reason = 'cancelled')"""
            + " AND id = ?" * len(only)
        )
        return [run_id for (run_id,) in self.execute(sql, (before, *only)).fetchall()]

    def row(self, run_id: str) -> dict[str, Any] | None:
        row = self.execute(f"SELECT {', '.join(LISTED)} FROM runs WHERE id = ?", (run_id,)).fetchone()
        return dict(zip(LISTED, row, strict=True)) if row else None

    def journal_ids(self) -> list[str]:
        return [run_id for (run_id,) in self.execute("SELECT run FROM events WHERE seq = 1").fetchall()]

    def index(self, label: Label, standing: Standing, seq: int) -> None:
        """Write a run's row afresh from its journal."""
        self.execute(_INSERT_RUN, (*label, *standing, seq, 1, None))
        self.execute(f"{_SET_ALL} WHERE id = ?", (seq, *standing, label.id))

    def remove(self, run_id: str, remember: bool) -> None:
        self.execute("DELETE FROM events WHERE run = ?", (run_id,))
        self.execute("DELETE FROM runs WHERE id = ?", (run_id,))
        self.execute("DELETE FROM pruned WHERE id = ?", (run_id,))
        if remember:
            self.execute("INSERT INTO pruned (id) VALUES (?)", (run_id,))
