"""The Postgres store.

Presence is an advisory lock on the writer's connection, one for the whole process. The server drops it when
that connection closes, or has been silent for the lease, so ownership rests on no client's clock.

A pooler may pass a connection to others whenever it is outside a transaction. So a connection that is in use is always
inside one, each commit begins the next, and every setting is local to it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql as composing
from psycopg.conninfo import conninfo_to_dict
from pydantic_core import to_json

from ...states.errors import InvalidInput, StoreError
from ...states.events import FORMAT
from ...tools.forks import PerProcess, keep_from_children
from . import migrations
from .base import Store
from .connection import Connection, Disconnected, NoStore
from .schema import EVENT_COLUMNS, EventRow, FencedAppend, event_rows
from .spares import Spares
from .tables import Cursor

SCHEMA_NAME = "stateloop"
SETUP_LOCK = int.from_bytes(b"stlp")
LEASE_SECONDS = 20
IDLE_SECONDS = 10.0
# Connection failures, shutdowns, deadlocks, and the server ending a silent session.
PASSING_STATES = ("08", "57P", "40", "25P03", "53300")
# What the user's URL, role or server has chosen.
CHOSEN = """SELECT name, setting FROM pg_settings WHERE setting NOT IN ('0', 'off') AND name IN
    ('idle_session_timeout', 'idle_in_transaction_session_timeout', 'tcp_user_timeout', 'synchronous_commit')"""
# A plan made while the tables are small must not scan them once they are large.
WRITER_SETTINGS = {
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",
}
APPEND = """
    WITH moved AS (
        UPDATE runs r SET updated = n.updated, state = n.state, reason = n.reason, steps = n.steps,
            tokens = n.tokens, cost = n.cost, current_phase = n.current_phase, state_group = n.state_group,
            seq = n.seq + n.count, due_at = CASE WHEN n.release THEN n.due_at ELSE r.due_at END,
            due = CASE WHEN n.release THEN n.due ELSE r.due END, owner = CASE WHEN NOT n.release THEN r.owner END
        FROM json_to_recordset($1) n (id text, count int, release bool, seq int, epoch int, owner text,
            updated float8, state text, reason text, steps int, tokens bigint, cost float8, due int,
            current_phase text, due_at float8, state_group text)
        WHERE r.id = n.id AND (r.seq, r.epoch, r.owner) IS NOT DISTINCT FROM (n.seq, n.epoch, n.owner)
        RETURNING r.id),
    added AS (
        INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, $2)
        WHERE run = ANY (ARRAY(SELECT id FROM moved)))
    SELECT id FROM moved"""


def _local(settings: dict[str, str]) -> str:
    """One statement that makes settings for the present transaction."""
    calls = [composing.SQL("set_config({}, {}, true)").format(*setting) for setting in settings.items()]
    return f"SELECT {composing.SQL(', ').join(calls).as_string()}"


def _as_json(rows: Sequence[EventRow]) -> str:
    """Any number of rows as one value."""
    return to_json([dict(zip(EVENT_COLUMNS, row, strict=True)) for row in rows]).decode()


class _Connection(Connection):
    ARG = "%s"
    LOCK_ROW = " FOR UPDATE"

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db = db
        # A client cursor sends each statement as one message. The server's idle timeouts would not end a
        # session whose process froze between the messages of a longer exchange.
        self._cursor = psycopg.ClientCursor(db)
        self._owner: str | None = None
        self._in_transaction = False
        keep_from_children(self)
        chosen = dict(self.execute(CHOSEN).fetchall())
        default_ms = str(LEASE_SECONDS * 1000)
        self._settings = {
            "search_path": SCHEMA_NAME,
            "jit": "off",  # Compiling takes a hundred times as long as these statements do.
            "synchronous_commit": chosen.get("synchronous_commit", "on"),
            "tcp_user_timeout": chosen.get("tcp_user_timeout", default_ms),
            "idle_in_transaction_session_timeout": chosen.get("idle_in_transaction_session_timeout", default_ms),
        }
        self._lease_ms = chosen.get("idle_session_timeout")
        self._configure = _local(self._settings)

    def fileno(self) -> int:
        return self._db.fileno()

    @property
    def is_broken(self) -> bool:
        return self._db.closed

    @property
    def _commit(self) -> str:
        return f"COMMIT AND CHAIN; {self._configure}"

    def begin(self) -> None:
        self.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._configure}")

    def end(self) -> None:
        """Whatever was to be kept has been committed."""
        with suppress(psycopg.Error):
            self.execute("ROLLBACK")

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Cursor:
        return self._cursor.execute(sql, parameters, prepare=False)

    def insert_events(self, rows: Sequence[EventRow]) -> None:
        self.execute("INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, %s)", (_as_json(rows),))

    @contextmanager
    def transaction(self, only_fenced: bool = False) -> Iterator[None]:
        self._in_transaction = not only_fenced  # Otherwise `append_fenced` commits in its one trip.
        try:
            yield
            if self._in_transaction:
                self.execute(self._commit)
        except BaseException:
            try:
                self.execute(f"ROLLBACK AND CHAIN; {self._configure}")
            except psycopg.Error:
                self._db.close()
            raise
        finally:
            self._in_transaction = False

    def append_fenced(self, batch: Sequence[FencedAppend]) -> set[str]:
        """One statement, and so one round trip, however many runs are in the batch."""
        heads = [
            {"id": run_id, "count": len(entries), "release": release} | head._asdict() | tally._asdict()
            for run_id, head, tally, entries, release in batch
        ]
        rows = [row for item in batch for row in event_rows(item.run_id, item.head.seq, item.entries)]
        commit = "" if self._in_transaction else f"; {self._commit}"
        done = self.execute(f"EXECUTE append_{self._owner}(%s, %s){commit}", (to_json(heads).decode(), _as_json(rows)))
        return {run_id for (run_id,) in done.fetchall()}

    def lengths(self, owner: str) -> dict[str, int]:
        self.execute(self._commit)  # So that no transaction lasts as long as a slow tool.
        return super().lengths(owner)

    def appear(self, owner: str) -> None:
        """The lock and two prepared statements outlast a transaction, so they bear a name that nobody else uses."""
        settings = self._settings | WRITER_SETTINGS
        if self._lease_ms:
            settings["idle_in_transaction_session_timeout"] = self._lease_ms
        self._owner = owner
        self.execute(f"PREPARE configure_{owner} AS {_local(settings)}")
        self._configure = f"EXECUTE configure_{owner}"
        self.execute(f"{self._configure}; PREPARE append_{owner} (json, json) AS {APPEND}")
        self.execute("SELECT pg_advisory_lock(%s)", (int(owner, 16),))

    def is_present(self, owner: str) -> bool:
        return not self.execute("SELECT pg_try_advisory_xact_lock_shared(%s)", (int(owner, 16),)).fetchone()[0]

    def copy_to(self, path: Path) -> None:
        raise InvalidInput(f"A Postgres store is backed up with its own tools: pg_dump --schema {SCHEMA_NAME}.")

    def close(self) -> None:
        # If this fails, the connection closes inside a transaction, and PgBouncer then closes its own as well.
        with suppress(psycopg.Error):
            if owner := self._owner:
                self.execute(f"DEALLOCATE configure_{owner}; DEALLOCATE append_{owner}")
                self.execute("SELECT pg_advisory_unlock(%s)", (int(owner, 16),))
            if self._db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                self.execute("ROLLBACK")
        self._db.close()


class PostgresStore(Store):
    MAX_BORROWED = 8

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
        self._url = url
        self._reached = False
        self._is_ready = False

    def connect(self, create: bool) -> Connection:
        connection = self._open()
        try:
            self._begin(connection, create)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def borrow(self, create: bool) -> Iterator[Connection]:
        spares = _spares().setdefault(self._url, Spares(IDLE_SECONDS))
        connection = spares.take() or self._open()
        try:
            self._begin(connection, create)
            yield connection
        finally:
            connection.end()
            if connection.is_broken:
                connection.close()
                spares.close()  # What ended one has probably ended them all.
            else:
                spares.put(connection)

    def _open(self) -> _Connection:
        db = psycopg.connect(**self._settings)
        self._reached = True
        try:
            return _Connection(db)
        except BaseException:
            db.close()
            raise

    def _begin(self, connection: _Connection, create: bool) -> None:
        self._reached = True
        connection.begin()
        connection.format = FORMAT
        if not self._is_ready:
            self._prepare(connection, create)

    def _prepare(self, connection: _Connection, create: bool) -> None:
        def tables() -> list[str]:
            sql = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
            return [name for (name,) in connection.execute(sql, (SCHEMA_NAME,)).fetchall()]

        if not tables():
            if not create:
                raise NoStore
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock(%s)", (SETUP_LOCK,))
                if not tables():  # Another process may have been first.
                    # IF NOT EXISTS would need the right to create schemas even where one is provided.
                    if not connection.execute(
                        "SELECT 1 FROM pg_namespace WHERE nspname = %s", (SCHEMA_NAME,)
                    ).fetchone():
                        connection.execute(f"CREATE SCHEMA {SCHEMA_NAME}")
                    connection.create_schema()
        if "store" not in tables():
            raise StoreError(f"The schema {SCHEMA_NAME} in {self.name} is another program's. Use another database.")
        found = connection.identity()[1]
        migrations.check_format(self.name, found)
        if create and found < FORMAT:
            migrations.upgrade(self.name, connection)
        self._is_ready = create or found == FORMAT
        connection.format = FORMAT if create else found

    def translate(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        lost = error.sqlstate is None and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        passing = self._reached and (lost or (error.sqlstate or "").startswith(PASSING_STATES))
        text = " ".join(str(error.diag.message_primary or error).split())
        return (Disconnected if passing else StoreError)(
            f"The store {self.name} cannot be used: {text.rstrip('.')}. Check the server and the URL, then try again."
        )


# By URL, since a program that makes an `Agent` for each request may also make a store for each.
_spares: PerProcess[dict[str, Spares[_Connection]]] = PerProcess(dict)
