"""Nothing is spent wrongly: not an approval, a follow-up, an idempotency key or money."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import anthropic
import pytest
from fake_api import Endless, events_of, sse
from helpers import assert_replays, by_turn, cli, contents, lines, python, turn, until, write
from pydantic import BaseModel

from stateloop import (
    Agent,
    AgentMismatch,
    InvalidDecision,
    InvalidInput,
    Limits,
    OutcomeUnknown,
    Runs,
    TextDelta,
    ToolContext,
    ToolMismatch,
    tool,
)
from stateloop.testing import ScriptedModel, api_error, call, reply


def said(run):
    return [m["content"] for m in run.messages if m["role"] == "user" and isinstance(m["content"], str)]


def echo(request):
    return f"answer {turn(request)}"


def refund(amount: int):
    return f"refunded {amount}"


# Follow-ups

SCRIPT = """
    import os
    from stateloop import Agent, tool
    from stateloop.testing import ScriptedModel, call

    def act(what: str):
        with open("ledger", "a") as ledger:
            print(what, file=ledger)

    def model(request):
        last = request["messages"][-1]["content"]
        if isinstance(last, str):
            return call("act", what=last)
        if len(request["messages"]) > 10 and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
        return f"did {request['messages'][-3]['content']}"

    agent = Agent(tools=[act], client=ScriptedModel(model))
    agent.run("lookup", run_id="r")
    print(agent.resume("r", message="refund").output)
    print(agent.resume("r", message="email").output)
"""


@pytest.mark.slow(but="sqlite")
def test_a_rerun_script_passes_over_the_follow_ups_that_it_gave(store):
    assert python(write("script.py", SCRIPT)).returncode == -9
    assert [python("script.py").stdout for _ in range(2)] == ["did refund\ndid email\n"] * 2
    assert lines("ledger") == ["lookup", "refund", "email"]


@pytest.mark.slow
def test_a_message_from_elsewhere_does_not_derail_a_rerun(make, api):
    api.always(echo)
    agent = make(name="stateloop")
    agent.resume(agent.run("hi", run_id="r").id, message="refund")
    assert cli("resume", "r", "-m", "status?").returncode == 0
    for _ in range(2):
        agent.run("hi", run_id="r")
        agent.resume("r", message="refund")
        assert said(agent.resume("r", message="email")) == ["hi", "refund", "status?", "email"]


def test_a_chat_can_say_yes_twice(make, api):
    api.always(echo)
    agent = make()

    def script(*messages):
        agent.run("hi", run_id="r")
        return [agent.resume("r", message=message).output for message in messages]

    assert script("yes", "yes") == ["answer 1", "answer 2"]
    assert script("yes", "yes", "yes") == ["answer 1", "answer 2", "answer 3"]
    assert script("no", "yes") == ["answer 4", "answer 5"]
    assert said(agent.resume("r", message="yes")) == ["hi", "yes", "yes", "yes", "no", "yes", "yes"]


@pytest.mark.slow(but="sqlite")
def test_a_message_with_a_known_id_is_not_delivered_again(make, api, store):
    api.always(echo)
    agent = make(name="stateloop")
    agent.run("hi", run_id="r")
    assert [agent.resume("r", message="yes", message_id=name).output for name in "aba"] == [
        "answer 1", "answer 2", "answer 1",
    ]  # fmt: skip
    for name in "bcc":
        agent.runs.send("r", f"note {name}", message_id=name)
    assert cli("send", "r", "again", "--message-id", "c").returncode == 0
    assert cli("resume", "r", "-m", "again", "--message-id", "a").returncode == 0
    agent.run("hi", run_id="r")
    assert said(agent.resume("r", message="yes", message_id="d")) == ["hi", "yes", "yes", "note c", "yes"]
    assert_replays(agent, "r")
    with pytest.raises(InvalidInput, match="Give the message too"):
        agent.resume("r", message_id="e")


# Keys


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("giving_up", ["cancel", "cancel the child", "tell-model"])
def test_a_repeated_task_keeps_the_key_of_its_call_in_doubt(depth, giving_up):
    keys = []

    def charge(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise OutcomeUnknown

    on_doubt = "tell-model" if giving_up == "tell-model" else "pause"
    agent = Agent(tools=[charge], client=ScriptedModel(by_turn(call("charge"), "ok")), on_doubt=on_doubt)
    for _ in range(depth - 1):
        agent = Agent(tools=[agent.as_tool("pay")], client=ScriptedModel(by_turn(call("pay", task="pay"), "ok")))
    tasks = [call("pay", task=task) for task in ("pay", "pay, please", "pay for another")]
    agent = Agent(tools=[agent.as_tool("pay")], client=ScriptedModel(by_turn(*tasks, "ok")))
    if agent.run("go", run_id="r").pending:
        agent.runs.cancel("r" if giving_up == "cancel" else "r/1.0")
        agent.resume("r", message="try again")
    assert (len(keys), keys[0] == keys[1] != keys[2]) == (3, True)
    assert_replays(agent, "r")


@pytest.mark.parametrize("on_doubt", ["pause", "tell-model"])
def test_a_key_lasts_until_a_repeat_succeeds_however_it_is_spelt(on_doubt):
    keys, endings = [], [OutcomeUnknown, ConnectionRefusedError]

    def charge(amount: float, ctx: ToolContext, currency: str = "EUR"):
        keys.append(ctx.idempotency_key)
        if endings:
            raise endings.pop(0)

    steps = [call("charge", amount=5), call("charge", amount=5.0), call("charge", amount=5, currency="EUR")]
    steps += [call("charge", amount=5)] * (on_doubt == "tell-model")
    agent = Agent(tools=[charge], client=ScriptedModel(by_turn(*steps, "ok")), on_doubt=on_doubt)
    for doubt in agent.run("go", run_id="r").pending:
        agent.runs.resolve("r", doubt.id, retry=True)
    assert (agent.resume("r").output, [key == keys[0] for key in keys]) == ("ok", [True, True, True, False])


# Approvals


def test_a_repeated_retry_does_not_allow_a_third_try():
    tries = []

    def charge():
        tries.append(1)
        raise OutcomeUnknown

    agent = Agent(tools=[charge], client=ScriptedModel(by_turn(call("charge"), "ok")))
    (stale,) = agent.run("go", run_id="r").pending
    agent.runs.resolve("r", stale.id, retry=True)
    (fresh,) = agent.resume("r").pending
    with pytest.raises(InvalidDecision, match="decided already"):
        agent.runs.resolve("r", stale.id, retry=True)
    agent.runs.resolve("r", fresh.id, result="charged")
    assert (agent.resume("r").output, len(tries)) == ("ok", 2)


SHOP = """
    from stateloop import Agent, ToolContext, tool

    @tool(approval=True)
    def refund(ctx: ToolContext):
        return ctx.deps["bank"]

    agent = Agent(tools=[refund], name="shop")
    able = Agent(tools=[refund], name="shop", deps=lambda run: {"bank": f"bank of {run.id}"})
    if __name__ == "__main__":
        run = agent.run("go", run_id="r", deps={"bank": "given"})
        agent.runs.approve("r", run.pending[0].id)
"""


@pytest.mark.slow
def test_an_approval_is_not_spent_without_the_runs_deps(api):
    api.always(by_turn(call("refund"), "ok"))
    python(write("shop.py", SHOP))
    before = Runs().get("r")
    refused = cli("resume", "r", "--app", "shop.py")
    assert (refused.returncode, "Agent(deps=" in refused.stderr, Runs().get("r")) == (2, True, before)
    assert cli("resume", "r", "--app", "shop.py:able").returncode == 0
    assert contents(Runs().get("r")) == ["bank of r"]


def test_where_deps_come_from():
    def look(ctx: ToolContext):
        return ctx.deps

    async def own(run):
        return f"made for {run.id}"

    def agent_of(first, tools, **options):
        return Agent(tools=tools, client=ScriptedModel(by_turn(first, "ok")), **options)

    agent = agent_of(call("look"), [look], deps=own)
    assert contents(agent.run("go", run_id="r")) == ["made for r"]
    assert contents(asyncio.run(agent.arun("go", deps="given"))) == ["given"]
    assert agent.replay("r", live_tools=True).output == "ok"
    children = [agent.as_tool("own"), agent_of(call("look"), [look]).as_tool("heir")]
    agent_of([call("own", task="do"), call("heir", task="do")], children, deps=lambda run: "top").run("go", run_id="p")
    assert [contents(Runs().get(f"p/1.{at}")) for at in (0, 1)] == [["made for p/1.0"], ["top"]]
    with pytest.raises(InvalidInput, match="function of the run"):
        Agent(deps={"bank": 1})


def test_a_deps_function_that_fails_spends_nothing_and_unused_deps_are_not_missed():
    def agent_of(function, **options):
        return Agent(tools=[tool(function, name="pay", approval=True)], client=model, **options)

    def pay(amount: int, ctx: ToolContext):
        pytest.fail("it ran")

    model = ScriptedModel(by_turn(call("pay", amount=1), "ok"))
    approved = Runs().approve("r", agent_of(pay).run("go", run_id="r", deps=1).pending[0].id)
    with pytest.raises(AgentMismatch, match=r"deps function failed.*ZeroDivisionError"):
        agent_of(pay, deps=lambda run: 1 / 0).resume("r")
    assert (Runs().get("r"), agent_of(refund).resume("r").output) == (approved, "ok")


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_repeated_approval_does_not_reach_the_next_call_of_the_same_id(depth):
    paid = []
    steps = [call("pay", amount=amount) | {"id": "call_0"} for amount in (10, 100)]
    pay = tool(lambda amount: paid.append(amount), name="pay", approval=True)
    agent = Agent(tools=[pay], client=ScriptedModel(by_turn(*steps, "ok")))
    for _ in range(depth):
        delegating = ScriptedModel(by_turn(call("child", task="do") | {"id": "call_0"}, "ok"))
        agent = Agent(tools=[agent.as_tool("child")], client=delegating)
    stale = agent.run("go", run_id="r")
    agent.runs.approve("r", stale.pending[0].id, step=stale.steps)
    fresh = agent.resume("r")
    for step in (stale.steps, None):
        with pytest.raises(InvalidDecision):
            agent.runs.approve("r", stale.pending[0].id, step=step)
    assert (agent.resume("r").reason, paid) == ("approval", [10])
    agent.runs.approve("r", fresh.pending[0].id, step=fresh.steps)
    assert (agent.resume("r").output, paid) == ("ok", [10, 100])
    assert_replays(agent, "r")


@pytest.mark.parametrize(("sent_to", "shown_at"), [("r", "r"), ("r", "r/1.0"), ("r/1.0", "r")])
@pytest.mark.slow(but="r-r/1.0")
def test_unread_notes_show_wherever_a_call_is_decided(sent_to, shown_at):
    from starlette.testclient import TestClient

    from stateloop.web.pages import Inspector

    child = Agent(tools=[tool(refund, approval=True)], client=ScriptedModel([call("refund", amount=1)]))
    seen = Agent(tools=[child.as_tool("child")], client=ScriptedModel([call("child", task="do")])).run("go", run_id="r")
    runs = Runs()
    runs.send(sent_to, "Wait, do not refund")
    page = TestClient(Inspector(runs, None).app()).get("/run", params={"id": shown_at}).text
    assert "Wait, do not refund" in page.partition("Approve this call?")[2].partition('value="approve"')[0]
    assert "Not yet read by the model:\n  │ Wait, do not refund" in cli("show", shown_at).stdout
    run = runs.get("r")
    assert (run.pending[0].notes, "1 unread message" in run.explain()) == (("Wait, do not refund",), True)
    assert json.loads(cli("show", "r", "--json").stdout)["pending"][0]["notes"] == ["Wait, do not refund"]
    with pytest.raises(InvalidDecision, match="since you looked"):
        runs.approve("r", seen.pending[0].id, notes=len(seen.pending[0].notes))
    assert "Wait, do not refund" in cli("approve", "r", run.pending[0].id).stderr


def test_explain_gives_the_true_way_on(make):
    gated = make(call("refund", amount=1), call("refund", amount=2), "ok", tools=[tool(refund, approval=True)])
    run = gated.run("go", run_id="r", limits=Limits(max_steps=1))
    assert gated.runs.approve("r", run.pending[0].id).explain().endswith("have been decided. Resume it.")
    with pytest.raises(ToolMismatch, match="adopt=True"):
        make().resume("r")
    assert gated.resume("r").explain().endswith("Resume it with a higher max_steps.")
    assert gated.runs.set_limits("r", Limits(max_steps=9)).explain().endswith(" Resume it.")
    assert "Approve or deny each call" in gated.resume("r").explain()
    assert "can no longer make the call to refund" in make().resume("r").explain()
    assert make().resume("r", adopt=True).output == "ok"
    assert gated.runs.send("r", "more").explain().endswith("It has 1 unread message. Resume it.")


# Money and time

USAGE = {"input_tokens": 3_000, "output_tokens": 1}
BEGUN = [*events_of(reply("word " * 80) | {"id": "m", "model": "claude-sonnet-5-6", "usage": USAGE}, 400)][:3]


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_what_a_dropped_stream_has_used_counts(api, kind):
    api.always(lambda request: Endless(sse(BEGUN).body))
    agent = Agent(client=api.client(kind), limits=Limits(max_cost=0.01))
    for _ in range(10):
        for update in agent.stream("go", run_id="r"):
            if isinstance(update, TextDelta):
                break
    run = agent.runs.get("r")
    assert (run.reason, len(api.raw), run.usage.input_tokens, run.usage.output_tokens) == ("max-cost", 2, 6_000, 200)
    assert run.cost == pytest.approx(0.014) == agent.runs.stats().agents[0].cost
    assert_replays(agent, "r")
    until(lambda: not api.open_streams)


def test_a_request_that_is_dropped_before_it_is_sent_costs_nothing(monkeypatch):

    from stateloop.engine.driver.scheduler import Scheduler

    begin_next = Scheduler._begin_next

    def begin_and_stop(scheduler, run):
        begin_next(scheduler, run)
        if run.steps and scheduler._request.is_open:
            scheduler.stop(0, interrupted=False)

    monkeypatch.setattr(Scheduler, "_begin_next", begin_and_stop)
    run = Agent(tools=[refund], client=ScriptedModel([reply(call("refund", amount=1), usage=USAGE)])).run("go")
    assert ([*Runs().events(run.id)][-1].type, run.usage.input_tokens) == ("request-dropped", 3_000)


def test_what_a_broken_stream_has_used_counts(make, api):
    api.always(lambda request: sse(BEGUN))
    run = [*make(limits=Limits(max_cost=0.01)).stream("go")][-1]
    assert (run.reason, len(api.raw)) == ("max-cost", 2)


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
@pytest.mark.slow
def test_a_stream_of_pings_ends_with_the_runs_time(api, kind):
    api.script(Endless(), "ok")
    agent = Agent(client=api.client(kind), limits=Limits(max_seconds=1))
    run = [*agent.stream("go", run_id="r")][-1]
    assert (run.reason, len(api.raw)) == ("max-seconds", 1)
    until(lambda: not api.open_streams)
    assert agent.resume("r", last_answer=True).output == "ok"
    assert_replays(agent, "r")


def test_every_request_has_a_deadline(make, monkeypatch):
    monkeypatch.setattr("stateloop.engine.driver.live_model.MAX_REQUEST_SECONDS", 1)
    assert [*make(Endless(), "ok").stream("go")][-1].output == "ok"


def test_a_last_answer_has_a_deadline_too(make, monkeypatch):
    monkeypatch.setattr("stateloop.engine.driver.live_model.MIN_LAST_ANSWER_SECONDS", 1)
    agent = make(Endless(), Endless(), "ok", limits=Limits(max_seconds=0.5))
    assert agent.run("go", run_id="r").reason == "max-seconds"
    assert [*agent.stream(run_id="r", last_answer=True)][-1].output == "ok"


def test_an_open_request_follows_a_change_of_the_runs_time(make, api):
    def tighten(request):
        Runs().set_limits("r", Limits(max_seconds=0.01))
        return Endless()

    assert [*make(tighten, limits=Limits(max_seconds=9_999)).stream("go", run_id="r")][-1].reason == "max-seconds"


def test_the_time_of_a_request_that_was_cancelled_counts(api):
    async def give_up():
        running = asyncio.create_task(agent.arun("go", run_id="r"))
        await asyncio.to_thread(until, lambda: api.open_streams)
        await asyncio.sleep(0.2)
        running.cancel()
        await asyncio.wait([running])

    api.script(Endless())
    agent = Agent(client=api.client(anthropic.AsyncAnthropic))
    asyncio.run(give_up())
    assert agent.resume("r", limits=Limits(max_seconds=0.1)).reason == "max-seconds"
    assert_replays(agent, "r")


@pytest.mark.slow
def test_the_printed_way_past_a_budget_works(api):
    api.script(reply(call("calculator", expression="1"), usage=USAGE), "ok")
    advice = cli("run", "go", "--max-cost", "0.0001").stderr.rpartition("Go on with: stateloop ")[2]
    assert cli(*advice.split()).stdout == "ok\n"


def test_a_wait_to_retry_ends_with_the_runs_time(make, api):
    agent = make(api_error(429, retry_after=60), limits=Limits(max_seconds=1))
    run = agent.run("go")
    assert (run.reason, len(api.raw), run.seconds < 60) == ("max-seconds", 1, True)
    assert_replays(agent, run.id)


@pytest.mark.parametrize("going_on", ["message", "note", "limits"])
def test_tools_come_back_after_a_last_answer_that_failed(make, api, going_on):
    again = call("refund", amount=2)
    agent = make(call("refund", amount=1), api_error(400), again, "ok", tools=[refund], limits=Limits(max_steps=1))
    agent.run("go", run_id="r")
    assert agent.resume("r", last_answer=True).reason == "api-error"
    if going_on == "note":
        agent.runs.set_limits("r", Limits(max_steps=9))
        agent.runs.send("r", "go on")
    options = {
        "message": {"message": "go on", "limits": Limits(max_steps=9)},
        "limits": {"limits": Limits(max_steps=9)},
    }
    assert agent.resume("r", **options.get(going_on, {})).output == "ok"
    assert ["tool_choice" in request for request in api.requests] == [False, True, False, False]
    assert_replays(agent, "r")


@pytest.mark.parametrize("method", ["stream", "astream", "resume"])
def test_a_misspelt_option_is_an_error(method):
    with pytest.raises(InvalidInput, match="no option 'limit'"):
        getattr(Agent(), method)("go", limit=Limits(max_cost=1))


# Notes


def test_a_cancel_withdraws_unread_notes(make):
    agent = make(call("refund", amount=1), "ok", tools=[tool(refund, approval=True)])
    agent.run("go", run_id="r")
    agent.runs.send("r", "order ten more")
    assert agent.runs.cancel("r").unread == []
    assert said(agent.resume("r", message="just say hello")) == ["go", "just say hello"]
    assert "which withdrew 1 unread message" in cli("show", "r").stdout
    assert_replays(agent, "r")


def test_prune_keeps_a_run_with_an_unread_note(make, api, store):
    api.always(echo)
    for run_id in ("noted", "done"):
        make().run("go", run_id=run_id)
    Runs().send("noted", "one more thing")
    assert Runs().prune(older_than=timedelta(0)) == ["done"]
    assert said(make().resume("noted")) == ["go", "one more thing"]


@pytest.mark.parametrize("change", [("set_limits", Limits(max_steps=5)), ("send", "wait")])
def test_a_queued_run_that_was_paused_stays_paused(make, change):
    agent = make(call("refund", amount=1), tools=[refund], name="shop", limits=Limits(max_steps=1))
    runs = agent.runs
    assert agent.resume(agent.submit("go", run_id="r")).reason == "max-steps"
    runs.set_limits("r", Limits(max_steps=9))
    assert runs.info("r").queued
    runs.pause("r")
    getattr(runs, change[0])("r", change[1])
    assert not runs.info("r").queued
    runs.requeue("r")
    assert runs.info("r").queued


def test_a_note_to_a_finished_run_begins_a_turn(make, api):
    def answer(request):
        if turn(request) == 3:  # This one arrives just before the answer does.
            Runs().send("r", "and quickly")
        return "ok"

    api.always(answer)
    agent = make(limits=Limits(max_steps=1))
    agent.run("go", run_id="r")
    for _ in range(4):
        agent.runs.send("r", "more")
        assert agent.resume("r").state == "finished"
    assert assert_replays(agent, "r").steps == 6


def test_notes_in_the_middle_of_a_turn_do_not_lift_its_cap(make, api):
    api.always(lambda request: Runs().send("r", "more") and call("refund", amount=1))
    assert make(tools=[refund], limits=Limits(max_steps=3)).run("go", run_id="r").steps == 3


# A deploy that changes the type of the answer


class Total(BaseModel):
    total: int


class Verdict(BaseModel):
    fair: bool


def test_a_text_run_stays_a_text_run(make, api):
    make("first", "second").run("go", run_id="r")
    typed = make(output_type=Total)
    assert (typed.resume("r").output, typed.resume("r", message="more").output, len(api.raw)) == ("first", "second", 2)


def test_an_answer_of_an_earlier_type_is_not_corrected_in_vain(make, api):
    make('{"total": 1}', '{"total": 2}', '{"fair": true}', output_type=Total).run("go", run_id="r")
    agent = make(output_type=Verdict)
    run = agent.resume("r", message="more")
    with pytest.raises(AgentMismatch, match=r"earlier output_type.*adopt=True"):
        _ = run.output
    assert (agent.resume("r", adopt=True, message="again").output, len(api.raw)) == (Verdict(fair=True), 3)


# A run that kills its process

POISON = """
    import os
    from stateloop import Agent, tool
    from stateloop.testing import ScriptedModel, call, tool_results

    def die():
        if not os.path.exists("mended"):
            with open("deaths", "a") as deaths:
                print("died", file=deaths)
            os.kill(os.getpid(), 9)

    def model(request):
        if tool_results(request):
            return "ok"
        where = request["messages"][0]["content"]
        if where == "model":
            return die() or "ok"
        return call("child", task="tool") if where == "child" else call("die")

    tools = [tool(die, idempotent=True)]
    child = Agent(tools=tools, name="child")
    agent = Agent(tools=[*tools, child.as_tool()], client=ScriptedModel(model), name="shop")
"""


@pytest.mark.parametrize(("where", "reason"), [("tool", "in-doubt"), ("child", "in-doubt"), ("model", "crashed")])
@pytest.mark.slow
def test_resume_all_sets_aside_a_run_that_keeps_killing_it(where, reason):
    app = ["--app", write("app.py", POISON)]
    assert cli("run", where, "--id", "r", *app).returncode == -9
    tries = [cli("resume", "--all", *app) for _ in range(4)]
    assert [done.returncode for done in tries] == [-9, -9, 3, 0]
    assert (Runs().get("r").reason, len(lines("deaths"))) == (reason, 3)
    assert "its process died 3 times in a row" in tries[2].stderr
    Path("mended").touch()
    assert (cli("resume", "r", *app).stdout, cli("replay", "r", *app).returncode) == ("ok\n", 0)
