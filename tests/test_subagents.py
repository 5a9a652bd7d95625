import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_replays, by_turn, cli, contents, lines, python, results, start, until, write

from stateloop import Agent, InvalidDecision, InvalidTool, Limits, ReplayMismatch, Runs, ToolContext, tool
from stateloop.engine.driver import scheduler
from stateloop.testing import ScriptedModel, api_error, call, crash_at_every_step, reply

done = []


@pytest.fixture(autouse=True)
def nothing_is_done():
    done.clear()


def count(ctx: ToolContext):
    done.append(("count", ctx.run_id, ctx.deps))


def pay(ctx: ToolContext):
    done.append(("pay", ctx.run_id, ctx.deps))


def clerk(script=None, **options):
    tools = [count, tool(pay, approval=True)]
    script = script or by_turn(call("count"), call("pay"), "Paid")
    return Agent(**{"name": "clerk", "tools": tools, "client": ScriptedModel(script)} | options)


def boss(child, tasks=1, **options):
    script = by_turn([call(child.name, task="Pay it")] * tasks, "All done")
    return Agent(**{"name": "boss", "tools": [child.as_tool()], "client": ScriptedModel(script)} | options)


def test_two_children_pause_and_only_the_approved_one_goes_on(store):
    first, second = boss(clerk(), 2).run("go", run_id="r", deps="then").pending
    assert (first.name, first.id != second.id) == ("pay", True)
    assert Runs().approve("r", second.id).pending == [first]
    with pytest.raises(InvalidDecision):
        Runs().approve("r", second.id)

    agent = boss(clerk(), 2)
    assert agent.resume("r", deps="now").pending == [first]
    assert sorted(done) == [("count", "r/1.0", "then"), ("count", "r/1.1", "then"), ("pay", "r/1.1", "now")]
    Runs().deny("r/1.0", first.id.partition("/")[2])
    assert Runs().get("r").pending == []
    run = agent.resume("r", deps="now")
    assert (contents(run), len(done), [info.id for info in Runs().list()]) == (["Paid", "Paid"], 3, ["r"])
    own = sum(event.cost for event in Runs().events("r") if event.type == "replied")
    assert run.cost == pytest.approx(own + Runs().get("r/1.0").cost + Runs().get("r/1.1").cost)

    assert_replays(agent, "r")
    with pytest.raises(ReplayMismatch, match=r"'r/1.\d'.*system"):
        boss(clerk(system="Changed"), 2).replay("replayed.jsonl")
    assert cli("show", "r").stdout.count("sub-agent r/1.") == 2


def test_a_grandchilds_call_is_decided_at_the_root_also_after_a_load():
    agent = boss(boss(clerk(), name="middle"))
    agent.runs.export(agent.run("go", run_id="r").id, "run.jsonl")
    other = agent.using(store="other.db")
    (doubt,) = other.runs.load("run.jsonl").pending
    assert (doubt.reason, doubt.id.count("/")) == ("in-doubt", 2)
    other.runs.resolve("r", doubt.id, result="paid elsewhere")
    run = other.resume("r")
    assert (run.output, len(done), other.replay(run)) == ("All done", 1, run)


def test_a_child_is_never_in_doubt_whenever_the_crash_comes():
    agent = boss(clerk(by_turn(call("count"), "Counted")), 2)
    runs = 0
    for run in crash_at_every_step(agent, "go", reset=done.clear):
        assert len(done) == len(set(done))
        assert {pending.name for pending in run.pending} == {"count"} or contents(run) == ["Counted"] * 2
        runs += 1
    assert runs > 12


@pytest.mark.slow
def test_a_killed_child_resumes(api):
    api.always(
        lambda r: (
            by_turn(call("clerk", task="Pay"), "ok")(r)
            if "system" not in r
            else by_turn(call("pay"), call("wait"), "Paid")(r)
        )
    )
    app = """
        import os, time
        from stateloop import Agent, tool
        def pay(): print("paid", file=open("ledger", "a"), flush=True)
        @tool(idempotent=True)
        def wait():
            if not os.path.exists("waiting"):
                open("waiting", "w").write("now"); time.sleep(60)
        clerk = Agent(name="clerk", system="Clerk", tools=[pay, wait])
        print(Agent(tools=[clerk.as_tool()]).run("go", run_id="r").output)
        """
    with start(write("app.py", app)) as driver:
        until(lambda: lines("waiting"))
        driver.kill()
    assert (python("app.py").stdout, lines("ledger"), len(api.raw)) == ("ok\n", ["paid"], 5)


def test_children_spend_the_parents_budget():
    calls = []
    endless = clerk(
        lambda r: calls.append(1) or reply(call("count"), usage={"output_tokens": 1_000}), limits=Limits(max_steps=12)
    )
    agent = boss(endless, 2, limits=Limits(max_total_tokens=6_000))
    run = agent.run("go", run_id="r")
    assert (run.reason, len(calls)) == ("max-total-tokens", 6)
    assert agent.resume("r") == run
    run = agent.resume("r", limits=Limits(max_total_tokens=None))
    assert (run.output, len(calls), run.usage.output_tokens // 1_000) == ("All done", 24, 24)
    assert all(block["is_error"] and "12 of 12 model calls" in block["content"] for block in results(run))
    assert_replays(agent, "r")


def test_a_childs_outage_fails_the_parent_and_the_same_child_goes_on():
    agent = boss(clerk([call("count"), api_error(401), "Counted"]))
    assert agent.run("go", run_id="r").reason == "api-error"
    assert (contents(agent.resume("r")), len(done)) == (["Counted"], 1)
    assert_replays(agent, "r")


@pytest.mark.parametrize(("verb", "reason"), [("cancel", "cancelled"), ("pause", "requested")])
def test_a_cancel_or_a_pause_reaches_a_live_child(verb, reason, monkeypatch):
    monkeypatch.setattr(scheduler, "GRACE_SECONDS", 0.05)
    begun, tick = threading.Event(), threading.Event()
    child = clerk(
        lambda request: call("work"),
        tools=[tool(lambda: begun.set() or tick.wait(0.02), name="work")],
        limits=Limits(max_steps=None),
    )
    agent = boss(child)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(agent.run, "go", run_id="r")
        begun.wait(60)
        getattr(Runs(), verb)("r")
        assert running.result().reason == reason
    assert not Runs().info("r/1.0").live
    assert (Runs().get("r/1.0").reason == "cancelled") == (verb == "cancel")
    assert_replays(agent, "r")


def test_a_cancel_reaches_a_resting_child():
    boss(clerk()).run("go", run_id="r")
    Runs().cancel("r")
    assert (Runs().get("r/1.0").reason, Runs().get("r/1.0").pending) == ("cancelled", [])


def test_depth_is_bounded():
    agent = clerk()
    with pytest.raises(InvalidTool, match="5 deep"):
        for _ in range(5):
            agent = boss(agent)


def test_an_approval_while_a_sibling_still_runs_is_acted_on():
    def approve_meanwhile():
        (waiting,) = until(lambda: Runs().get("r").pending)
        Runs().approve("r", waiting.id)

    script = by_turn([call("clerk", task="Pay"), call("approve_meanwhile")], "All done")
    agent = Agent(tools=[clerk().as_tool(), approve_meanwhile], client=ScriptedModel(script))
    assert (agent.run("go", run_id="r").output, len(done)) == ("All done", 2)
    assert_replays(agent, "r")


def test_a_childs_late_result_or_cancel_reaches_its_parent():
    release = threading.Event()
    slow = tool(lambda: release.wait(60), name="slow", timeout=0.02)
    agent = boss(clerk(by_turn(call("slow"), "Paid"), tools=[slow]))
    for run_id in ("cancelled", "late"):
        assert agent.run("go", run_id=run_id).reason == "in-doubt"
    Runs().cancel("cancelled/1.0")
    assert Runs().get("cancelled").pending == []
    release.set()
    until(lambda: not Runs().get("late").pending)
    assert contents(agent.resume("late")) == ["Paid"]


def test_a_deploy_that_breaks_a_child_pauses_the_parent_and_says_why():
    Runs().approve("r", boss(clerk()).run("go", run_id="r").pending[0].id)
    run = boss(clerk(tools=[count])).resume("r")
    assert (run.state, "open call to pay" in run.detail) == ("paused", True)
    assert (boss(clerk()).resume("r").output, len(done)) == ("All done", 2)
