"""The statements for signals, and for finding the waits that they end."""

from typing import NamedTuple

from ...states.table import DISPATCHING, PAUSED
from .tables import Tables


class Signal(NamedTuple):
    """A row of `signals`."""

    wait_key: str
    digest: str
    """What a repeat is known by."""
    at: float
    body: str | None
    """Its value as JSON, until a wait has taken it."""
    sender: str | None


class Signals:
    """For use within one transaction."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._arg = tables.ARG

    def lock(self) -> None:
        """Take the store's one lock on signals.

        A driver saves a wait and then looks for its signal, and a sender looks for waits and then saves the signal.
        The lock makes one of them come second, and that one sees the other.
        """
        self._tables.identity(lock=True)

    def drop_older(self, than: float) -> None:
        self._tables.execute(f"DELETE FROM signals WHERE at < {self._arg}", (than,))

    def has(self, signal: Signal) -> bool:
        sql = f"SELECT 1 FROM signals WHERE wait_key = {self._arg} AND digest = {self._arg}"
        return bool(self._tables.column(sql, (signal.wait_key, signal.digest)))

    def add(self, signal: Signal) -> None:
        values = ", ".join([self._arg] * len(signal))
        self._tables.execute(f"INSERT INTO signals ({', '.join(Signal._fields)}) VALUES ({values})", signal)

    def count_kept(self) -> int:
        count: int = self._tables.column("SELECT count(*) FROM signals WHERE body IS NOT NULL")[0]
        return count

    def kept(self, key: str, after: float) -> Signal | None:
        """The oldest that no wait has taken, of those that came after a time."""
        sql = f"""SELECT {", ".join(Signal._fields)} FROM signals
            WHERE wait_key = {self._arg} AND at > {self._arg} AND body IS NOT NULL ORDER BY at LIMIT 1"""
        row = self._tables.execute(sql, (key, after)).fetchone()
        return Signal(*row) if row else None

    def take(self, signal: Signal) -> None:
        sql = f"UPDATE signals SET body = NULL, sender = NULL WHERE wait_key = {self._arg} AND digest = {self._arg}"
        self._tables.execute(sql, (signal.wait_key, signal.digest))

    def waiters(self, key: str, limit: int) -> list[str]:
        """The runs that may have a wait open on a key. Only their journals can say."""
        sql = f"""SELECT DISTINCT e.run FROM events e CROSS JOIN runs r
            WHERE e.wait_key = {self._arg} AND r.id = e.run AND r.state IN ('{PAUSED}', '{DISPATCHING}')
            LIMIT {limit}"""
        return self._tables.column(sql, (key,))

    def forget_waits(self, key: str, run_id: str) -> None:
        """The caller has locked the run, and found none of them open."""
        sql = f"UPDATE events SET wait_key = NULL WHERE wait_key = {self._arg} AND run = {self._arg}"
        self._tables.execute(sql, (key, run_id))
