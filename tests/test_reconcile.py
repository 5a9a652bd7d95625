"""Settling a doubt in code."""

import asyncio
import threading
import time

import pytest
from helpers import assert_replays, by_turn, contents, lines, python, until, write
from stories import Story

from stateloop import Agent, Data, Hooks, InvalidTool, NotStarted, OutcomeUnknown, ToolContext, Wait, tool
from stateloop.states import events as ev
from stateloop.testing import ScriptedModel, call, crash_at_every_step
from stateloop.tools.threads import in_thread


def payer(pay, check, hooks=(), **options):
    model = ScriptedModel(by_turn(call("pay", amount=5), "Done"))
    return Agent(tools=[tool(pay, name="pay", reconcile=check, **options)], hooks=hooks, client=model)


def not_started():
    raise NotStarted


def lost(amount: int):
    raise OutcomeUnknown("the line dropped")


def test_every_crash_heals_with_one_effect():
    ledger = []

    def pay(amount: int, ctx: ToolContext, currency: str = "EUR"):
        ledger.append(ctx.idempotency_key)
        return "paid 5 EUR"

    async def check(amount, currency, ctx):
        return f"paid {amount} {currency}" if ctx.idempotency_key in ledger else not_started()

    runs = [(run, len(ledger)) for run in crash_at_every_step(payer(pay, check), "go", reset=ledger.clear)]
    assert len(runs) > 4
    assert all((run.state, contents(run), effects) == ("finished", ["paid 5 EUR"], 1) for run, effects in runs)


def test_what_it_finds_passes_the_hooks_and_may_change_the_data_and_a_replay_does_not_ask(store):
    asked = []

    def pay(amount: int, data: Data):
        lost(amount)

    def check(data):
        asked.append(1)
        data["paid"] = True
        return "card 4111"

    agent = payer(pay, check, Hooks(result=lambda content: content.replace("4111", "****")))
    run = agent.run("go", run_id="r")
    assert (contents(run), run.data) == (["card ****"], {"paid": True})
    assert_replays(agent, "r")
    assert asked == [1]


def test_what_it_finds_is_progress_for_a_run_whose_drivers_keep_dying():
    started = Story().reply(call("pay") | {"id": "c"})
    started.then(ev.CallDispatched(step=1, position=0), ev.Resumed(crashes=2))
    found = ev.EndedLate(step=1, position=0, attempt=1, content="paid", by="reconcile")
    assert (started.run.tries.crashes, started.then(found).run.tries.crashes) == (2, 0)


def test_it_may_find_that_the_call_is_waiting():
    agent = payer(lost, lambda: Wait(key="k"))
    assert agent.run("go", run_id="r").reason == "waiting"
    agent.runs.signal("k", "paid")
    assert contents(agent.resume("r")) == ["paid"]


@pytest.mark.parametrize("check", [lambda: None, lambda: False, lambda: 1 / 0, lambda: lost(1)])
def test_anything_else_leaves_the_doubt_until_the_next_resume(check, caplog):
    assert payer(lost, check).run("go", run_id="r").reason == "in-doubt"
    assert "the reconcile of pay failed" in caplog.text
    assert contents(payer(lost, lambda: "paid").resume("r")) == ["paid"]


def test_reruns_are_bounded_and_keep_the_key_and_the_approval():
    keys = []

    def pay(amount: int, ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        lost(amount)

    agent = payer(pay, not_started, approval=True)
    agent.run("go", run_id="r")
    agent.runs.approve("r")
    assert (agent.resume("r").reason, len(keys), len(set(keys))) == ("in-doubt", 3, 1)
    assert_replays(agent, "r")


def test_a_person_who_decides_during_the_check_wins():
    def check():
        agent.runs.resolve("r", result="paid by hand")
        raise NotStarted

    agent = payer(lost, check)
    assert contents(agent.run("go", run_id="r")) == ["paid by hand"]


class Slow:
    def __init__(self):
        self.starts = 0
        self.gate = threading.Event()

    def pay(self, amount: int):
        self.starts += 1
        self.gate.wait(30)
        return "paid"


def test_a_call_that_timed_out_or_was_copied_does_not_run_again():
    slow = Slow()
    agent = payer(slow.pay, not_started, timeout=0.05)
    assert agent.run("go", run_id="r").reason == "in-doubt"
    assert agent.resume(agent.runs.fork("r").id).reason == "in-doubt"
    slow.gate.set()
    until(lambda: not agent.runs.get("r").pending)
    assert (contents(agent.resume("r")), slow.starts) == (["paid"], 1)


def test_a_fork_of_a_call_in_doubt_does_not_run_it_beside_its_original():
    starts = []
    agent = payer(lambda amount: starts.append(1) or lost(amount), lambda: None)
    agent.run("go", run_id="r")
    agent = payer(lambda amount: starts.append(1), not_started)
    assert (agent.resume(agent.runs.fork("r").id).reason, agent.resume("r").state) == ("in-doubt", "finished")
    assert len(starts) == 2


def leave_in_the_tool(agent, slow):
    async def leave():
        task = asyncio.create_task(agent.arun("go", run_id="r"))
        await asyncio.to_thread(until, lambda: slow.starts)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(leave())


def test_a_call_whose_thread_outlasts_its_driver_does_not_run_again(store):
    slow = Slow()
    agent = payer(slow.pay, not_started)
    leave_in_the_tool(agent, slow)
    assert (agent.resume("r").reason, slow.starts) == ("in-doubt", 1)
    slow.gate.set()
    until(lambda: not agent.runs.get("r").pending)
    assert contents(agent.resume("r")) == ["paid"]


def test_nor_does_one_whose_coroutine_left_a_thread_behind():
    slow = Slow()

    async def pay(amount: int):
        return await in_thread(slow.pay, amount)

    agent = payer(pay, not_started)
    leave_in_the_tool(agent, slow)
    assert (agent.resume("r").reason, slow.starts) == ("in-doubt", 1)
    slow.gate.set()


def test_nor_does_it_in_another_process():
    slow = Slow()
    leave_in_the_tool(payer(slow.pay, not_started), slow)
    program = """
        from stateloop import Agent, NotStarted, tool
        from stateloop.testing import ScriptedModel

        def check():
            raise NotStarted

        def pay(amount: int):
            open("ledger", "w").write("again")

        print(Agent(tools=[tool(pay, reconcile=check)], client=ScriptedModel(["Done"])).resume("r").reason)
    """
    assert (python(write("other.py", program)).stdout, lines("ledger")) == ("in-doubt\n", [])
    slow.gate.set()
    time.sleep(0.05)


def test_it_is_checked_when_the_tool_is_made():
    with pytest.raises(InvalidTool, match=r"its reconcile asks for \['amout'\]"):
        payer(lost, lambda amout: "paid")
    with pytest.raises(InvalidTool, match="its reconcile must be a function"):
        payer(lost, True)
