"""Postgres behind a real PgBouncer that the application uses too."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from helpers import by_turn, lines, missing, start, until, write
from servers import PgBouncer, pgbouncer_program

from stateloop import Agent, Runs, tool
from stateloop.testing import ScriptedModel, call

POOL_SIZE = 4
LEFT_BEHIND = """SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


@pytest.fixture
def pooled(postgres, monkeypatch):
    """Starts a pooler in the given mode, and makes the database behind it the default store."""
    if not pgbouncer_program():
        missing("PgBouncer is not installed")
    with ExitStack() as stack:

        def begin(mode="transaction", size=POOL_SIZE):
            url = stack.enter_context(PgBouncer(postgres, mode, size)).url(postgres.new_database())
            monkeypatch.setenv("STATELOOP_STORE", url)
            return url

        yield begin


def left_behind(url, connections):
    """What the application finds in that many of the pool's connections, held all at once."""
    with ExitStack() as stack:
        held = [stack.enter_context(psycopg.connect(url)) for _ in range(connections)]
        return [name for db in held for (name,) in db.execute(LEFT_BEHIND).fetchall()]


def agent_of(effect, **options):
    return Agent(tools=[tool(effect, name="act", **options)], client=ScriptedModel(by_turn(call("act"), "ok")))


@pytest.mark.parametrize(("mode", "size"), [("transaction", POOL_SIZE), ("transaction", 1), ("session", 20)])
def test_runs_work_and_the_application_inherits_nothing(pooled, mode, size):
    url, found = pooled(mode, size), []
    agent = agent_of(lambda: found.extend(left_behind(url, min(size, POOL_SIZE) - 1)), approval=True)
    for _ in range(2):
        run = agent.run("go")
        agent.runs.approve(run.id, run.pending[0].id)
        assert agent.resume(run.id).output == "ok"
    assert found + left_behind(url, min(size, POOL_SIZE)) == []


def test_many_runs_share_a_small_pool(pooled):
    pooled()
    agent = agent_of(lambda: len(Runs().list()))
    with ThreadPoolExecutor(20) as threads:
        assert {run.output for run in threads.map(agent.run, ["go"] * 60)} == {"ok"}


def test_a_run_is_live_for_exactly_as_long_as_its_process(pooled):
    source = """
        import time
        from stateloop import Agent
        from stateloop.testing import ScriptedModel, call

        def hang():
            print("hanging", file=open("ledger", "w"), flush=True)
            time.sleep(60)

        Agent(tools=[hang], client=ScriptedModel([call("hang")])).run("go", run_id="r")
        """
    url = pooled()
    with start(write("app.py", source)) as driver:
        try:
            until(lambda: lines("ledger"))
            assert all(Runs().info("r").live for _ in range(20))
        finally:
            driver.kill()
    until(lambda: Runs().info("r").interrupted, 10)
    assert left_behind(url, POOL_SIZE) == []


def test_a_waiting_driver_does_not_hold_back_the_vacuum(postgres):
    url, began, may_end = postgres.new_database(), threading.Event(), threading.Event()
    agent = agent_of(lambda: began.set() or may_end.wait(60)).using(store=url)
    holds_nothing = """SELECT bool_and(backend_xmin IS NULL AND backend_xid IS NULL), max(xact_start)
        FROM pg_stat_activity WHERE application_name = 'stateloop' AND datname = current_database()"""
    with ThreadPoolExecutor() as threads, psycopg.connect(url, autocommit=True) as db:
        running = threads.submit(agent.run, "go")
        assert began.wait(60)
        first = db.execute(holds_nothing).fetchone()[1]
        try:
            until(lambda: (now := db.execute(holds_nothing).fetchone())[0] and now[1] > first, 10)
        finally:
            may_end.set()
        assert running.result().output == "ok"
