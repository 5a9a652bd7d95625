import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from helpers import by_turn, cli, python, until, write
from servers import PASSWORD, Postgres

from stateloop import Agent, InvalidInput, Limits, RunBusy, RunExists, Runs, StoreError, tool
from stateloop.engine.journal import lease
from stateloop.engine.store import postgres as postgres_store
from stateloop.testing import ScriptedModel, call, tool_results


def agent_of(steps=1, effect=lambda: "done", **options):
    model = ScriptedModel(lambda request: call("act") if len(tool_results(request)) < steps else "ok")
    return Agent(tools=[tool(effect, name="act")], client=model, limits=Limits(max_steps=None), **options)


def sql(statement, *parameters):
    Runs().store.write(lambda tables: tables.execute(statement.replace("?", tables.ARG), parameters))


@pytest.mark.slow
def test_a_step_takes_two_commits_and_the_journal_grows_linearly(store, monkeypatch):
    batches, entries_for = [], lease.entries_for

    def counted(*arguments):
        entries, base = entries_for(*arguments)
        batches.append(sum(len(entry.body) for entry in entries))
        return entries, base

    monkeypatch.setattr(lease, "entries_for", counted)
    assert agent_of(300).run("go").steps == 301
    assert len(batches) == 2 * 301
    assert sum(batches[-201:-1]) < 1.05 * sum(batches[1:201])


def test_commits_are_synced():
    agent_of().run("go")
    with Runs().store.borrow(create=False) as db:
        assert [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")] == ["wal", 2]


def test_the_store_refuses_a_stale_writer(store):
    effects = []

    def usurp():
        effects.append(1)
        sql("UPDATE runs SET epoch = epoch + 1")

    with pytest.raises(RunBusy, match="taken over"):
        agent_of(3, usurp).run("go", run_id="r")
    assert (effects, [event.type for event in Runs().events("r")][-1]) == ([1], "call-started")


def test_listing_filters_and_pages(store):
    for number in range(5):
        agent_of(name="even" if number % 2 == 0 else "odd").run(
            "go", run_id=f"r{number}", limits=Limits(max_steps=number + 1)
        )

    def ids(**filters):
        return [info.id for info in Runs().list(**filters)]

    assert (ids(limit=2), ids(limit=2, page=3), ids(agent="odd")) == (["r4", "r3"], ["r0"], ["r3", "r1"])
    assert (ids(state="capped"), ids(before=timedelta(hours=1)), len(ids(since=timedelta(hours=1)))) == (["r0"], [], 5)
    listed = Runs().list()
    sql("DELETE FROM runs")
    assert (Runs().reindex(), Runs().list()) == ([], listed)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE events SET body = '{\"type\": ' WHERE run = 'bad' AND seq = 2", "event 2"),
        ("UPDATE events SET body = replace(body, '\"ok\"', '\"no\"') WHERE run = 'bad'", "changed since it was saved"),
        ("DELETE FROM events WHERE run = 'bad' AND seq = 2", "event 2: it is missing"),
        ("DELETE FROM events WHERE run = 'bad' AND seq > 2", "event 3: it is missing"),
        ('UPDATE events SET body = \'{"type":"started","v":3}\' WHERE run = \'bad\'', "newer stateloop"),
        ("UPDATE events SET body = '{\"type\":\"started\"}' WHERE run = 'bad' AND seq = 3", "event 3"),
        (
            'UPDATE events SET body = \'{"type":"call-started","step":9,"position":0}\' '
            "WHERE run = 'bad' AND seq = 3",
            "event 3",
        ),
    ],
)
def test_one_damaged_run_does_not_hide_the_others(store, damage, message):
    effects = []
    agent = agent_of(effect=lambda: effects.append(1))
    good, _ = agent.run("go", run_id="good"), agent.run("go", run_id="bad")
    sql(damage)
    for read in (Runs().get, agent.resume, Runs().trace, Runs().fork):
        with pytest.raises(StoreError, match=message):
            read("bad")
    assert (len(Runs().list()), Runs().get("good"), len(effects), len(Runs().stats().tools)) == (2, good, 2, 1)
    Runs().delete("bad")


def _foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE customers (name)")


def _newer(path):
    agent_of(store=path).run("go")
    Runs(path).store.writer.stop_if_idle()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (_foreign, "another program's"),
        (_newer, "Upgrade"),
        (lambda path: path.write_text("notes " * 99), "not a stateloop"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, prepare, message):
    path = tmp_path / "other.db"
    prepare(path)
    before, agent = path.read_bytes(), agent_of(effect=pytest.fail, store=path)
    for attempt in (lambda: agent.run("go"), agent.runs.list):
        with pytest.raises(StoreError, match=message):
            attempt()
    assert path.read_bytes() == before


def test_a_read_only_store_runs_no_tool_and_can_be_read():
    code = """
        import os, pathlib, tempfile
        from stateloop import Agent, StoreError
        from stateloop.testing import ScriptedModel, call
        Agent(client=ScriptedModel(["ok"]), store=":memory:").run("load every module while that is allowed")
        if os.geteuid() == 0:
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "runs.db")
            agent = Agent(client=ScriptedModel(["ok"]), store=path)
            agent.run("go")
            agent.runs.store.writer.stop_if_idle()
            path.chmod(0o400)
            try:
                agent.run("again")
            except StoreError as error:
                print(error, len(agent.runs.list()))
        """
    assert python(write("locked.py", code)).stdout.endswith("Make the file and its folder writable. 1\n")


def test_a_full_disk_stops_the_run_and_loses_nothing():
    code = """
        import psutil, resource, signal, sys
        from stateloop import Agent, Limits, StoreError
        from stateloop.testing import ScriptedModel, call, tool_results
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        effects = []
        def act(n: int): return effects.append(n) or "x" * 20_000
        model = ScriptedModel(lambda r: call("act", n=n) if (n := len(tool_results(r))) < 20 else "ok")
        agent = Agent(tools=[act], client=model, on_doubt="tell-model")
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
        try:
            agent.run("go", run_id="r")
        except StoreError as error:
            print("free space" in str(error), 0 < len(effects) < 20)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))  # First, or a keeper could yet inherit the limit.
        for process in psutil.Process().children():
            process.rlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(agent.resume("r").output, effects == list(range(20)))
        """
    assert python(write("full.py", code)).stdout == "True True\nok True\n"


def test_delete_and_prune_really_remove_content(store):
    child = agent_of(effect=lambda: "CHILD-SECRET" * 900, name="child")
    parent = Agent(tools=[child.as_tool()], client=ScriptedModel(by_turn(call("child", task="do"), "ok")))
    for run_id in ("deleted", "pruned"):
        parent.run("PARENT-SECRET", run_id=run_id)
    agent_of().run("go", run_id="capped", limits=Limits(max_steps=1))
    runs = Runs()
    with pytest.raises(InvalidInput, match="sub-agent"):
        runs.delete("deleted/1.0")
    runs.delete("deleted")
    assert runs.prune(older_than=timedelta(days=1)) == []
    assert runs.prune(older_than=timedelta(0)) == ["pruned"]
    assert runs.store.read(lambda tables: tables.journal_ids(), []) == ["capped"]
    if "://" not in store:
        scan = "from pathlib import *; print(any(b'SECRET' in f.read_bytes() for f in Path().glob('*') if f.is_file()))"
        assert python("-c", scan).stdout == "False\n"
    with pytest.raises(RunExists, match="pruned"):
        parent.run("PARENT-SECRET", run_id="pruned")
    runs.delete("pruned")
    assert parent.run("anew", run_id="pruned").output == parent.run("anew", run_id="deleted").output == "ok"


@pytest.mark.parametrize("committed", [True, False])
def test_a_commit_whose_answer_is_lost_neither_loses_nor_doubles_an_event(postgres, monkeypatch, committed):
    transaction, turns = postgres_store._Connection.transaction, threading.local()

    @contextmanager
    def unlucky(connection, only_fenced=False):
        turns.fails = not getattr(turns, "fails", False)
        with transaction(connection, only_fenced and committed):
            yield
            if turns.fails and not committed:
                raise psycopg.OperationalError("connection lost")
        if turns.fails:
            raise psycopg.OperationalError("connection lost")

    def story(store):
        effects = []
        gated = tool(lambda: effects.append(1), name="act", approval=True)
        agent = Agent(tools=[gated], client=ScriptedModel([call("act"), "ok"]), store=store)
        run = agent.run("go", run_id="r")
        agent.runs.send("r", "a note")
        agent.runs.approve("r", run.pending[0].id)
        agent.resume("r")
        agent.runs.fork("r", new_id="f")
        return effects, agent.runs.info("r").live, [event.type for event in agent.runs.events("f")]

    expected = story(postgres.new_database())
    monkeypatch.setattr(postgres_store._Connection, "transaction", unlucky)
    assert story(postgres.new_database()) == expected


def test_runs_outlast_a_restart_of_postgres_on_a_few_connections(postgres):
    effects, everyone = [], threading.Event()
    with Postgres() as server, ThreadPoolExecutor(30) as threads:
        agent = agent_of(10, lambda: effects.append(1) or everyone.wait(60), store=server.url())
        running = [threads.submit(agent.run, "go") for _ in range(30)]
        until(lambda: len(effects) == 30)
        with psycopg.connect(server.url()) as db:
            assert db.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'stateloop'"
            ).fetchone() == (1,)
            kinds = db.execute(
                "SELECT DISTINCT table_schema, data_type FROM information_schema.columns WHERE column_name = 'body'"
            )
            assert kinds.fetchall() == [("stateloop", "text")]
        everyone.set()
        until(lambda: len(effects) > 60)
        server.stop()
        server.start()
        runs = [future.result() for future in running]
        assert len(effects) == 300
        assert all(agent.runs.get(run.id) == run and run.steps == 11 for run in runs)


@pytest.mark.slow
def test_a_postgres_password_is_never_printed(postgres):
    url = postgres.new_database()
    Agent(tools=[tool(lambda: 1, name="act", approval=True)], client=ScriptedModel([call("act")]), store=url).run(
        "go", run_id="r"
    )
    wrong = [url.replace(PASSWORD, PASSWORD + extra) for extra in ("x", "@x", "/x", "%", "?x")]
    by_query = url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    outputs = [cli("show", run_id, "--store", store) for store in (url, by_query, *wrong) for run_id in ("r", "nope")]
    assert [done.returncode for done in outputs] == [0, 2, 0, 2, *[1] * 10]
    assert not any(PASSWORD in done.stdout + done.stderr or "Traceback" in done.stderr for done in outputs)


def test_runs_move_between_the_two_stores(postgres):
    url = postgres.new_database()
    first = agent_of(3).run("go", run_id="r", limits=Limits(max_steps=1))
    Runs().export("r", "a.jsonl")
    assert Runs(url).load("a.jsonl").messages == first.messages
    agent_of(3, store=url).resume("r", limits=Limits(max_steps=2))
    Runs(url).export("r", "b.jsonl")
    Runs("back.db").load(Path("b.jsonl"))
    assert agent_of(3, store="back.db").resume("r", limits=Limits(max_steps=9)).steps == 4
