"""The worker for one machine."""

import asyncio
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import by_turn, cli, contents, lines, sized, start, until, write

from stateloop import Agent, InvalidInput, Runs, ToolContext, Wait, fleet, tool
from stateloop.fleet import retries
from stateloop.testing import ScriptedModel, api_error, call
from stateloop.testing.crashes import Crashed, DyingStore
from stateloop.tools import ask_user, sleep


@contextmanager
def working(agent, **options):
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()
    thread = threading.Thread(
        target=loop.run_until_complete, args=[fleet.work(agent, local=True, stop=stop, **options)]
    )
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()


def shop(*steps, tools=(), name="shop"):
    own = [
        ask_user,
        sleep,
        tool(lambda: Wait(key="k"), name="build"),
        tool(lambda: "paid", name="pay", approval=True),
        tool(lambda: "paid", name="hurried", approval=True, approval_timeout=0.2),
    ]
    return Agent(name=name, tools=[*own, *tools], client=ScriptedModel(by_turn(*steps, "Done")))


def rests(agent, run_id, steps):
    return until(lambda: (run := agent.runs.get(run_id)).at_rest and run.steps == steps and run, 20)


def test_it_takes_up_each_kind_of_run_whoever_started_it(store):
    helper = shop(call("sleep", seconds=0.2), name="helper")
    steps = [call("pay"), call("ask_user", question="?"), call("build"), call("hurried"), call("helper", task="go")]
    agent = shop(*steps, tools=[helper.as_tool()])
    runs = agent.runs
    agent.run("go", run_id="r")
    with working(agent):
        runs.approve("r")
        rests(agent, "r", 2)
        runs.answer("r", None, "yes")
        rests(agent, "r", 3)
        runs.signal("k", "built")
        done = rests(agent, "r", 6)
        assert contents(done) == [
            "paid",
            "yes",
            "built",
            "Nobody approved this call in time, so it was denied.",
            "Done",
        ]
        runs.send("r", "Thanks")
        assert rests(agent, "r", 7).state == "finished"
        assert runs.wait(agent.submit("go"), timeout=20).reason == "approval"

        dying = DyingStore(runs.store, 2)
        with pytest.raises(Crashed):
            agent.using(store=dying).run("go", run_id="interrupted")
        dying.bury()
        assert rests(agent, "interrupted", 1).reason == "approval"


def test_it_leaves_copies_pauses_and_other_agents_runs_alone():
    agent = shop(call("sleep", seconds=0.3))
    runs = agent.runs
    for run_id in ("paused", "original"):
        agent.run("go", run_id=run_id)
    runs.pause("paused")
    runs.fork("original", new_id="fork")
    shop(call("sleep", seconds=0.3), name="other").run("go", run_id="other")
    shop(call("pay")).run("go", run_id="gated")
    runs.approve(runs.fork("gated", new_id="gated-fork").id)
    with working(agent):
        rests(agent, "original", 2)
        time.sleep(0.4)
        assert [runs.get(run_id).steps for run_id in ("paused", "fork", "other", "gated-fork")] == [1] * 4
        runs.requeue("fork")
        rests(agent, "fork", 2)


def test_it_keeps_to_its_concurrency_and_a_run_that_it_cannot_drive_holds_up_none(caplog):
    running = Counter()

    async def work(ctx: ToolContext):
        running["now"] += 1
        running["most"] = max(running["most"], running["now"])
        await asyncio.sleep(0.05)
        running["now"] -= 1

    needy = shop(call("pay"), tools=[work])
    for number in range(3):
        needy.run("go", run_id=f"needs-deps-{number}", deps=object())
        needy.runs.approve(f"needs-deps-{number}")
    agent = shop(call("work"), tools=[work])
    ids = [agent.submit("go") for _ in range(9)]
    with working(agent, concurrency=3):
        assert {agent.runs.wait(run_id, timeout=20).state for run_id in ids} == {"finished"}
    assert running["most"] == 3
    assert 3 <= caplog.text.count("was given deps") < 20


def test_an_outage_is_tried_again_and_a_lasting_failure_is_not(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_OUTAGE_WAIT", 0.05)
    model = ScriptedModel([*[api_error(529)] * 12, "Back", api_error(401), "Never"])
    agent = Agent(name="a", client=model)
    with working(agent):
        assert rests(agent, agent.submit("go"), 1).output == "Back"
        assert agent.runs.wait(agent.submit("go")).reason == "api-error"
        time.sleep(0.4)
    assert model.unused == ["Never"]


def test_a_sub_agents_outage_is_tried_again_beside_a_wait(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_OUTAGE_WAIT", 0.05)
    helper = Agent(name="helper", client=ScriptedModel([*[api_error(529)] * 6, "Back"]))
    agent = shop([call("helper", task="go"), call("build")], tools=[helper.as_tool()]).using(store=":memory:")
    with working(agent):
        agent.submit("go", run_id="r")
        until(lambda: [made.content for made in agent.runs.trace("r").calls] == ["Back", None], 20)


@pytest.mark.parametrize("how", ["stop", "cancel"])
def test_it_saves_what_is_under_way_and_begins_nothing_more(how):
    began = []

    async def work():
        began.append(1)
        await asyncio.sleep(0.2)

    agent = shop(call("work"), call("work"), tools=[work])

    async def main():
        stop = asyncio.Event()
        worker = asyncio.create_task(fleet.work(agent, local=True, stop=stop))
        await agent.asubmit("go", run_id="r")
        await asyncio.to_thread(until, lambda: began)
        stop.set() if how == "stop" else worker.cancel()
        await asyncio.wait([worker])

    asyncio.run(main())
    assert (contents(agent.runs.get("r")), began, agent.runs.info("r").queued) == (["(no output)"], [1], True)


def test_it_needs_a_name():
    with pytest.raises(InvalidInput, match="Give it one"):
        asyncio.run(fleet.work(Agent(), local=True))


APP = """
    import time
    from pathlib import Path
    from stateloop import Agent, NotStarted, ToolContext, Wait, tool
    from stateloop.testing import ScriptedModel, call, tool_results
    from stateloop.tools import sleep

    def was_paid(part, ctx):
        if f"{ctx.run_id}/{part}" not in Path("ledger").read_text().split():
            raise NotStarted
        return "paid"

    @tool(reconcile=was_paid)
    def pay(part: int, ctx: ToolContext):
        time.sleep(0.1)
        with open("ledger", "a") as ledger:
            print(f"{ctx.run_id}/{part}", file=ledger)
        time.sleep(0.1)
        return "paid"

    @tool(idempotent=True)
    def confirm(ctx: ToolContext):
        return Wait(key=ctx.run_id)

    steps = [call("pay", part=0), call("sleep", seconds=0.3), call("pay", part=1), call("confirm"), "Done"]
    model = ScriptedModel(lambda request: steps[len(tool_results(request))])
    agent = Agent(name="payer", tools=[pay, sleep, confirm], client=model)
"""


def submit(count):
    scope = {}
    exec(Path(write("app.py", APP)).read_text(), scope)
    write("ledger", "")
    return [scope["agent"].submit("go") for _ in range(count)]


@pytest.mark.slow
def test_four_kills_among_sixty_runs_leave_none_for_a_person(store):
    ids = submit(sized(quick=60, full=60, huge=600))
    rng = random.Random(1)
    runs = Runs()
    command = ("-m", "stateloop", "worker", "--local", "--app", "app.py", "--concurrency", "10")
    for kill in range(4):
        with start(*command) as worker:
            until(lambda kill=kill: len(lines("ledger")) >= 2 * len(ids) * (kill + 0.5) / 5)
            time.sleep(rng.uniform(0, 0.2))
            worker.kill()
        for run_id in rng.sample(ids, 10):
            runs.signal(run_id, "confirmed")
    with start(*command) as worker:
        try:
            for run_id in ids:
                runs.signal(run_id, "confirmed")
            until(lambda: {info.state for info in runs.list(limit=len(ids))} == {"finished"}, 120)
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert Counter(lines("ledger")) == {f"{run_id}/{part}": 1 for run_id in ids for part in range(2)}
    assert {contents(runs.get(run_id))[-1] for run_id in ids} == {"confirmed"}
    assert any(getattr(event, "by", None) == "reconcile" for run_id in ids for event in runs.events(run_id))


@pytest.mark.slow
def test_resume_all_takes_several_decided_runs_at_once():
    program = """
        import threading
        from stateloop import Agent, tool
        from stateloop.testing import ScriptedModel, call

        together = threading.Barrier(3, timeout=20)
        pay = tool(lambda: print("noise") or together.wait(), name="pay", approval=True)
        model = ScriptedModel(lambda request: "Done" if request["messages"][1:] else call("pay"))
        agent = Agent(name="shop", tools=[pay], client=model)
    """
    write("app.py", program)
    for run_id in "abcd":
        cli("run", "go", "--app", "app.py", "--id", run_id)
    for run_id in "abc":
        Runs().approve(run_id)
    cli("submit", "go", "--app", "app.py", "--id", "queued")
    done = cli("resume", "--all", "--app", "app.py")
    assert (done.returncode, done.stdout) == (0, "Done\n" * 3)
    assert sorted(contents(Runs().get(run_id))[0] for run_id in "abc") == ["0", "1", "2"]
    assert (Runs().get("d").reason, Runs().get("queued").steps) == ("approval", 0)
