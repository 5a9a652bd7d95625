"""Real processes, under real signals."""

import json
import signal
from collections import Counter
from pathlib import Path

import pytest
from helpers import by_turn, cli, contents, lines, python, sized, start, until, write

from stateloop import RunBusy, Runs
from stateloop.testing import call, thinking

APP = """
    import os, sys, time
    from stateloop import Agent, tool

    def note(line):
        with open("ledger", "a") as ledger:
            print(line, file=ledger)

    def refund(order: str, hang: bool = False):
        note(order)
        while hang and not os.path.exists("go-on"):
            time.sleep(0.01)
        return f"refunded {order}"

    tools = [refund, tool(refund, name="look", idempotent=True), tool(refund, name="alone", sequential=True),
             tool(refund, name="impatient", timeout=0.1), tool(refund, name="gated", approval=True)]
    agent = Agent(tools=tools, name="refunds")
    if __name__ == "__main__":
        print(agent.run("go", run_id=sys.argv[1]).state)
"""


@pytest.fixture(autouse=True)
def app():
    write("app.py", APP)


@pytest.fixture
def spawn():
    started = []
    yield lambda *arguments, **options: started.append(start(*arguments, **options)) or started[-1]
    for process in started:
        process.kill()
        process.communicate()


def saved_results():
    return Runs().list() and sum(call.status == "done" for call in Runs().get("r").calls)


@pytest.mark.slow(but="sqlite")
def test_three_refunds_and_a_kill(api, store, spawn):
    calls = [call("refund", order="a"), call("refund", order="b"), call("refund", order="c", hang=True)]
    api.always(by_turn([thinking(), *calls, call("look", order="d", hang=True), call("alone", order="e")], "ok"))
    driver = spawn("app.py", "r")
    until(lambda: len(lines("ledger")) == 4 and saved_results() == 2)
    assert "live" in cli("list").stdout
    busy = cli("resume", "r", "--app", "app:agent")
    assert (busy.returncode, "being driven elsewhere" in busy.stderr) == (1, True)
    with pytest.raises(RunBusy):
        Runs().delete("r")

    driver.kill()
    driver.wait()
    Path("go-on").touch()
    assert "interrupted" in cli("list").stdout
    assert "was interrupted during refund, look" in cli("show", "r", "--follow").stdout
    assert cli("resume", "--all", "--app", "app:agent").returncode == 3
    (doubt,) = [call for call in Runs().get("r").pending if call.name == "refund"]
    assert cli("resolve", "r", doubt.id, "--result", "it went through").returncode == 0
    assert python("app.py", "r").stdout == "finished\n"
    assert Counter(lines("ledger")) == {"a": 1, "b": 1, "c": 1, "d": 2, "e": 1}
    assert contents(Runs().get("r"))[2] == "it went through"
    assert len(api.requests) == 2
    assert cli("replay", "r", "--app", "app:agent").returncode == 0


@pytest.mark.slow
def test_a_stopped_driver_on_one_machine_is_never_taken_over(api, spawn):
    api.always(by_turn(call("refund", order="a", hang=True), "ok"))
    driver = spawn("app.py", "r")
    until(lambda: lines("ledger"))
    driver.send_signal(signal.SIGSTOP)
    assert "RunBusy" in python("app.py", "r").stderr
    Runs().send("r", "still there?")
    Path("go-on").touch()
    driver.send_signal(signal.SIGCONT)
    assert (driver.communicate()[0], lines("ledger")) == ("finished\n", ["a"])


@pytest.mark.slow
def test_a_frozen_driver_on_postgres_is_taken_over_and_then_writes_nothing(api, postgres, spawn, monkeypatch):
    monkeypatch.setenv("STATELOOP_STORE", postgres.new_database() + "?options=-c%20idle_session_timeout%3D1500")
    api.always(by_turn([call("refund", order="a", hang=True), call("alone", order="b")], "ok"))
    driver = spawn("app.py", "r")
    until(lambda: lines("ledger"))
    driver.send_signal(signal.SIGSTOP)
    until(lambda: Runs().info("r").interrupted)
    assert python("app.py", "r").stdout == "paused\n"
    events = Runs().info("r").events
    driver.send_signal(signal.SIGCONT)
    assert "taken over by another driver" in driver.communicate()[1]
    assert (Runs().info("r").events, lines("ledger")) == (events, ["a"])


@pytest.mark.slow(but="sqlite")
def test_two_drivers_race_two_hundred_times(api, store, spawn):
    api.always(lambda request: by_turn(call("refund", order=request["messages"][0]["content"]), "ok")(request))
    racer = """
        import sys
        from app import agent
        from stateloop import RunBusy
        for line in sys.stdin:
            try:
                print(agent.run(line.strip(), run_id=line.strip()).state, flush=True)
            except RunBusy:
                print("busy", flush=True)
        """
    racers = [spawn(write("racer.py", racer), stdin=-1) for _ in range(2)]
    endings = Counter()
    races = sized(quick=40, full=200)
    for number in range(races):
        if number % 2:  # Half of the races are to resume a run, and half to start one.
            python_app().submit(f"order-{number}", run_id=f"order-{number}")
        for process in racers:
            print(f"order-{number}", file=process.stdin, flush=True)
        endings.update(process.stdout.readline().strip() for process in racers)
    assert sorted(lines("ledger")) == sorted(f"order-{number}" for number in range(races))
    assert set(endings) == {"finished", "busy"}
    assert len(api.raw) == 2 * races


def python_app():
    scope = {"__name__": "app"}
    exec(Path("app.py").read_text(), scope)
    return scope["agent"]


@pytest.mark.slow
def test_eight_processes_create_and_share_one_store(store, spawn):
    writer = """
        import sys
        from stateloop import Agent
        from stateloop.testing import ScriptedModel
        agent = Agent(client=ScriptedModel(lambda request: "ok"))
        print("ready", flush=True)
        sys.stdin.read()
        for _ in range(10):
            agent.runs.send(agent.run("go").id, "noted")
        """
    writers = [spawn(write("writer.py", writer) if number == 0 else "writer.py", stdin=-1) for number in range(8)]
    assert {process.stdout.readline() for process in writers} == {"ready\n"}
    for process in writers:
        process.stdin.close()
        process.stdin = None
    assert [process.communicate()[1] for process in writers] == [""] * 8
    assert len(Runs().list(limit=100, state="finished")) == 80


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "command", [["app.py", "r"], ["-m", "stateloop", "run", "go", "--id", "r", "--app", "app:agent"]]
)
@pytest.mark.slow
def test_a_signal_lets_tools_finish_starts_nothing_and_says_how_to_resume(api, spawn, number, command):
    import time

    api.always(by_turn([call("refund", order="a", hang=True), call("alone", order="b")], "ok"))
    driver = spawn(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    until(lambda: lines("ledger"))
    driver.send_signal(number)
    time.sleep(0.7)
    Path("go-on").touch()
    hint = "agent.resume('r')" if command[0] == "app.py" else "stateloop resume r --app app:agent"
    assert hint in driver.communicate()[1]
    assert driver.returncode in (128 + number, -number)
    assert ([call.status for call in Runs().get("r").calls], lines("ledger")) == (["done", "queued"], ["a"])
    assert (python("app.py", "r").stdout, lines("ledger")) == ("finished\n", ["a", "b"])


@pytest.mark.slow
def test_a_second_interrupt_does_not_wait_for_the_tool(api, spawn):
    import time

    api.always(by_turn(call("refund", order="a", hang=True), "ok"))
    write(
        "app.py",
        APP.replace(
            "    def note", "    import stateloop.engine.driver.sync as b; b.GRACE_SECONDS = 600\n    def note"
        ),
    )
    driver = spawn("app.py", "r", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    until(lambda: lines("ledger"))
    for _ in range(2):
        driver.send_signal(signal.SIGINT)
        time.sleep(0.5)
    assert "agent.resume('r')" in driver.communicate(timeout=60)[1]
    assert (python("app.py", "r").stdout, lines("ledger")) == ("paused\n", ["a"])


@pytest.mark.slow
def test_a_stuck_thread_blocks_neither_the_run_nor_the_exit(api):
    api.script(call("impatient", order="a", hang=True))
    assert python("app.py", "r").stdout == "paused\n"


@pytest.mark.slow
def test_a_call_before_an_approval_is_not_repeated_by_the_process_that_resumes(api):
    api.script(call("refund", order="a"), call("gated", order="b"), "ok")
    paused = json.loads(cli("run", "go", "--app", "app:agent", "--id", "r", "--json").stdout)
    assert cli("approve", "r", paused["pending"][0]["id"], "--input", '{"order": "c"}').returncode == 0
    assert cli("approve", "r", paused["pending"][0]["id"]).returncode == 2
    assert Runs().info("r").reason == "decided"
    assert (python("app.py", "r").stdout, lines("ledger")) == ("finished\n", ["a", "c"])


@pytest.mark.slow
def test_a_forked_process_drives_runs_of_its_own(api, store):
    api.always(by_turn(call("refund", order="a"), "ok"))
    code = """
        import multiprocessing
        from app import agent
        def job(n): return agent.run("go").output
        print(job(0), multiprocessing.get_context("fork").Pool(2).map(job, range(4)), job(0), len(agent.runs.list()))
        """
    assert python(write("pool.py", code)).stdout == "ok ['ok', 'ok', 'ok', 'ok'] ok 6\n"


@pytest.mark.slow
def test_a_tool_that_reads_the_stores_own_files_costs_no_lock(api, spawn):
    grep = """
    def grep():
        from pathlib import Path
        note(f"read {sum(len(file.read_bytes()) for file in Path('.stateloop').rglob('*') if file.is_file()) > 0}")
        while not os.path.exists("looked"):
            time.sleep(0.01)

    tools = [grep, """
    write("app.py", APP.replace("    tools = [", grep))
    api.always(by_turn(call("grep"), call("refund", order="a", hang=True), "ok"))
    driver = spawn("app.py", "r")
    until(lambda: lines("ledger"))
    assert Runs().info("r").live
    Path("looked").touch()
    until(lambda: len(lines("ledger")) == 2)
    driver.kill()
    driver.wait()
    Path("go-on").touch()
    assert (python("app.py", "r").stdout, lines("ledger")) == ("paused\n", ["read True", "a"])
