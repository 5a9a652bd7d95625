"""Nothing that the host process does can damage a SQLite store."""

import gc
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from enum import StrEnum
from pathlib import Path

import psutil
import pytest
from helpers import by_turn, cli, lines, python, start, until, write

from stateloop import Agent, InvalidInput, Runs, StoreError, tool
from stateloop.testing import ScriptedModel, call

STORE = Path(".stateloop/runs.db")
HANGING = """
    import ctypes, os, sys, time
    from pathlib import Path
    from stateloop import Agent
    from stateloop.testing import ScriptedModel, call, tool_results

    def hang():
        fork = {"python": os.fork, "c": ctypes.CDLL(None).fork, "none": lambda: 1}[sys.argv[1]]
        if fork():
            Path("ledger").write_text("hanging")
        while not os.path.exists("go-on"):
            time.sleep(0.01)
        return "done"

    agent = Agent(tools=[hang], client=ScriptedModel(lambda request: (tool_results(request) or [call("hang")])[0]))
    print(agent.run("go", run_id="r").output)
"""


def agent_of(effect, steps=1, **options):
    model = ScriptedModel(by_turn(*[call("act")] * steps, "ok"))
    return Agent(tools=[tool(effect, name="act")], client=model, **options)


def keepers(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):  # It has just ended.
            found += [child] if "keeper.py" in " ".join(child.cmdline()) else []
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def hanging():
    """Starts a driver whose tool forks in the given way, and then waits."""
    started = []

    def begin(fork="none"):
        started.append(start(write("app.py", HANGING), fork, start_new_session=True))
        until(lambda: lines("ledger"))
        return started[-1]

    yield begin
    Path("go-on").touch()
    for driver in started:
        driver.kill()
        driver.communicate()


def test_the_host_never_has_the_store_open():
    def act():
        opened.extend(file.path for file in psutil.Process().open_files() if Path(file.path).parent == folder)

    opened, folder = [], STORE.parent.resolve()
    assert (agent_of(act).run("go").output, opened) == ("ok", [])


def test_a_dead_drivers_run_is_free_at_once_though_its_fork_lives_on(hanging, store):
    driver = hanging("python")
    assert Runs().info("r").live
    driver.kill()
    driver.wait()
    # Postgres takes a moment to see that a connection has closed, but not its 20 s lease.
    assert Runs().info("r").interrupted or ("://" in store and until(lambda: Runs().info("r").interrupted, 10))


@pytest.mark.slow
def test_a_fork_that_returns_from_its_tool_writes_nothing(hanging):
    driver = hanging("python")
    Path("go-on").touch()
    assert driver.communicate() == ("done\n", "")
    assert [event.type for event in Runs().events("r")][2:] == ["call-started", "call-ended", "replied"]


@pytest.mark.parametrize("fork", ["none", "python", "c"])
@pytest.mark.slow(but="none")
def test_no_process_outlives_a_killed_host(hanging, fork):
    driver = hanging(fork)
    left = keepers(driver.pid)
    driver.kill()
    assert left
    until(lambda: all(map(is_gone, left)))


def test_the_file_alone_is_whole_after_the_hosts_group_is_killed(hanging):
    driver = hanging()
    os.killpg(driver.pid, signal.SIGKILL)
    until(lambda: not Path(f"{STORE}-wal").exists(), 20)
    assert Runs(shutil.copy(STORE, "copy.db")).get("r").steps == 1


def test_a_keeper_that_is_killed_costs_nothing(hanging):
    driver = hanging()
    (keeper,) = keepers(driver.pid)
    keeper.terminate()
    keeper.kill()
    assert Runs().info("r").live
    Path("go-on").touch()
    assert driver.communicate() == ("done\n", "")


@pytest.mark.slow
def test_an_agent_for_each_request_leaks_nothing(hanging):
    def held():
        gc.collect()
        return psutil.Process().num_fds()

    def spell():
        agent_of(lambda: "done").run("go")
        until(lambda: not keepers() and "stateloop-writer" not in [thread.name for thread in threading.enumerate()])

    hanging()
    spell()
    before = held()
    spell()
    until(lambda: held() <= before, 10)


@pytest.mark.parametrize("what", ["folder", "file", "replaced"])
def test_a_store_that_is_removed_stops_the_run_before_its_next_effect(what):
    def act():
        effects.append(1)
        if what == "folder":
            shutil.rmtree(STORE.parent)
        elif what == "file":
            STORE.unlink()
        else:
            shutil.rmtree(STORE.parent)
            assert cli("load", "other.jsonl").returncode == 0

    effects = []
    Runs().export(agent_of(lambda: "done").run("go").id, "other.jsonl")
    with pytest.raises(StoreError, match="deleted or replaced"):
        agent_of(act, steps=6).run("go")
    assert (effects, STORE.exists()) == ([1], what == "replaced")
    assert Runs().get(agent_of(lambda: "done").run("go").id).output == "ok"


def test_a_store_that_is_removed_between_runs_is_made_anew():
    agent = agent_of(lambda: "done")
    agent.run("go")
    shutil.rmtree(STORE.parent)
    assert [agent.run("go").id] == [info.id for info in Runs().list()]


def test_a_backup_of_a_store_in_use_is_a_whole_private_store(hanging):
    hanging()
    assert cli("backup", "kept/copy.db").stdout == "Wrote kept/copy.db.\n"
    assert [(file.name, file.stat().st_mode & 0o777) for file in Path("kept").iterdir()] == [("copy.db", 0o600)]
    assert (Runs("kept/copy.db").get("r"), Runs("kept/copy.db").info("r").interrupted) == (Runs().get("r"), True)
    assert agent_of(lambda: "done", store="kept/copy.db").run("go").output == "ok"
    with closing(sqlite3.connect("kept/copy.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_backup_that_cannot_be_made_says_why_and_leaves_nothing(postgres):
    on_postgres = agent_of(lambda: "done", store=postgres.new_database())
    on_postgres.run("go")
    for runs, path, error, message in [
        (Runs(), "pyproject.toml", InvalidInput, "replaces nothing"),
        (Runs(), "copy.db", StoreError, "no store"),
        (on_postgres.runs, "copy.db", InvalidInput, "pg_dump"),
    ]:
        with pytest.raises(error, match=message):
            runs.backup(path)
    assert os.listdir() == ["pyproject.toml"]


def test_a_name_may_be_a_member_of_an_enum():
    name = StrEnum("Name", ["shop"]).shop
    agent_of(lambda: "done", name=name).run("go", run_id=name)
    assert [info.id for info in Runs().list(agent=name)] == ["shop"]


def test_a_host_that_is_not_python_is_not_started_again():
    source = """
        import sys
        from stateloop import Agent
        from stateloop.testing import ScriptedModel
        sys.executable = "/bin/false"
        print(Agent(client=ScriptedModel(["ok"])).run("go").output)
        """
    assert python(write("embedded.py", source)).stdout == "ok\n"


def test_a_keeper_ignores_the_projects_own_modules():
    write("sqlite3.py", "raise SystemExit(1)")
    source = "import os, stateloop; os.environ['PYTHONPATH'] = '.'; stateloop.Agent(name='a').submit('go')"
    assert subprocess.run([sys.executable, "-P", "-c", source]).returncode == 0
