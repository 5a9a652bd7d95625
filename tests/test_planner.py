"""What the planner does next, from a run and the agent's tools alone."""

import asyncio
from types import SimpleNamespace

import pytest
from stories import INNER, SCHEMA, SERVER_CALL, SETUP, WORDS, Story, a_call, owing_a_last_answer, use

from stateloop.engine.config import Config, SubAgent
from stateloop.engine.driver.planner import Planner
from stateloop.engine.driver.questions import ask_all
from stateloop.engine.hooks import Chains
from stateloop.states import events as ev
from stateloop.states.call import Pending
from stateloop.states.limits import Limits
from stateloop.tools.definition import Tool
from stateloop.tools.toolbox import Toolbox

SUMMARY = ev.SummaryPlanned(cut=1)
TASK = use("helper", task="Do it")


def never_run(amount=1, to=""):
    raise AssertionError("The planner begins no effect.")


def config_of(tools, on_doubt="pause"):
    return Config(None, SETUP, Limits(), Toolbox(tools.values()), {}, Chains(), on_doubt, {}, None, None, None)


def planner(pay=None, read=None, helper=None, on_doubt="pause", compaction=None):
    """Today's agent. `pay`, `read` and `helper` are the options of those tools."""
    tools = {
        "pay": Tool({"name": "pay", "input_schema": SCHEMA}, never_run, **pay or {}),
        "read": Tool({"name": "read", "input_schema": SCHEMA}, never_run, **{"idempotent": True} | (read or {})),
        "helper": SubAgent(config_of({}), "helper", "Helps.", helper or {}),
    }
    return Planner(config_of(tools, on_doubt), SimpleNamespace(plan_compaction=lambda run: compaction), lambda: None)


def due(story, **agent):
    return list(planner(**agent).due(story.run))


def plans(story, **agent):
    """In short: the type of each, with its call's position or its reason."""
    return [(plan.type, getattr(plan, "position", getattr(plan, "reason", None))) for plan in due(story, **agent)]


def starts(*positions):
    return [("call-started", position) for position in positions]


def stops(reason):
    return [("stopped", reason)]


# Before a request


def test_nothing_is_planned_for_a_resting_run_or_one_that_may_ask():
    assert due(Story()) == []
    assert due(a_call("queued").stop("requested")) == []


def test_a_cancel_comes_before_a_pause_and_both_before_any_call():
    story = a_call("queued").then(ev.PauseRequested())
    assert plans(story) == stops("requested")
    assert plans(story.then(ev.CancelRequested())) == stops("cancelled")
    assert plans(story.stop("requested")) == stops("cancelled")
    assert plans(story.stop("cancelled")) == []


def test_a_pause_stops_a_paused_run_again_and_leaves_a_finished_one():
    assert plans(a_call("gated").stop("approval").then(ev.PauseRequested())) == stops("requested")
    assert plans(Story().then(ev.PauseRequested()).reply("x")) == []
    assert plans(Story().reply("x").then(ev.PauseRequested())) == []


def test_a_run_that_keeps_killing_its_process_starts_nothing():
    story = a_call("started", "read").resume(crashes=3)
    assert plans(story) == stops("in-doubt")
    assert planner(read={"approval": lambda: True}).questions(story.run) == []


def test_a_note_comes_before_a_limit_and_a_limit_before_a_summary():
    story = Story(max_steps=1).step().note()
    assert due(story, compaction=SUMMARY) == [ev.Delivered()]
    assert plans(story.deliver(), compaction=SUMMARY) == stops("max-steps")
    assert due(story.resume(limits={"max_steps": 2}), compaction=SUMMARY) == [SUMMARY]


def test_a_note_waits_for_a_summary_that_is_due():
    assert due(Story().plan_summary().note(), compaction=SUMMARY) == []


def test_a_note_waits_for_the_end_of_a_turn_that_the_api_has_open():
    assert due(Story().reply("x", stop="pause_turn").note()) == []
    assert due(Story().reply(SERVER_CALL, use("pay")).refuse().note()) == []
    story = Story().reply(stop="refusal").resume(message="More.").deliver()
    assert due(story.reply("x", stop="pause_turn").note()) == []


@pytest.mark.parametrize(
    "end", [lambda s: s.reply("x"), lambda s: s.reply(stop="refusal"), lambda s: s.stop("cancelled")]
)
def test_a_note_to_a_run_that_had_ended_begins_a_turn(end):
    story = end(Story().reply("x", stop="pause_turn")).note().resume()
    assert due(story) == [ev.Delivered(begins_turn=True)]


def test_a_second_note_or_a_request_for_a_last_answer_does_not():
    assert due(Story().note().reply("x").deliver(begins_turn=True).note()) == [ev.Delivered()]
    assert due(Story().stop("cancelled").note().resume().deliver().step().note()) == [ev.Delivered()]
    story = Story().stop("cancelled").resume(message="More.").deliver().stop("max-cost")
    assert due(story.resume(last_answer=True)) == [ev.Delivered()]


def test_a_note_after_a_correction_is_delivered_at_once():
    assert due(Story().reply("x", stop="pause_turn").reply("x", invalid="Bad").note()) == [ev.Delivered()]


def test_a_note_to_a_new_run_is_delivered_at_once_and_begins_no_turn():
    assert due(Story().note()) == [ev.Delivered()]


def test_a_last_answer_goes_past_the_limit():
    assert due(owing_a_last_answer(max_steps=1)) == []


# Approvals


def test_no_call_of_a_reply_runs_until_each_gated_one_is_decided():
    story, agent = Story().reply(use("read"), use("pay")), {"pay": {"approval": True}}
    assert plans(story, **agent) == [("call-gated", 1)]
    assert due(story.gate(1), **agent) == [ev.Stopped(reason="approval", detail="waiting for approval of pay")]
    assert plans(story.approve(1), **agent) == starts(0, 1)


def test_a_gated_call_waits_even_if_its_tool_no_longer_needs_approval():
    assert plans(a_call("gated")) == stops("approval")


def test_a_gated_call_is_refused_once_the_run_has_adopted_a_setup_without_it():
    [refusal] = due(a_call("gated").adopt(SETUP.model_copy(update={"tools": []})))
    assert "no tool named 'pay'" in refusal.error


def test_until_then_it_waits_even_if_todays_tool_would_not_take_it():
    assert plans(Story().reply(use("pay", amount="x")).gate()) == stops("approval")


def test_a_call_that_cannot_run_is_refused_and_nobody_is_asked():
    story = Story().reply(use("pay", amount="x" * 5_000), use("unknown"), use("read"))
    assert plans(story, pay={"approval": True}) == [("call-refused", 0), ("call-refused", 1)]
    assert len(due(story)[0].error) <= 1_000
    assert WORDS.may_have_run not in due(story)[0].error


def test_edited_arguments_are_checked_again():
    story, same = a_call("queued"), planner(pay={"approval": True})
    story.then(*same.due(story.run)).approve(input={"amount": "x"})
    assert [plan.type for plan in same.due(story.run)] == ["call-refused"]


def test_a_predicate_is_asked_once_for_each_call_and_its_verdict_is_obeyed():
    story, same = a_call("queued"), planner(pay={"approval": lambda: 1 / 0})
    assert same.due(story.run) == []
    asyncio.run(ask_all(same.questions(story.run)))
    assert same.questions(story.run) == []
    assert same.due(story.run) == [ev.CallGated(step=1, position=0, error="ZeroDivisionError: division by zero")]


def test_a_call_waits_for_the_users_own_validators_even_once_it_is_approved(monkeypatch):
    story, same = a_call("gated").approve(), planner()
    monkeypatch.setattr(Tool, "has_validators", True)
    assert len(same.questions(story.run)) == 1


def test_a_verdict_is_not_used_for_the_next_reply():
    block, same = use("pay"), planner(pay={"approval": lambda: True})
    story = Story().reply(block)
    asyncio.run(ask_all(same.questions(story.run)))
    assert len(same.questions(story.start().end().reply(block).run)) == 1


def test_a_predicate_is_not_asked_about_a_call_that_is_approved_or_running():
    assert planner(pay={"approval": lambda: True}).questions(a_call("gated").approve().run) == []
    assert planner(pay={"approval": lambda: True}).questions(a_call("started").run) == []


def test_an_approval_outlasts_a_crash_but_not_a_copy():
    story = a_call("gated", "read").approve().start().resume()
    assert plans(story, read={"approval": True}) == starts(0)
    assert plans(story.fork().resume(), read={"approval": True}) == [("call-gated", 0)]


# Doubts


@pytest.mark.parametrize(("was", "still_is"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_call_runs_again_after_a_crash_only_if_its_tool_was_idempotent_and_still_is(was, still_is):
    name = "read" if was else "pay"
    story = a_call("started", name).resume()
    assert plans(story, **{name: {"idempotent": still_is}}) == (starts(0) if was and still_is else stops("in-doubt"))


@pytest.mark.parametrize(("was", "still_is"), [(True, True), (True, False), (False, True), (False, False)])
def test_only_then_is_a_timeout_an_error_and_no_pause(was, still_is):
    name = "read" if was else "pay"
    expected = [("call-refused", 0)] if was and still_is else stops("in-doubt")
    assert plans(a_call("in-doubt", name), **{name: {"idempotent": still_is}}) == expected


def test_the_model_may_be_told_of_a_doubt_instead():
    [refusal] = due(a_call("in-doubt"), on_doubt="tell-model")
    assert refusal.error == f"{WORDS.may_have_run}. It timed out"
    assert plans(a_call("gated"), on_doubt="tell-model") == stops("approval")


def test_a_call_in_doubt_whose_tool_is_gone_still_waits():
    assert plans(a_call("in-doubt", "gone")) == stops("in-doubt")


def test_a_repeat_that_cannot_run_says_that_the_first_try_may_have():
    [refusal] = due(Story().reply(use("read", amount="x")).start().resume())
    assert refusal.error.startswith(f"{WORDS.may_have_run}. Invalid arguments")


def test_a_doubt_holds_the_queued_calls_and_waits_for_the_running_ones():
    story = Story().reply(use("pay"), use("read", "a"), use("read", "b")).start(0).start(1).time_out()
    assert plans(story) == []
    assert plans(story.end(position=1)) == stops("in-doubt")
    assert plans(story.call(ev.RetryAllowed)) == starts(0, 2)


def test_a_doubt_is_more_urgent_than_an_approval():
    story = Story().reply(use("read"), use("pay")).gate(0).start(1).time_out(1)
    assert due(story) == [ev.Stopped(reason="in-doubt", detail="the outcome is unknown of pay")]


# Running together


def test_at_most_32_calls_run_at_once():
    story = Story().reply(*[use("read", str(number)) for number in range(34)])
    assert plans(story) == starts(*range(32))
    assert plans(story.then(*due(story))) == []
    assert plans(story.end()) == starts(32)


def test_a_call_to_a_tool_that_is_gone_may_still_be_running():
    assert plans(Story().reply(use("gone"), use("pay")).start()) == starts(1)


def test_a_sequential_call_runs_alone_and_in_order():
    story, agent = Story().reply(use("read", "a"), use("pay"), use("read", "b")), {"pay": {"sequential": True}}
    assert plans(story, **agent) == starts(0)
    assert plans(story.start(), **agent) == []
    assert plans(story.end(), **agent) == starts(1)
    assert plans(story.start(1), **agent) == []
    assert plans(story.end(position=1), **agent) == starts(2)


# Sub-agents


def test_a_sub_agents_run_is_named_by_its_place():
    assert [plan.child for plan in due(Story().reply(use("pay"), TASK))] == [None, "run/1.1"]


def test_a_sub_agent_that_has_begun_needs_no_approval():
    assert plans(Story().reply(TASK).start(child="child").resume(), helper={"approval": True}) == starts(0)


@pytest.mark.parametrize("budget", [{"max_cost": 1}, {"max_total_tokens": 1}, {}])
def test_a_budget_is_not_shared_out_while_a_sub_agent_is_spending(budget):
    story = Story(**budget).reply(TASK, TASK | {"id": "other"}, use("pay"))
    assert plans(story) == starts(0, 1, 2)
    assert plans(story.start(child="child")) == (starts(2) if budget else starts(1, 2))
    assert plans(story.start(2).suspend(None, ())) == starts(0, 1)


def test_a_spent_budget_starts_tools_but_no_sub_agent():
    story = Story(max_cost=1).reply(TASK, use("pay"), cost=1)
    assert plans(story) == starts(1)
    assert due(story.start(1).end(position=1)) == [ev.Stopped(reason="max-cost", detail="$1.0000 of $1 is spent")]


@pytest.mark.parametrize(
    ("reason", "pending", "stop", "detail"),
    [
        ("approval", (INNER,), "approval", "waiting for approval of pay"),
        ("in-doubt", (Pending("inner", "pay", {}, "in-doubt"),), "in-doubt", "the outcome is unknown of pay (Why)"),
        ("api-error", (), "api-error", "Why"),
        ("crashed", (), "requested", "Why"),
    ],
)
def test_a_run_stops_for_what_stopped_its_sub_agent(reason, pending, stop, detail):
    story = Story().reply(use("pay"), TASK).refuse().start(1, child="child").suspend(reason, pending, 1, detail="Why")
    assert due(story) == [ev.Stopped(reason=stop, detail=detail)]
