"""What release 0.1.0 saved still opens whole, replays, and resumes with the same bytes and keys."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from fake_api import FakeApi
from golden.observe import carry_on, fields, read, times
from golden.scenarios import agents
from helpers import start, until

from stateloop import AgentMismatch, RunExists, RunNotFound, Runs, StoreError
from stateloop.engine.journal.reader import Reading

FOLDER = Path(__file__).parent / "golden" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
RUNS = EXPECTED["runs"]
AN_OWNER = "SELECT min(owner) FROM runs"


def changed(old, changes):
    if not isinstance(changes, dict):
        return changes
    return old | {key: changed(old[key], value) for key, value in changes.items()}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request):
    return request.param


@pytest.fixture(scope="module")
def expected(database):
    return changed(RUNS, EXPECTED["on_postgres"]) if database == "postgres" else RUNS


@pytest.fixture(scope="module")
def new_copy(database, request, tmp_path_factory):
    def new_copy():
        if database == "sqlite":
            return str(shutil.copyfile(FOLDER / "runs.db", tmp_path_factory.mktemp("golden") / "runs.db"))
        import psycopg

        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as db:
            db.execute((FOLDER / "postgres.sql").read_bytes())
        return url

    return new_copy


@pytest.fixture(scope="module")
def untouched(new_copy):
    return Runs(new_copy())


@pytest.fixture(scope="module")
def written_to(new_copy):
    """Shared, since each test changes only its own run."""
    return new_copy()


@pytest.fixture(scope="module")
def wire():
    """One API and one client for all the tests, since a client is slow to make."""
    with FakeApi() as api:
        yield api, api.client()
        api.shutdown()


@pytest.mark.parametrize("run_id", RUNS)
def test_a_run_reads_and_replays_as_it_did(untouched, expected, run_id):
    assert read(untouched, run_id) == expected[run_id]["read"]
    assert times(untouched, run_id) == expected[run_id]["times"]
    run = untouched.get(run_id)
    assert fields(agents(untouched.store)[run.agent].replay(run)) == fields(run)


@pytest.mark.parametrize("run_id", [run_id for run_id in RUNS if "carried_on" in RUNS[run_id]])
def test_a_run_goes_on_with_the_same_requests_and_keys(written_to, expected, wire, run_id):
    assert carry_on(written_to, run_id, *wire) == expected[run_id]["carried_on"]


def test_the_list_is_whole(untouched):
    roots = [run_id for run_id in RUNS if not RUNS[run_id]["read"]["parent"]]
    assert [row.id for row in untouched.list(limit=1000)] == roots[::-1]


def test_the_journals_give_the_same_index_again(new_copy, expected):
    """The saved rows would hide a change in what the old events mean, such as whether a run is queued."""
    runs = Runs(new_copy())
    assert runs.reindex() == []
    for run_id in RUNS:
        assert read(runs, run_id) == expected[run_id]["read"], run_id


def test_a_cut_result_keeps_its_original(untouched):
    assert untouched.original("cut-result", "1.0") == "long " * 220


def test_a_pruned_id_stays_taken(written_to):
    with pytest.raises(RunNotFound, match="pruned"):
        Runs(written_to).get("pruned")
    with pytest.raises(RunExists, match="pruned"):
        agents(written_to)["reader"].run("Order 1.", run_id="pruned")


def test_a_redacted_run_does_not_resume(written_to):
    with pytest.raises(AgentMismatch, match="redacted"):
        agents(written_to)["reader"].resume("loaded-redacted", message="Go on.")


def test_reading_leaves_the_file_as_it_was():
    shutil.copyfile(FOLDER / "runs.db", "runs.db")
    family = agents("runs.db")
    runs = Runs("runs.db")
    for row in runs.list(limit=1000):
        read(runs, row.id)
        family[row.agent].replay(row.id)
        runs.export(row.id, "export.jsonl")
    assert Path("runs.db").read_bytes() == (FOLDER / "runs.db").read_bytes()
    # A write could still be waiting in the log.
    assert not any(log.stat().st_size for log in Path().glob("runs.db-wal"))


@pytest.mark.parametrize("name", EXPECTED["exports"])
def test_an_export_loads_and_replays_and_is_not_rewritten(store, wire, name):
    expected = EXPECTED["exports"][name]
    shutil.copyfile(FOLDER / name, name)
    run = Runs(store).load(name)
    assert read(Runs(store), run.id) == expected["loaded"]
    assert fields(agents(store)[run.agent].replay(name)) == expected["replayed"]
    if "requests" in expected:
        assert carry_on(store, run.id, *wire)["requests"] == expected["requests"]
    assert Path(name).read_bytes() == (FOLDER / name).read_bytes()


def format_of(location):
    return Runs(location).store.read(lambda tables: tables.identity()[1], None)


@contextmanager
def driven_in_format_1(location, run_id):
    """Holds the sign of life that release 0.1.0 holds, for the owner that the run's row names."""
    owner = Runs(location).store.read(lambda tables: tables.head(run_id).owner, None)
    if "://" in location:
        import psycopg

        with psycopg.connect(location) as db:
            db.execute("SELECT pg_advisory_lock(%s)", (int(owner, 16),))
            yield
    else:
        Path(f"{location}-drivers").mkdir()
        with closing(sqlite3.connect(f"{location}-drivers/{owner}", isolation_level=None)) as db:
            db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            yield


def test_the_store_is_not_upgraded_under_a_driver_of_format_1(new_copy, monkeypatch):
    monkeypatch.setattr("stateloop.engine.store.migrations.WAIT_SECONDS", 0.2)
    runs = Runs(location := new_copy())
    run_id = runs.store.read(lambda tables: min(tables.lengths(tables.execute(AN_OWNER).fetchone()[0])), None)
    with driven_in_format_1(location, run_id):
        assert runs.info(run_id).live
        with pytest.raises(StoreError, match="An earlier stateloop is driving"):
            runs.send(run_id, "hello")
        with pytest.raises(StoreError, match="An earlier stateloop is driving"):
            runs.reindex()
        assert (format_of(location), runs.get(run_id).unread) == (1, [])
    until(lambda: not runs.info(run_id).live)
    assert (runs.send(run_id, "hello").unread, format_of(location)) == (["hello"], 2)


def test_a_process_of_format_1_that_was_idle_cannot_write_afterwards(new_copy, database):
    runs = Runs(new_copy())
    runs.send("chat", "hello")
    as_it_would = "INSERT INTO events (run, seq, step, at, mark, body) VALUES ('new', 1, 0, 0, NULL, '{}')"
    if database == "postgres":
        with pytest.raises(StoreError, match='column "mark"'):
            runs.store.write(lambda tables: tables.execute(as_it_would))
        with pytest.raises(StoreError, match='column "id"'):  # The last statement of each of its deletes and prunes.
            runs.store.write(lambda tables: tables.execute("DELETE FROM pruned WHERE id = 'chat'"))
    else:  # Here it looks at this with each new connection.
        assert runs.store.read(lambda tables: tables.execute("PRAGMA user_version").fetchone(), None) == (2,)


@pytest.mark.slow
def test_several_processes_may_upgrade_at_once(new_copy):
    location = new_copy()
    source = "import sys, stateloop; print(flush=True); input(); stateloop.Runs(sys.argv[1]).send('chat', 'hello')"
    writers = [start("-c", source, location, stdin=-1) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert [writer.communicate()[1] for writer in writers] == [""] * 4
    assert (Runs(location).get("chat").unread.count("hello"), format_of(location)) == (4, 2)


def schema_of(location):
    if "://" in location:
        sql = """SELECT table_name || ' ' || ordinal_position || ' ' || column_name || ' ' || data_type || is_nullable
            FROM information_schema.columns WHERE table_schema = 'stateloop'
            UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'stateloop'"""
    else:
        sql = """SELECT m.name || ' ' || c.cid || ' ' || c.name || ' ' || c.type || c."notnull"
            FROM sqlite_master m, pragma_table_info(m.name) c
            UNION SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"""
    return set(Runs(location).store.read(lambda tables: tables.execute(sql).fetchall(), None))


def test_an_upgraded_store_has_the_schema_of_a_new_one(new_copy, database, request):
    new = request.getfixturevalue("postgres").new_database() if database == "postgres" else "new.db"
    agents(new)["reader"].submit("Order 1.")
    old = new_copy()
    assert schema_of(old) != schema_of(new)
    Runs(old).send("chat", "hello")
    assert schema_of(old) == schema_of(new)


@pytest.mark.parametrize("after", ["ALTER TABLE runs", "ALTER TABLE events ADD", "UPDATE store"])
def test_an_upgrade_that_is_killed_changes_nothing(new_copy, expected, after):
    source = """if True:
        import os, sys, stateloop
        from stateloop.engine.store import migrations

        def dying(connection, upgrade=migrations._from_1_to_2):
            execute = connection.execute

            def execute_and_die(sql, *rest):
                done = execute(sql, *rest)
                return os._exit(9) if sql.startswith(sys.argv[2]) else done

            connection.execute = execute_and_die
            upgrade(connection)

        migrations._from_1_to_2 = dying
        stateloop.Runs(sys.argv[1]).send("chat", "hello")
    """
    location = new_copy()
    schema = schema_of(location)
    assert start("-c", source, location, after).wait() == 9
    runs = Runs(location)
    assert (format_of(location), schema_of(location), read(runs, "chat")) == (1, schema, expected["chat"]["read"])
    assert (runs.send("chat", "hello").unread[-1], format_of(location)) == ("hello", 2)


def test_an_old_run_gets_a_snapshot_at_its_next_write_or_a_reindex(new_copy, expected):
    runs = Runs(new_copy())
    runs.send("overflowed", "hello")
    assert [Reading(runs.store, run_id).base.seq > 0 for run_id in ("overflowed", "compacted")] == [True, False]
    runs.reindex()
    assert [Reading(runs.store, run_id).base.seq > 0 for run_id in ("overflowed", "compacted")] == [True, True]
    assert read(runs, "compacted") == expected["compacted"]["read"]
