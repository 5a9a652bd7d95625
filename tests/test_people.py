"""Approvals, doubts, pauses, cancels and notes, on both databases."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_replays, by_turn, contents, results, until

from stateloop import Agent, InvalidDecision, InvalidInput, Limits, OutcomeUnknown, Runs, ToolContext, tool
from stateloop.engine.driver import scheduler
from stateloop.states.readiness import is_outage
from stateloop.testing import ScriptedModel, api_error, call

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def bank():
    class Bank:
        def __init__(self):
            self.paid, self.keys, self.begun, self.release = [], [], threading.Semaphore(0), threading.Event()

        def refund(self, amount: int, currency: str = "EUR"):
            self.paid.append(amount)
            return f"refunded {amount}"

        def slow(self, amount: int, ctx: ToolContext):
            self.keys.append(ctx.idempotency_key)
            self.begun.release()
            assert self.release.wait(60)
            return self.refund(amount)

    bank = Bank()
    yield bank
    bank.release.set()


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit


def test_decisions_bind_to_calls_and_nothing_runs_until_all_are_made(make, bank):
    tools = [
        tool(bank.refund, approval=True),
        tool(bank.refund, name="free"),
        tool(bank.refund, name="x", approval=True),
    ]
    calls = [call("free", amount=0), call("refund", amount=1), call("refund", amount=2), call("x", amount=3)]
    agent, runs = make(calls, "ok", tools=tools), Runs()
    first, second, third = agent.run("go", run_id="r").pending
    runs.approve("r", third.id, by="night shift")
    runs.deny("r", first.id, reason="Too old")
    run = agent.resume("r")
    assert (run.reason, run.pending, bank.paid) == ("approval", [second], [])
    for decided in (first.id, third.id, "unknown"):
        with pytest.raises(InvalidDecision, match=decided):
            runs.approve("r", decided)

    with pytest.raises(InvalidDecision, match="not of type 'integer'"):
        runs.approve("r", second.id, input={"amount": "lots"})
    runs.approve("r", second.id, input={"amount": 20})
    run = agent.resume("r")
    assert sorted(bank.paid) == [0, 3, 20]
    assert contents(run)[1] == "A person denied this call: Too old"
    assert [block["text"] for block in contents(run)[2]] == [
        "A person changed this call's arguments to {\"amount\": 20}.", "refunded 20",
    ]  # fmt: skip
    approval = next(event for event in runs.events("r") if event.type == "approved")
    assert approval.by == "night shift"
    assert run.created_at < approval.at < run.updated_at
    assert_replays(agent, "r")


async def _large(amount):
    return amount > 100


@pytest.mark.parametrize(
    "predicate",
    [lambda amount: amount > 100, lambda arguments: arguments["amount"] > 100, _large,
     lambda currency, **rest: currency == "EUR" and rest["amount"] > 100, lambda amount: amount > 100 and 1 / 0,
     lambda amount: amount > 100 and None],
)  # fmt: skip
def test_a_predicate_sees_validated_arguments_and_an_error_never_means_yes(make, bank, predicate):
    agent = make(
        call("refund", amount="5"), call("refund", amount="500"), tools=[tool(bank.refund, approval=predicate)]
    )
    assert (agent.run("go").reason, bank.paid) == ("approval", [5])


def test_an_approval_is_spent_once(make, bank):
    same = call("refund", amount=1) | {"id": "toolu_1"}
    agent = make(same, same, tools=[tool(bank.refund, approval=True)])
    agent.run("go", run_id="r")
    agent.runs.approve("r", "toolu_1")
    assert (agent.resume("r").reason, bank.paid) == ("approval", [1])
    with pytest.raises(InvalidDecision, match="moved on"):
        agent.runs.approve("r", "toolu_1", step=1)


def test_of_several_approvals_at_once_one_counts(make, bank):
    run = make(call("refund", amount=1), tools=[tool(bank.refund, approval=True)]).run("go")
    with ThreadPoolExecutor(8) as threads:
        tries = [threads.submit(Runs().approve, run.id, run.pending[0].id) for _ in range(8)]
    assert sorted(type(done.exception()).__name__ for done in tries) == [*["InvalidDecision"] * 7, "NoneType"]


@pytest.mark.parametrize(
    ("how", "content", "attempts"),
    [({"result": {"ok": 1}}, '{"ok": 1}', 1), ({"error": "Declined"}, "Declined", 1), ({"retry": True}, "paid", 2)],
)
def test_an_unknown_outcome_waits_for_a_person(make, how, content, attempts):
    keys = []

    def pay(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise OutcomeUnknown("the bank hung up")
        return "paid"

    agent = make(call("pay"), "ok", tools=[pay])
    (pending,) = agent.run("go", run_id="r").pending
    assert (agent.resume("r").reason, pending.reason) == ("in-doubt", "in-doubt")
    with pytest.raises(InvalidInput, match="exactly one"):
        agent.runs.resolve("r", pending.id)
    with pytest.raises(InvalidDecision, match="resolve it"):
        agent.runs.approve("r", pending.id)
    agent.runs.resolve("r", pending.id, **how)
    assert contents(agent.resume("r")) == [content]
    assert (len(keys), len(set(keys))) == (attempts, 1)
    assert_replays(agent, "r")


def test_a_late_result_settles_an_open_doubt(make, bank):
    agent = make(call("slow", amount=1), "ok", tools=[tool(bank.slow, timeout=0.05)])
    assert agent.run("go", run_id="r").reason == "in-doubt"
    bank.release.set()
    until(lambda: not agent.runs.get("r").pending)
    assert (contents(agent.resume("r")), bank.paid) == (["refunded 1"], [1])
    assert_replays(agent, "r")


@pytest.mark.parametrize(("idempotent", "on_doubt"), [(True, "pause"), (False, "tell-model")])
def test_a_late_result_cannot_change_history_and_a_repeat_keeps_its_key(make, bank, idempotent, on_doubt):
    slow = tool(bank.slow, timeout=0.05, idempotent=idempotent)
    agent = make(*[call("slow", amount=n) for n in (1, 1, 2)], "ok", tools=[slow], on_doubt=on_doubt)
    run = agent.run("go", run_id="r")
    assert all("may still be running" in content for content in contents(run))
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]
    bank.release.set()
    until(lambda: sum(event.type == "ended-late" for event in agent.runs.events("r")) == 3)
    assert assert_replays(agent, "r").messages == run.messages


def test_an_async_tool_that_times_out_is_cancelled(make):
    cancelled = threading.Event()

    @tool(timeout=0.05)
    async def hang():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    assert make(call("hang"), tools=[hang]).run("go").reason == "in-doubt"
    assert cancelled.wait(10)


def test_a_pause_lets_running_calls_end_and_starts_no_more(make, bank, background):
    tools = [bank.slow, tool(bank.refund, sequential=True)]
    agent = make([call("slow", amount=1), call("refund", amount=2)], "ok", tools=tools)
    running = background(agent.run, "go", run_id="r")
    bank.begun.acquire()
    assert Runs().pause("r").state == "dispatching-tools"
    bank.release.set()
    assert (running.result().state, running.result().reason, bank.paid) == ("paused", "requested", [1])
    assert (agent.resume("r").output, bank.paid) == ("ok", [1, 2])
    assert_replays(agent, "r")


@pytest.mark.parametrize("finished", [0, 1, 3])
def test_a_cancel_tells_never_started_from_may_have_taken_effect(make, bank, background, monkeypatch, finished):
    monkeypatch.setattr(scheduler, "GRACE_SECONDS", 0.05)
    names = ["refund"] * finished + ["slow"] + ["refund"] * 2
    tools = [tool(bank.refund, sequential=True), tool(bank.slow, sequential=True)]
    agent = make([call(name, amount=1) for name in names], "Understood", tools=tools)
    running = background(agent.run, "go", run_id="r")
    bank.begun.acquire()
    Runs().cancel("r")
    run = running.result()
    assert (run.state, run.reason, len(bank.paid)) == ("failed", "cancelled", finished)
    assert "may have taken effect" in contents(run)[finished]
    assert all("never started" in content for content in contents(run)[finished + 1 :])
    assert agent.resume("r") == agent.run("go", run_id="r") == run
    assert agent.resume("r", message="Never mind").output == "Understood"
    assert_replays(agent, "r")


def test_a_cancel_reaches_a_request_under_way_and_a_resting_run(make, bank, background):
    agent = make(lambda request: bank.begun.release() or bank.release.wait(60) and "late")  # noqa: RUF021
    running = background(agent.run, "go", run_id="asking")
    bank.begun.acquire()
    Runs().cancel("asking")
    assert (running.result().reason, running.result().steps) == ("cancelled", 0)

    run = make(call("refund", amount=1), tools=[tool(bank.refund, approval=True)]).run("go")
    cancelled = Runs().cancel(run.id)
    assert (cancelled.reason, cancelled.pending, results(cancelled)[0]["is_error"]) == ("cancelled", [], True)
    with pytest.raises(InvalidDecision):
        Runs().approve(run.id, run.pending[0].id)


def test_a_long_backoff_is_capped_and_can_be_interrupted(make, background):
    agent = make(api_error(429, retry_after=86_400), "ok")
    running = background(agent.run, "go", run_id="r")
    until(lambda: Runs().list() and Runs().info("r").events == 2)
    assert [*Runs().events("r")][1].retry_in == 60
    Runs().pause("r")
    assert running.result().reason == "requested"
    assert agent.resume("r").output == "ok"
    assert_replays(agent, "r")


@pytest.mark.parametrize(
    ("verb", "arguments", "ending"),
    [("send", ["One more thing"], ("finished", "second")), ("cancel", [], ("failed", "first"))],
)
def test_a_word_that_arrives_with_the_last_reply_is_not_lost(make, verb, arguments, ending):
    agent = make(lambda request: getattr(Runs(), verb)("r", *arguments) and "first", "second")
    run = agent.run("go", run_id="r")
    assert (run.state, run.text) == ending
    assert_replays(agent, "r")


def test_notes_racing_a_driver_all_arrive_once_and_in_order(background):
    sent = threading.Event()
    model = ScriptedModel(lambda request: "done" if sent.is_set() else call("tick"))
    agent = Agent(tools=[tool(lambda: "tock", name="tick")], client=model, limits=Limits(max_steps=None))
    running = background(agent.run, "go", run_id="r")
    until(Runs().list)
    for number in range(25):
        Runs().send("r", f"note {number}")
    sent.set()
    notes = [m["content"] for m in running.result().messages if isinstance(m["content"], str)]
    assert notes == ["go", *[f"note {number}" for number in range(25)]]
    assert_replays(agent, "r")


def test_a_note_wakes_a_finished_run(make):
    agent = make("first", "second")
    agent.run("go", run_id="r")
    with pytest.raises(InvalidDecision, match="nothing to cancel"):
        Runs().cancel("r")
    Runs().send("r", "more")
    assert agent.resume("r").output == "second"


def test_cancelling_the_task_propagates_and_only_begun_calls_are_in_doubt(bank):
    tools = [bank.slow, tool(bank.refund, sequential=True)]
    agent = Agent(tools=tools, client=ScriptedModel(by_turn([call("slow", amount=1), call("refund", amount=2)], "ok")))

    async def main():
        task = asyncio.create_task(agent.arun("go", run_id="r"))
        await asyncio.to_thread(bank.begun.acquire)
        assert Runs().info("r").live
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert Runs().info("r").interrupted
        return await agent.aresume("r", message="Still there?")

    run = asyncio.run(main())
    assert ([pending.name for pending in run.pending], bank.paid) == (["slow"], [])
    Runs().resolve("r", run.pending[0].id, error="lost")
    assert agent.resume("r", message="Still there?").messages[-2:-1] == [{"role": "user", "content": "Still there?"}]
    assert_replays(agent, "r")


def test_a_message_just_after_a_cancel_revives_a_live_run_too(make):
    agent = make(lambda request: Runs().cancel("r") and Runs().send("r", "Do B instead") and "A", "B")
    assert agent.run("go", run_id="r").reason == "cancelled"
    assert agent.resume("r").output == "B"


def test_a_stuck_predicate_means_ask_and_the_reply_is_saved_meanwhile(make, bank, monkeypatch):
    monkeypatch.setattr("stateloop.tools.checks.CHECK_SECONDS", 0.1)
    steps = []
    stuck = tool(bank.refund, approval=lambda: steps.append(Runs().get("r").steps) or not bank.release.wait(60))
    assert make(call("refund", amount=1), tools=[stuck]).run("go", run_id="r").reason == "approval"
    assert until(lambda: steps) == [1]


def test_a_pause_keeps_workers_from_a_run_that_they_would_retry_or_wake(make):
    agent = make(*[api_error(529)] * 6, "ok", name="a")
    agent.submit("go", run_id="r")
    assert is_outage(agent.resume("r"))
    assert not is_outage(Runs().pause("r"))
    agent.resume("r")
    Runs().send("r", "more")
    assert Runs().info("r").queued
    Runs().pause("r")
    assert not Runs().info("r").queued
