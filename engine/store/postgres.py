"""The Postgres store.

Presence is an advisory lock on the writer's connection, one for the whole process. The server drops it when
that connection closes, or has been silent for the lease, so ownership rests on no client's clock.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from weakref import finalize

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool
from pydantic_core import to_json

from ...states.errors import StoreError
from .base import Connection, Disconnected, NoStore, Store
from .tables import Advance

SCHEMA_NAME = "stateloop"
SETUP_LOCK = int.from_bytes(b"stlp")
LEASE_SECONDS = 20
POOL_SIZE = 8
# Connection failures, shutdowns, deadlocks, and the server ending a silent session.
PASSING_STATES = ("08", "57P", "40", "25P03", "53300")
ADVANCE = """PREPARE advance (json, json) AS
    WITH moved AS (
        UPDATE runs r SET updated = n.updated, state = n.state, reason = n.reason, steps = n.steps,
            tokens = n.tokens, cost = n.cost, phase = n.phase, seq = n.seq + n.count,
            due = CASE WHEN n.release THEN n.due ELSE r.due END, owner = CASE WHEN NOT n.release THEN r.owner END
        FROM json_to_recordset($1) n (id text, count int, release bool, seq int, epoch int, owner text,
            updated float8, state text, reason text, steps int, tokens bigint, cost float8, due int, phase text)
        WHERE r.id = n.id AND (r.seq, r.epoch, r.owner) IS NOT DISTINCT FROM (n.seq, n.epoch, n.owner)
        RETURNING r.id),
    added AS (
        INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, $2)
        WHERE run = ANY (ARRAY(SELECT id FROM moved)))
    SELECT id FROM moved"""


class _Connection(Connection):
    LOCK_ROW = " FOR UPDATE"

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        # A client cursor sends each statement as one message. The server's idle timeouts would not end a
        # session whose process froze between the messages of a longer exchange.
        self._db, self._cursor = db, psycopg.ClientCursor(db)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        return self._cursor.execute(sql.replace("?", "%s"), parameters, prepare=False)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            start, _, marks = sql.partition(" VALUES ")
            self.execute(f"{start} VALUES {', '.join([marks] * len(rows))}", [value for row in rows for value in row])

    def transaction(self, only_advances: bool = False) -> Any:
        return nullcontext() if only_advances else self._db.transaction()

    def advance(self, batch: Sequence[Advance]) -> set[str]:
        """One statement, and so one round trip, however many runs are in the batch."""
        heads = [
            {"id": run_id, "count": len(entries), "release": release} | head._asdict() | standing._asdict()
            for run_id, head, standing, entries, release in batch
        ]
        rows = [
            {"run": item.run_id, "seq": seq} | entry._asdict()
            for item in batch
            for seq, entry in enumerate(item.entries, item.head.seq + 1)
        ]
        done = self.execute("EXECUTE advance(?, ?)", (to_json(heads).decode(), to_json(rows).decode()))
        return {run_id for (run_id,) in done.fetchall()}

    def appear(self, owner: str) -> None:
        # A plan made while the tables are small must not scan them once they are large.
        self.execute("SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off")
        self.execute(f"SET plan_cache_mode = force_generic_plan; SET jit = off; {ADVANCE}")
        self.execute(_unless_set("idle_session_timeout"))
        self.execute("SELECT pg_advisory_lock(?)", (int(owner, 16),))

    def is_present(self, owner: str) -> bool:
        return not self.execute("SELECT pg_try_advisory_xact_lock_shared(?)", (int(owner, 16),)).fetchone()[0]

    def scrub(self) -> None:
        """Left to the server's own vacuuming."""

    def close(self) -> None:
        self._db.close()


def _unless_set(timeout: str) -> str:
    return f"SELECT set_config('{timeout}', '{LEASE_SECONDS}s', false) WHERE current_setting('{timeout}') = '0'"


def _configure(db: psycopg.Connection[Any]) -> None:
    db.execute(
        f"SET search_path = {SCHEMA_NAME}; SET default_transaction_isolation = 'read committed';"
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';"
        f"{_unless_set('idle_in_transaction_session_timeout')}; {_unless_set('tcp_user_timeout')}"
    )


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__()
        # An unescaped @ or / would spill the rest of a password into the host or the database's name.
        address, _, rest = url.partition("://")[2].partition("/")
        try:
            if address.count("@") > 1 or "@" in rest.partition("?")[0]:
                raise psycopg.ProgrammingError
            parts = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise StoreError(
                "The store's Postgres URL cannot be parsed. Percent-encode any special characters in its password."
            ) from None
        user, port = (parts.get(name) for name in ("user", "port"))
        self.name = "postgresql://{}{}{}/{}".format(
            f"{user}@" if user else "",
            parts.get("host", ""),
            f":{port}" if port else "",
            parts.get("dbname", ""),
        )
        defaults = {
            "connect_timeout": 10,
            "tcp_user_timeout": LEASE_SECONDS * 1000,
            "application_name": "stateloop",
        }
        self._settings: dict[str, Any] = defaults | parts | {"client_encoding": "utf8", "autocommit": True}
        self._reached = self._ready = False
        self._pools: dict[int, ConnectionPool[Any]] = {}

    def connect(self, create: bool) -> Connection:
        db = psycopg.connect(**self._settings)
        self._reached = True
        try:
            _configure(db)
            connection = _Connection(db)
            if not self._ready:
                self._prepare(connection, create)
        except BaseException:
            db.close()
            raise
        return connection

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        if not self._ready:  # A pool would hide why the first connection fails behind a timeout.
            self.connect(create).close()
        with self._pool().connection() as db:
            yield _Connection(db)

    def _pool(self) -> ConnectionPool[Any]:
        with self._lock:
            if os.getpid() not in self._pools:
                pool = self._pools[os.getpid()] = ConnectionPool(
                    kwargs=self._settings,
                    configure=_configure,
                    min_size=0,
                    max_size=POOL_SIZE,
                    max_idle=60,
                    timeout=5,
                    reconnect_timeout=3,
                    open=True,
                )
                finalize(self, _close_pool, pool, os.getpid())
            return self._pools[os.getpid()]

    def _prepare(self, connection: _Connection, create: bool) -> None:
        def tables() -> list[str]:
            sql = "SELECT tablename FROM pg_tables WHERE schemaname = ?"
            return [name for (name,) in connection.execute(sql, (SCHEMA_NAME,)).fetchall()]

        if not tables():
            if not create:
                raise NoStore
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock(?)", (SETUP_LOCK,))
                if not tables():  # Another process may have been first.
                    # IF NOT EXISTS would need the right to create schemas even where one is provided.
                    if not connection.execute(
                        "SELECT 1 FROM pg_namespace WHERE nspname = ?", (SCHEMA_NAME,)
                    ).fetchone():
                        connection.execute(f"CREATE SCHEMA {SCHEMA_NAME}")
                    connection.create_schema()
        if "store" not in tables():
            raise StoreError(f"The schema {SCHEMA_NAME} in {self.name} is another program's. Use another database.")
        self.check_format(connection.identity()[1])
        self._ready = True

    def translate(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        lost = error.sqlstate is None and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        passing = self._reached and (lost or (error.sqlstate or "").startswith(PASSING_STATES))
        text = " ".join(str(error.diag.message_primary or error).split())
        return (Disconnected if passing else StoreError)(
            f"The store {self.name} cannot be used: {text.rstrip('.')}. Check the server and the URL, then try again."
        )


def _close_pool(pool: ConnectionPool[Any], process: int) -> None:
    if os.getpid() == process:  # A forked child must not say goodbye on its parent's connections.
        with suppress(RuntimeError):
            pool.close(timeout=1)
