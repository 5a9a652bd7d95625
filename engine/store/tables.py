"""Every statement that both databases take."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from ...states.events import FORMAT
from .schema import RUN_COLUMNS, SCHEMA, Due, Entry, EventRow, FencedAppend, Head, Label, Tally, event_rows

# All that a listing shows.
LISTED = tuple(column for column in RUN_COLUMNS if column != "state_group")
NOT_IN_FORMAT_1 = ("current_phase", "tags", "due_at")
TERMS_AT_ONCE = 500


class Cursor(Protocol):
    """The part of the DB-API's cursor that is used here."""

    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Tables(ABC):
    """One connection's view of the store."""

    ARG: str
    """The driver's placeholder for a value."""
    LOCK_ROW = ""
    format: int = FORMAT
    """A store of an earlier format is read as it is, without the columns that came later."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Cursor: ...

    @abstractmethod
    def insert_events(self, rows: Sequence[EventRow]) -> None: ...

    @abstractmethod
    def append_fenced(self, batch: Sequence[FencedAppend]) -> set[str]:
        """Returns the runs whose appends took effect."""

    @abstractmethod
    def is_present(self, owner: str) -> bool:
        """Whether the process that holds this token is still there."""

    def column(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return [value for (value,) in self.execute(sql, parameters).fetchall()]

    def since_format_2(self, column: str) -> str:
        return "CAST(NULL AS TEXT)" if self.format == 1 else column

    @property
    def listed(self) -> str:
        """The columns `LISTED`, of `runs r`."""
        return ", ".join(
            self.since_format_2(f"r.{name}") if name in NOT_IN_FORMAT_1 else f"r.{name}" for name in LISTED
        )

    def _update(self, run_id: str, **values: object) -> None:
        assignments = ", ".join(f"{column} = {self.ARG}" for column in values)
        self.execute(f"UPDATE runs SET {assignments} WHERE id = {self.ARG}", (*values.values(), run_id))

    # The store itself

    def create_schema(self) -> None:
        for statement in SCHEMA:
            self.execute(statement)
        self.execute(f"INSERT INTO store (id, format) VALUES ({self.ARG}, {self.ARG})", (secrets.token_hex(6), FORMAT))

    def identity(self, lock: bool = False) -> tuple[str, int]:
        """The store's random id, and its format."""
        store_id, found = self.execute("SELECT id, format FROM store" + (self.LOCK_ROW if lock else "")).fetchone()
        return store_id, found

    def set_format(self, number: int) -> None:
        self.execute(f"UPDATE store SET format = {self.ARG}", (number,))

    # Reading a journal

    def head(self, run_id: str, lock: bool = False) -> Head | None:
        sql = f"SELECT seq, epoch, owner FROM runs WHERE id = {self.ARG}" + (self.LOCK_ROW if lock else "")
        row = self.execute(sql, (run_id,)).fetchone()
        return Head(*row) if row else None

    def was_pruned(self, run_id: str) -> bool:
        column = "id" if self.format == 1 else "run"
        return bool(self.column(f"SELECT 1 FROM pruned WHERE {column} = {self.ARG}", (run_id,)))

    def bodies(self, run_id: str, after: int, count: int) -> list[tuple[int, str]]:
        sql = f"SELECT seq, body FROM events WHERE run = {self.ARG} AND seq > {self.ARG} ORDER BY seq LIMIT {self.ARG}"
        return self.execute(sql, (run_id, after, count)).fetchall()

    def bodies_of_step(self, run_id: str, step: int) -> list[str]:
        sql = f"SELECT body FROM events WHERE run = {self.ARG} AND step = {self.ARG} ORDER BY seq"
        return self.column(sql, (run_id, step))

    def unmeasured_bodies(self, run_id: str, after: int, up_to: int, count: int) -> list[tuple[int, int, str]]:
        """The number, step and body of the events in a range, less the replies and results, which are most of it."""
        sql = f"""SELECT seq, step, body FROM events WHERE run = {self.ARG} AND seq > {self.ARG} AND seq <= {self.ARG}
            AND outcome IS NULL ORDER BY seq LIMIT {self.ARG}"""
        return self.execute(sql, (run_id, after, up_to, count)).fetchall()

    def snapshot(self, run_id: str, prefix: str, before_step: int | None) -> tuple[int, str] | None:
        """The latest that begins with `prefix`, and the event that it is saved with."""
        if self.format == 1:
            return None
        sql = f"""SELECT seq, snapshot FROM events
            WHERE run = {self.ARG} AND step < {self.ARG} AND snapshot IS NOT NULL
            AND substr(snapshot, 1, {len(prefix)}) = {self.ARG} ORDER BY step DESC, seq DESC LIMIT 1"""
        row = self.execute(sql, (run_id, 2**31 - 1 if before_step is None else before_step, prefix)).fetchone()
        return (row[0], row[1]) if row else None

    def find_message(self, run_id: str, message_id: str) -> tuple[int, int] | None:
        """The number and step of the event that brought the message with this id."""
        if self.format == 1:
            return None
        sql = f"SELECT seq, step FROM events WHERE run = {self.ARG} AND message_id = {self.ARG}"
        return min(self.execute(sql, (run_id, message_id)).fetchall(), default=None)

    def holds(self, run_id: str, after: int, entries: Sequence[Entry]) -> bool:
        """Whether an append that seemed to fail was in fact committed. Bodies differ by their times."""
        return bool(entries) and self.bodies(run_id, after, 1) == [(after + 1, entries[0].body)]

    # Writing one

    def create(self, label: Label, tally: Tally, entries: Sequence[Entry], owner: str | None) -> bool:
        """False if the id is taken."""
        if self.was_pruned(label.id):
            return False
        if not self._insert_run(label, tally, Head(len(entries), 1, owner)):
            # A copy shares its first events with its original, so only the last says who wrote it.
            return self.holds(label.id, len(entries) - 1, entries[-1:])
        self._insert_entries(label.id, 0, entries)
        return True

    def _insert_run(self, label: Label, tally: Tally, head: Head) -> bool:
        values = ", ".join([self.ARG] * len(RUN_COLUMNS))
        sql = f"INSERT INTO runs ({', '.join(RUN_COLUMNS)}) VALUES ({values}) ON CONFLICT DO NOTHING"
        return bool(self.execute(sql, (*label, *tally, *head)).rowcount)

    def append(self, run_id: str, head: Head, tally: Tally, entries: Sequence[Entry]) -> None:
        """Append after `head.seq` and set the ownership to `head`'s. The caller has locked and checked the row."""
        self._update(run_id, seq=head.seq + len(entries), epoch=head.epoch, owner=head.owner, **tally._asdict())
        self._insert_entries(run_id, head.seq, entries)

    def _insert_entries(self, run_id: str, after: int, entries: Sequence[Entry]) -> None:
        self.insert_events(event_rows(run_id, after, entries))
        self.insert_terms(run_id, entries)

    def insert_terms(self, run_id: str, entries: Sequence[Entry]) -> None:
        terms = list({term for entry in entries for term in entry.terms})
        for start in range(0, len(terms), TERMS_AT_ONCE):
            some = terms[start : start + TERMS_AT_ONCE]
            sql = f"""INSERT INTO terms SELECT new.column1, r.created, r.id
                FROM runs r, (VALUES {", ".join([f"({self.ARG})"] * len(some))}) new
                WHERE r.id = {self.ARG} AND r.parent IS NULL ON CONFLICT DO NOTHING"""
            self.execute(sql, (*some, run_id))

    def remove(self, run_id: str, remember: bool) -> None:
        for table in ("events", "terms", "pruned"):
            self.execute(f"DELETE FROM {table} WHERE run = {self.ARG}", (run_id,))
        self.execute(f"DELETE FROM runs WHERE id = {self.ARG}", (run_id,))
        if remember:
            self.execute(f"INSERT INTO pruned (run) VALUES ({self.ARG})", (run_id,))

    def index(self, label: Label, tally: Tally, seq: int) -> None:
        """Write a run's row afresh from its whole journal, and clear its terms."""
        self._insert_run(label, tally, Head(seq, 1, None))
        self._update(label.id, seq=seq, **tally._asdict())
        self.execute(f"DELETE FROM terms WHERE run = {self.ARG}", (label.id,))

    def replace_snapshots(self, run_id: str, snapshots: dict[int, str]) -> None:
        """`snapshots` are by the number of their event."""
        self.execute(f"UPDATE events SET snapshot = NULL WHERE run = {self.ARG} AND snapshot IS NOT NULL", (run_id,))
        for seq, snapshot in snapshots.items():
            sql = f"UPDATE events SET snapshot = {self.ARG} WHERE run = {self.ARG} AND seq = {self.ARG}"
            self.execute(sql, (snapshot, run_id, seq))

    # Owners and workers

    def owners(self) -> list[str]:
        """The tokens of the processes that may be driving."""
        return self._owners_of_runs()

    def _owners_of_runs(self) -> list[str]:
        return self.column("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")

    def lengths(self, owner: str) -> dict[str, int]:
        return dict(self.execute(f"SELECT id, seq FROM runs WHERE owner = {self.ARG}", (owner,)).fetchall())

    def disown(self, run_id: str, head: Head) -> None:
        sql = f"UPDATE runs SET owner = NULL WHERE id = {self.ARG} AND epoch = {self.ARG} AND owner = {self.ARG}"
        self.execute(sql, (run_id, head.epoch, head.owner))

    def has_due(self, agent: str, now: float) -> bool:
        """The cheapest look that there is. It counts the runs that are being driven."""
        sql = f"SELECT 1 FROM runs WHERE agent = {self.ARG} AND due_at <= {self.ARG} LIMIT 1"
        return bool(self.column(sql, (agent, now)))

    def due_now(self, agent: str, now: float, limit: int) -> list[tuple[str, int]]:
        """The runs for which a worker has something to do and that nobody is driving.

        Those whose drivers have died come first, and then those that have been due the longest.
        """
        due = f"SELECT id, seq FROM runs WHERE agent = {self.ARG} AND due_at <= {self.ARG}"
        found = []
        for gone in (owner for owner in self._owners_of_runs() if not self.is_present(owner)):
            found += self.execute(f"{due} AND owner = {self.ARG}", (agent, now, gone)).fetchall()
        free = f"{due} AND owner IS NULL ORDER BY due_at LIMIT {self.ARG}"
        return [*found, *self.execute(free, (agent, now, limit)).fetchall()][:limit]

    def to_pass_on(self, agent: str, due: Due, limit: int) -> list[tuple[str, int, float]]:
        """Submitted runs that Temporal has yet to hear of, with their lengths and the times when they are due."""
        sql = f"""SELECT id, seq, due_at FROM runs WHERE due = {due:d} AND agent = {self.ARG} AND owner IS NULL
            LIMIT {self.ARG}"""
        return self.execute(sql, (agent, limit)).fetchall()

    def passed_on(self, run_id: str, seq: int) -> None:
        sql = f"""UPDATE runs SET due = CASE due WHEN {Due.NOW:d} THEN {Due.PASSED_ON:d} ELSE {Due.NOTHING:d} END
            WHERE id = {self.ARG} AND seq = {self.ARG} AND due IN ({Due.NOW:d}, {Due.LATER:d})"""
        self.execute(sql, (run_id, seq))

    # Finding runs

    def row(self, run_id: str) -> dict[str, Any] | None:
        row = self.execute(f"SELECT {self.listed} FROM runs r WHERE id = {self.ARG}", (run_id,)).fetchone()
        return dict(zip(LISTED, row, strict=True)) if row else None

    def children(self, run_id: str) -> list[str]:
        return self.column(f"SELECT id FROM runs WHERE parent = {self.ARG} ORDER BY created, id", (run_id,))

    def family(self, run_id: str) -> list[str]:
        """A run and its descendants, parents first."""
        ids = [run_id]
        for member in ids:
            ids += self.children(member)
        return ids

    def prunable(self, before: float, only: str | None = None) -> list[str]:
        sql = f"""SELECT id FROM runs WHERE parent IS NULL AND updated < {self.ARG} AND due = 0
            AND (state = 'finished' OR reason = 'cancelled')"""
        if only is None:
            return self.column(sql, (before,))
        return self.column(f"{sql} AND id = {self.ARG}", (before, only))

    def journal_ids(self) -> list[str]:
        return self.column("SELECT run FROM events WHERE seq = 1")

    def measures(self, since: float, until: float) -> list[tuple[Any, ...]]:
        """The replies, call outcomes and moves in a window, oldest first."""
        phases = ", ".join(map(self.since_format_2, ("e.phase", "e.next_phase", "r.current_phase")))
        sql = f"""SELECT e.run, e.seq, e.at, e.outcome, e.tool, e.seconds, e.tokens, e.cost, r.agent, r.state, {phases}
            FROM events e CROSS JOIN runs r
            WHERE e.outcome IS NOT NULL AND e.at >= {self.ARG} AND e.at < {self.ARG} AND r.id = e.run ORDER BY e.at"""
        return self.execute(sql, (since, until)).fetchall()
