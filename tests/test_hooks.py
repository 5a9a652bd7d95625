"""Hooks pass, replace or block. What they remove is nowhere, and one that breaks never passes."""

import asyncio
import logging
import sys
import threading
import traceback
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from desk import REFUND, VERIFY, Desk
from helpers import assert_replays, contents, results, until
from pydantic import AfterValidator, BaseModel, SecretStr, StringConstraints

from stateloop import Agent, AgentMismatch, Blocked, Data, Hooks, InvalidInput, ReplayMismatch, Runs, TextDelta, tool
from stateloop.testing import ScriptedModel, call, reply, thinking

SECRET = "4111-1111"


def mask(content):
    return content.replace(SECRET, "[card]")


def block(content):
    if SECRET in str(content):
        raise Blocked("no card numbers")


def crash(content):
    if SECRET in str(content):
        raise ValueError(content)


async def cancel(content):
    if SECRET in str(content):
        raise asyncio.CancelledError


def leave(content):
    if SECRET in str(content):
        sys.exit(content)


def say_true(content):
    return SECRET in str(content) or None


def unusable(content):
    return object() if SECRET in str(content) else None


def hand_back(content):
    return Blocked("no card numbers") if SECRET in str(content) else None


STOPPERS = [block, hand_back, crash, cancel, leave, say_true, unusable]


def card() -> str:
    """Read the card."""
    return "It is " + SECRET


def agent_for(*steps, **options):
    return Agent(**{"tools": [card], "client": ScriptedModel(steps)} | options)


@pytest.fixture
def nowhere(caplog):
    """Checks the store's files, the log, the model's requests and whatever else it is given."""
    caplog.set_level(logging.DEBUG, "stateloop")

    def check(agent, *more):
        files = b"".join(path.read_bytes() for path in Path(".stateloop").glob("*") if path.is_file())
        assert SECRET.encode() not in files
        assert SECRET not in str([caplog.text, agent.config.model.requests, *more])

    return check


@pytest.mark.parametrize(
    "hooks", [mask, [mask], Hooks(result="mask"), Hooks(call=lambda: 1), Hooks(answer=lambda a, b: 1)]
)
def test_hooks_that_could_not_be_called_are_refused(hooks):
    with pytest.raises(InvalidInput, match="ook"):
        Agent(hooks=hooks)


# Messages


def test_a_replaced_message_is_the_only_one_saved(nowhere):
    agent = agent_for("One", "Two", hooks=[Hooks(message=mask), Hooks(message=lambda text: text + "!")], name="a")
    for _ in range(2):
        agent.run(f"Use {SECRET}", run_id="r")
        run = agent.resume("r", message=f"Yes, {SECRET}")
    assert [message["content"] for message in run.messages[::2]] == ["Use [card]!", "Yes, [card]!"]
    assert agent.runs.get(agent.submit(SECRET)).prompt == "[card]!"
    nowhere(agent, agent.runs.list())
    assert_replays(agent, "r")


@pytest.mark.parametrize("hook", STOPPERS)
def test_a_blocked_message_saves_nothing_and_leaves_the_conversation_usable(nowhere, hook):
    agent = agent_for("One", "Two", hooks=Hooks(message=hook))
    with pytest.raises(
        Blocked, match="no card numbers" if hook in (block, hand_back) else "the message hook failed"
    ) as caught:
        agent.run(SECRET, run_id="r")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    before = agent.run("Hello", run_id="r")
    with pytest.raises(Blocked):
        list(agent.stream(run_id="r", message=SECRET))
    assert agent.runs.get("r") == before
    assert agent.resume("r", message="Fine").output == "Two"
    nowhere(agent)


@pytest.mark.parametrize(
    ("hook", "read"), [(mask, "[card]"), (block, "[A message from the user was withheld: no card numbers]")]
)
def test_a_note_meets_the_hook_before_the_model_reads_it(hook, read):
    agent = agent_for("One", "Two", hooks=Hooks(message=hook))
    agent.run("Hello", run_id="r")
    Runs().send("r", SECRET)
    Runs().send("r", "Thanks")
    assert [message["content"] for message in agent.resume("r").messages[2:4]] == [read, "Thanks"]
    assert_replays(agent, "r")


def test_a_message_that_the_run_has_had_is_not_asked_about_again():
    def script(hook):
        agent = agent_for("One", "Two", "Three", hooks=Hooks(message=hook))
        agent.run("Hello", run_id="r")
        agent.resume("r", message="More")
        return agent.resume("r", message=SECRET, message_id="m").output

    assert script(mask) == script(lambda text: 1 / 0) == "Three"


def test_an_interrupt_does_not_wait_for_a_message_hook():
    async def main():
        began = asyncio.Event()

        async def never(text):
            began.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(agent_for(hooks=Hooks(message=never)).arun("Go"))
        await began.wait()
        task.cancel()
        return await asyncio.wait([task], timeout=10)

    assert (asyncio.run(main())[1], Runs().list()) == (set(), [])


def test_a_hook_gets_the_deps_and_a_run_does_not_go_on_without():
    seen = []
    hooks = Hooks(**dict.fromkeys(("message", "call", "result", "answer"), lambda it, ctx: seen.append(ctx.deps)))
    agent = agent_for(call("card"), "Done", hooks=hooks)
    agent.run("Go", run_id="r", deps="db")
    assert seen == ["db"] * 4
    with pytest.raises(AgentMismatch, match="deps"):
        agent.resume("r", message="More")
    agent.replay("r", deps="again")
    assert seen[4:] == ["again"] * 4


# Calls


@pytest.mark.parametrize("hook", STOPPERS)
def test_a_blocked_call_never_runs(hook):
    desk = Desk()
    agent = agent_for([call("verify", code=SECRET), VERIFY], "Done", tools=[desk.verify], hooks=Hooks(call=hook))
    run = agent.run("Go")
    assert (desk.effects, contents(run)[0][:21], contents(run)[1]) == (["verify"], "Blocked, and not run:", "true")
    assert_replays(agent, run.id)


def test_a_call_hook_sees_the_arguments_as_the_tool_will_read_them():
    class Options(BaseModel):
        force: bool

    def wipe(count: int, options: Options, paths: list[str]):
        pass

    seen = []
    sent = call("wipe", count="5", options={"force": "true"}, paths='["a"]')
    agent_for(sent, "Done", tools=[wipe], hooks=Hooks(call=seen.append)).run("Go")
    assert [(each.name, each.input) for each in seen] == [
        ("wipe", {"count": 5, "options": {"force": True}, "paths": ["a"]})
    ]


@dataclass
class Flags:
    force: bool


def test_a_call_hook_sees_what_validators_made_and_they_do_not_act_twice():
    def buy(
        item: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)],
        flags: Flags,
        pin: SecretStr,
        price: Decimal,
        odd: Annotated[int, AfterValidator(lambda n: {"n": object()})],
        twice: Annotated[int, AfterValidator(lambda n: n * 2)],
    ):
        return [item, pin.get_secret_value(), twice]

    seen = []
    hooks = Hooks(call=lambda call: seen.append(call.input) or call.input | {"item": "spoon"})
    sent = {"item": " Knife", "flags": {"force": "true"}, "pin": "7", "price": 5, "odd": 1, "twice": 2}
    run = agent_for(call("buy", **sent), "Done", tools=[buy], hooks=hooks).run("Go")
    assert seen == [sent | {"item": "knife", "flags": {"force": True}, "twice": 4}]
    assert contents(run)[0][1]["text"] == '["spoon", "7", 4]'


def test_a_hook_that_a_deploy_brings_sees_a_call_that_was_already_waiting():
    desk = Desk()
    gated = tool(desk.verify, approval=True)
    run = agent_for(call("verify", code=SECRET), tools=[gated]).run("Go")
    Runs().approve(run.id, run.pending[0].id)
    agent_for("Done", tools=[gated], hooks=Hooks(call=block)).resume(run.id)
    assert desk.effects == []


def test_an_error_of_the_engine_in_asking_is_raised_and_not_tried_for_ever(monkeypatch):
    monkeypatch.setattr("stateloop.engine.driver.hooking.as_asked", None)
    with pytest.raises(TypeError):
        agent_for(call("card"), hooks=Hooks(call=block)).run("Go")


def test_replaced_arguments_are_saved_once_checked_and_shown_to_the_approver_and_the_model():
    desk = Desk()
    gated = tool(desk.refund, approval=lambda amount, ctx: amount > ctx.data["free"])
    agent = agent_for(
        REFUND, "Done", tools=[gated], hooks=Hooks(call=lambda call: {"amount": call.input["amount"] * 2})
    )
    run = agent.run("Go", data={"free": 7})
    assert run.pending[0].input == agent.runs.fork(run.id).pending[0].input == {"amount": 10}
    agent.runs.approve(run.id, run.pending[0].id, input={"amount": 4})
    run = agent.resume(run.id)
    assert (run.pending[0].input, desk.effects) == ({"amount": 8}, [])
    agent.runs.approve(run.id, run.pending[0].id)
    told = [each["text"] for each in contents(agent.resume(run.id))[0]]
    assert told == ['A check changed this call\'s arguments to {"amount": 8}.', "refunded 8"]
    assert_replays(agent, run.id)
    assert "Invalid arguments" in str(
        agent_for(REFUND, "Done", tools=[gated], hooks=Hooks(call=lambda call: {})).run("Go").messages
    )


def test_a_call_hook_sees_the_data_that_earlier_calls_of_the_reply_left():
    def spend(data: Data):
        data["left"] -= 1

    def within_budget(call, ctx):
        if not ctx.data["left"]:
            raise Blocked("the budget is spent")

    agent = agent_for([call("spend")] * 3, "Done", tools=[spend], hooks=Hooks(call=within_budget))
    assert agent.run("Go", data={"left": 2}).data == {"left": 0}


# Results


@pytest.mark.parametrize("hook", [mask, *STOPPERS])
@pytest.mark.parametrize("kind", ["short", "cut", "error", "cause", "doubt"])
def test_what_a_result_hook_removes_is_nowhere(nowhere, hook, kind):
    def read():
        if kind == "cause":
            raise KeyError("outer") from ValueError(card())
        if kind in ("error", "doubt"):
            raise (ValueError if kind == "error" else TimeoutError)(card())
        return card() if kind == "short" else "x" * 200_000 + card() + "x" * 200_000

    agent = agent_for(call("read"), "Done", tools=[read], hooks=Hooks(result=hook))
    *updates, run = agent.stream("Go")
    assert (run.reason == "in-doubt") == (kind == "doubt")
    assert kind == "doubt" or ("is_error" in results(run)[0]) == (hook is not mask or kind in ("error", "cause"))
    nowhere(agent, updates)
    assert_replays(agent, run.id)


def test_a_result_hook_may_name_the_call_and_change_blocks_in_place(nowhere):
    def tidy(blocks, call):
        blocks[0]["text"] = call.name

    picture = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/a"}}
    blocks = tool(lambda: [{"type": "text", "text": card()}, picture], name="blocks")
    agent = agent_for(call("blocks"), "Done", tools=[blocks], hooks=Hooks(result=tidy))
    assert contents(agent.run("Go")) == [[{"type": "text", "text": "blocks"}, picture]]
    nowhere(agent)


def test_blocks_of_text_reach_a_hook_as_text_and_stay_blocks_if_it_passes(nowhere):
    texts = tool(lambda words: [{"type": "text", "text": words or card()}] * 2, name="texts")
    agent = agent_for(
        [call("texts", words=""), call("texts", words="a")], "Done", tools=[texts], hooks=Hooks(result=mask)
    )
    assert contents(agent.run("Go")) == ["It is [card]\nIt is [card]", [{"type": "text", "text": "a"}] * 2]
    nowhere(agent)


def test_a_late_result_meets_the_hook_too(nowhere):
    async def later(content):
        return mask(content)

    go = threading.Event()
    slow = tool(lambda: go.wait(30) and card(), name="slow", timeout=0.05)
    agent = agent_for(call("slow"), "Done", tools=[slow], hooks=Hooks(result=later))
    run = agent.run("Go")
    go.set()
    until(lambda: not agent.runs.get(run.id).pending)
    assert contents(agent.resume(run.id)) == ["It is [card]"]
    nowhere(agent)


@pytest.mark.parametrize(("name", "effects", "phase"), [("refund", 1, "close"), ("verify", 0, "identify")])
def test_a_withheld_result_is_a_success_that_no_guard_can_read(name, effects, phase):
    def withhold(content, call):
        if call.name == name:
            raise Blocked

    desk = Desk()
    agent = desk.agent(
        VERIFY, REFUND, REFUND, *["Done"] * 3, hooks=Hooks(result=withhold), phases=desk.phases(lambda result: result)
    )
    run = agent.run("Go")
    assert (desk.effects.count("refund"), run.phase) == (effects, phase)
    assert_replays(agent, run.id)


def test_a_parents_hooks_reach_the_calls_of_its_sub_agents(nowhere):
    desk = Desk()
    asked = []

    def no_refunds(call, ctx):
        asked.append(call.name)
        if call.name == ctx.data.get("barred"):
            raise Blocked("not here")

    child = agent_for([call("card"), REFUND], "Read", tools=[card, desk.refund], name="child")
    hooks = Hooks(call=no_refunds, result=lambda content: mask(content) + "?")
    parent = agent_for(call("child", task="Go"), "Done", tools=[child.as_tool()], hooks=hooks)
    run = parent.run("Go", data={"barred": "refund"})
    assert (asked, desk.effects, contents(run)) == (["child", "card", "refund"], [], ["Read?"])
    nowhere(child)
    assert_replays(parent, run.id)


def test_a_sub_agents_message_hook_is_asked_about_its_task_once():
    desk = Desk()
    hooks = [Hooks(message=block), Hooks(message=lambda task: desk.lookup() + str(len(desk.effects)))]
    child = agent_for(REFUND, "Paid", tools=[tool(desk.refund, approval=True)], name="child", hooks=hooks)
    parent = agent_for(call("child", task=SECRET), call("child", task="Go"), "Done", tools=[child.as_tool()])
    run = parent.run("Go")
    parent.runs.approve(run.id, run.pending[0].id)
    assert contents(parent.resume(run.id)) == ["The sub-agent did not take the task: no card numbers", "Paid"]
    assert desk.effects == ["lookup", "refund"]


# Answers


def streamed(updates):
    return "".join(update.text for update in updates if isinstance(update, TextDelta))


@pytest.mark.parametrize("stop", ["end_turn", "max_tokens"])
def test_a_replaced_answer_is_the_only_one_streamed_or_saved(nowhere, stop):
    agent = agent_for(reply(thinking(card()), card(), stop_reason=stop), hooks=Hooks(answer=mask))
    *updates, run = agent.stream("Go")
    assert streamed(updates) == run.text == "It is [card]"
    nowhere(agent, updates)
    assert_replays(agent, run.id)


@pytest.mark.parametrize("hook", STOPPERS)
def test_a_blocked_answer_is_asked_for_again_and_then_fails_with_a_way_on(nowhere, hook):
    agent = agent_for(*[card()] * 4, "Fine", hooks=Hooks(answer=hook))
    *updates, run = agent.stream("Go")
    assert (run.state, run.reason, run.text, run.steps, streamed(updates)) == ("failed", "blocked", "", 3, "")
    assert agent.resume(run.id).output == "Fine"
    nowhere(agent, updates)
    assert_replays(agent, run.id)


def test_a_replaced_answer_must_still_have_its_type():
    agent = agent_for("[1]", "[2]", output_type=list[int], hooks=Hooks(answer=lambda text: text.replace("1", "one")))
    assert agent.run("Go").output == [2]


# Replay


@pytest.mark.parametrize("kind", ["message", "call", "result", "answer"])
def test_a_replay_asks_each_hook_again(kind):
    def stop(it):
        raise Blocked("changed my mind")

    def change(it):
        return {"amount": 6} if kind == "call" else "Other"

    def agent(hook):
        return agent_for(REFUND, "Done", tools=[Desk().refund], hooks=Hooks(**{kind: hook}))

    passed, replaced = agent(None).run("Go"), agent(change).run("Go")
    assert (agent(lambda it: None).replay(passed), agent(change).replay(replaced)) == (passed, replaced)
    for hook, run in ((stop, passed), (change, passed), (None, replaced)):
        with pytest.raises(ReplayMismatch):
            agent(hook).replay(run)
