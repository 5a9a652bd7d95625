"""The statements that find runs: by their rows, their tags and their words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .schema import UNINDEXED, group_of
from .tables import LISTED, Tables

# Counting this far tells a rare term from a common one, at a cost that does not grow with the store.
COMMON = 1_000


class Filter(NamedTuple):
    """Which runs to list. `since` and `before` bound when they were last active."""

    state: str | None = None
    phase: str | None = None
    reason: str | None = None
    agent: str | None = None
    since: float | None = None
    before: float | None = None
    terms: Sequence[str] = ()
    """A run must have them all."""


def listing(tables: Tables, wanted: Filter, limit: int, offset: int) -> list[dict[str, Any]]:
    """Top-level runs, newest first."""
    if wanted.terms and tables.format == 1:
        return []
    arg = tables.ARG
    tests = {
        "r.phase =" if tables.format == 1 else "r.state_group =": wanted.state and group_of(wanted.state),
        "r.state =": wanted.state,
        f"{tables.since_format_2('r.current_phase')} =": wanted.phase,
        "r.reason =": wanted.reason,
        "r.agent =": wanted.agent,
        "r.updated >=": wanted.since,
        "r.updated <": wanted.before,
    }
    conditions = [(f"{test} {arg}", value) for test, value in tests.items() if value is not None]
    source = "runs r"
    order = "r.created"
    if wanted.terms:
        # The index has each term's runs in order, so the rarest is walked and the others are looked up.
        rarest, *others = _rarest_first(tables, wanted.terms)
        # Postgres would turn EXISTS into a join, and read every run of a common term.
        has_too = f"(SELECT 1 FROM terms o WHERE o.term = {arg} AND o.created = t.created AND o.run = t.run) = 1"
        conditions += [(f"t.term = {arg} AND r.id = t.run", rarest), *((has_too, term) for term in others)]
        source = "terms t CROSS JOIN runs r"
        order = "t.created"
    where = " AND ".join(["r.parent IS NULL", *(test for test, _ in conditions)])
    sql = f"SELECT {tables.listed} FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT {arg} OFFSET {arg}"
    rows = tables.execute(sql, (*(value for _, value in conditions), limit, offset)).fetchall()
    return [dict(zip(LISTED, row, strict=True)) for row in rows]


def has_unindexed(tables: Tables) -> bool:
    """Whether a search of words would miss runs of format 1."""
    return tables.format == 1 or bool(_count(tables, UNINDEXED))


def forget_unindexed(tables: Tables, run_id: str) -> None:
    """For a run whose terms are in, or that cannot be read."""
    tables.execute(f"DELETE FROM terms WHERE term = {tables.ARG} AND run = {tables.ARG}", (UNINDEXED, run_id))


def _rarest_first(tables: Tables, terms: Sequence[str]) -> Sequence[str]:
    return terms if len(terms) == 1 else sorted(terms, key=lambda term: _count(tables, term))


def _count(tables: Tables, term: str) -> int:
    found = f"SELECT 1 FROM terms WHERE term = {tables.ARG} ORDER BY created DESC LIMIT {COMMON}"
    count: int = tables.column(f"SELECT count(*) FROM ({found}) found", (term,))[0]
    return count
