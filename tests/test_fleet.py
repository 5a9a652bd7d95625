"""Workers, on real Temporal and real Postgres."""

import asyncio
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import by_turn, cli, contents, lines, sized, start, until, write
from servers import Postgres
from temporalio.client import Client

from stateloop import Agent, Limits, Runs, tool
from stateloop.testing import api_error, call

pytestmark = pytest.mark.timeout(3000)
APP = """
    import os, time
    from stateloop import Agent, NotStarted, ToolContext, Wait, tool
    from stateloop.tools import sleep
    from stateloop.fleet import retries
    retries.FIRST_OUTAGE_WAIT = 1

    def pay(part: int, ctx: ToolContext, seconds: float = 0):
        with open("ledger", "a") as ledger:
            print(f"{ctx.run_id}/{part}", file=ledger)
        time.sleep(seconds)
        return "PRIVATE result"

    def was_paid(part, ctx):
        with open("ledger") as ledger:
            if f"{ctx.run_id}/{part}" not in ledger.read().split():
                raise NotStarted
        return "PRIVATE result"

    def confirm(ctx: ToolContext):
        return Wait(key=ctx.run_id)

    tools = [tool(pay, reconcile=was_paid), tool(pay, name="gated", approval=True), tool(confirm, idempotent=True)]
    agent = Agent(tools=[*tools, sleep], name="payer")
"""


@pytest.fixture
def workers(api, temporal, postgres):
    write("app.py", APP)
    started = []

    def add(concurrency=10):
        with open("workers.log", "a") as log:
            started.append(
                start(
                    "-m",
                    "stateloop",
                    "worker",
                    "--app",
                    "app:agent",
                    "--concurrency",
                    concurrency,
                    stdout=log,
                    stderr=log,
                )
            )
        return started[-1]

    yield add
    for worker in started:
        worker.kill()
        worker.wait()


def submitter():
    scope = {}
    exec(Path("app.py").read_text().replace("retries.FIRST", "FIRST"), scope)
    return scope["agent"]


def histories(temporal):
    async def fetch():
        client = await Client.connect(temporal.address)
        return [history async for history in client.list_workflows().map_histories()]

    return asyncio.run(fetch())


@pytest.mark.slow
def test_each_kind_of_wake_up_and_only_ids_in_temporal(api, store, temporal, workers):
    api.always(by_turn(call("gated", part=1), "PRIVATE answer", "Noted"))
    runs, run_id = Runs(), submitter().submit("PRIVATE prompt", limits=Limits(max_steps=1))
    assert runs.info(run_id).queued
    workers(concurrency=1)
    paused = runs.wait(run_id, timeout=120)
    # With one slot, this can only finish if the resting run is not holding it.
    assert cli("submit", "go", "--app", "app:agent", "--wait").returncode == 3

    temporal.stop()
    runs.approve(run_id, paused.pending[0].id)
    temporal.start()
    assert runs.wait(run_id, timeout=120).reason == "max-steps"
    runs.set_limits(run_id, Limits(max_steps=9))
    assert runs.wait(run_id, timeout=120).output == "PRIVATE answer"
    for count in range(1, 6):  # Each arrives just as the run comes to rest.
        runs.send(run_id, "PRIVATE note")
        until(lambda count=count: runs.info(run_id).steps == 2 + count)
    assert (runs.wait(run_id, timeout=120).output, lines("ledger")) == ("Noted", [f"{run_id}/1"])

    events = [event.SerializeToString() for history in histories(temporal) for event in history.events]
    assert any(run_id.encode() in event for event in events)
    assert not any(b"PRIVATE" in event for event in events)
    assert submitter().replay(runs.get(run_id)) == runs.get(run_id)


@pytest.mark.slow
def test_temporal_holds_a_timer_while_no_worker_is_up(api, temporal, workers):
    api.always(by_turn(call("sleep", seconds=6), "Awake"))
    runs, run_id, first = Runs(), submitter().submit("go"), workers()
    deadline = runs.wait(run_id, timeout=120).pending[0].deadline
    until(lambda: len(histories(temporal)) == 2)
    first.terminate()
    first.wait(60)
    workers()
    until(lambda: runs.info(run_id).state == "finished", 120)
    assert runs.get(run_id).updated_at >= deadline
    started = [history.events[0].workflow_execution_started_event_attributes for history in histories(temporal)]
    assert [start.workflow_type.name for start in started].count("stateloop-timer") == 1


@pytest.mark.slow
def test_an_outage_is_retried_later_and_a_lasting_failure_is_not(api, workers):
    api.script(*[api_error(529)] * 6, "Back", api_error(401), "Requeued")
    workers()
    runs, agent = Runs(), submitter()
    first = agent.submit("go")
    until(lambda: runs.info(first).state == "finished", 120)
    second = agent.submit("go")
    assert runs.wait(second, timeout=120).reason == "api-error"
    time.sleep(3)
    assert len(api.raw) == 8
    assert cli("requeue", second).returncode == 0
    assert runs.wait(second, timeout=120).output == "Requeued"


@pytest.mark.slow
def test_sigterm_drains_a_worker_and_another_carries_on(api, workers):
    api.always(by_turn(call("pay", part=1, seconds=2), call("pay", part=2), "ok"))
    first, run_id = workers(), submitter().submit("go", run_id="r")
    until(lambda: lines("ledger"), 120)
    first.terminate()
    assert (first.wait(60), lines("ledger"), Runs().get("r").calls) == (0, ["r/1"], [])
    workers()
    assert (Runs().wait(run_id, timeout=120).output, lines("ledger")) == ("ok", ["r/1", "r/2"])


@pytest.mark.slow
def test_a_run_that_keeps_killing_workers_is_set_aside_and_its_neighbours_are_not(api, workers):
    def die_beside_the_others(request):
        if request["messages"][0]["content"] == "poison":
            return call("die")
        until(lambda: len(lines("deaths")) >= 2, 120)  # So each of these dies twice with no progress.
        return time.sleep(1) or "ok"

    poison = """
    def die():
        time.sleep(0.5)
        with open("deaths", "a") as deaths:
            print("died", file=deaths)
        os.kill(os.getpid(), 9)

    from stateloop.fleet import temporal, workflow
    temporal.HEARTBEAT_TIMEOUT = workflow.HEARTBEAT_TIMEOUT = workflow.HEARTBEAT_TIMEOUT / 4
    agent = Agent(tools=[tool(die, idempotent=True)], name="payer")
    """
    write("app.py", APP + poison)
    api.always(die_beside_the_others)
    runs, agent = Runs(), Agent(name="payer", tools=[tool(lambda: None, name="die", idempotent=True)])
    others, poisoned = [agent.submit("go") for _ in range(4)], agent.submit("poison")
    fleet = [workers()]

    def is_settled():
        if fleet[-1].poll() is not None:  # As a supervisor would.
            fleet.append(workers())
        return not any(info.submitted for info in runs.list())

    until(is_settled, 240)
    assert (len(lines("deaths")), runs.get(poisoned).reason) == (3, "in-doubt")
    assert [runs.get(run_id).state for run_id in others] == ["finished"] * 4


@pytest.mark.slow
def test_chaos_loses_no_run_and_doubles_no_effect(api, temporal, workers, monkeypatch):
    count, rng = sized(quick=120, full=120, huge=1000), random.Random(1)
    api.keeps_requests = False
    first, second, third = (call("pay", part=part, seconds=0.4) for part in range(3))
    api.always(by_turn(first, call("sleep", seconds=2), second, call("confirm"), third, "ok"))
    write("ledger", "")
    with Postgres() as database:
        monkeypatch.setenv("STATELOOP_STORE", database.url() + "?options=-c%20idle_session_timeout%3D4000")
        runs, agent = Runs(), submitter()
        ids = [agent.submit("go") for _ in range(count)]
        fleet = [workers(concurrency=4) for _ in range(4)]
        faults = ["kill", "freeze", "postgres", "kill", "temporal", "freeze", *["kill", "freeze"] * (count // 200)]
        for number, fault in enumerate(faults, 1):
            # Some come before their waits, some after, and many twice.
            for run_id in rng.sample(ids, count // 4) if number < len(faults) else ids:
                runs.signal(run_id, "confirmed")
            until(lambda number=number: len(lines("ledger")) >= 2.2 * count * number / (len(faults) + 1), 300)
            victim = rng.randrange(4)
            if fault == "kill":
                fleet[victim].kill()
                fleet[victim] = workers(concurrency=4)
            elif fault == "freeze":  # Sometimes for longer than the lease.
                fleet[victim].send_signal(signal.SIGSTOP)
                time.sleep(rng.choice([1, 6]))
                fleet[victim].send_signal(signal.SIGCONT)
            else:
                server = database if fault == "postgres" else temporal
                server.stop()
                server.start()
        until(lambda: not any(info.submitted or info.reason == "waiting" for info in runs.list(limit=count)), 600)
        ended = [runs.get(run_id) for run_id in ids]

    effects, endings = Counter(lines("ledger")), Counter(run.reason or run.state for run in ended)
    print(f"{count} runs, {len(faults)} faults: {dict(endings)}, {len(effects)} effects")
    assert endings == {"finished": count}
    assert effects == {f"{run_id}/{part}": 1 for run_id in ids for part in range(3)}
    assert {contents(run)[3] for run in ended} == {"confirmed"}


@pytest.mark.slow
def test_a_worker_needs_temporal_and_a_name(monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:9")
    write("app.py", APP + "    nameless = Agent()")
    assert "Temporal cannot be reached at 127.0.0.1:9" in cli("worker", "--app", "app:agent").stderr
    assert "Give it one" in cli("worker", "--app", "app:nameless").stderr
    assert Agent(name="a").submit("go", run_id="r") == Agent(name="a").submit("go", run_id="r") == "r"
