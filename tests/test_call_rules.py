"""A call's life: it has one result, and it never runs twice unasked."""

from dataclasses import replace

import pytest
from stories import INNER, WORDS, Story, a_call, assistant, spent, text, use

from stateloop.states import events as ev
from stateloop.states.call import Pending
from stateloop.states.errors import IllegalTransition

OPEN = ["queued", "gated", "started", "in-doubt", "suspended"]
MOVES = {
    "start": (ev.CallDispatched, {}, {"queued": "started"}),
    "gate": (ev.CallGated, {}, {"queued": "gated", "in-doubt": "gated"}),
    "refuse": (ev.CallRefused, {"error": "No"}, {"queued": "done", "gated": "done", "in-doubt": "done"}),
    "return": (ev.CallReturned, {"content": "ok"}, {"started": "done"}),
    "doubt": (ev.CallDoubted, {"doubt": "unknown", "error": "Lost", "seconds": 1}, {"started": "in-doubt"}),
    "withdraw": (ev.CallWithdrawn, {}, {"started": "queued"}),
    "suspend": (ev.CallSuspended, {"reason": "requested"}, {"started": "suspended"}),
    "approve": (ev.Approved, {}, {"gated": "queued"}),
    "deny": (ev.Denied, {}, {"gated": "done"}),
    "resolve": (ev.Resolved, {"content": "ok"}, {"in-doubt": "done", "started": "done"}),
    "retry": (ev.RetryAllowed, {}, {"in-doubt": "queued", "started": "queued"}),
}
FOUND = {"type": "search_result", "source": "s", "title": "t", "content": [text("x")]}
NOTICE = text(WORDS.edited.replace("{arguments}", '{"to": "Zoë"}'))


def edited():
    return a_call("gated").approve(input={"to": "Zoë"})


@pytest.mark.parametrize("trigger", MOVES)
def test_an_event_moves_a_call_only_from_the_statuses_that_it_is_for(trigger):
    kind, fields, expected = MOVES[trigger]
    for status in OPEN:
        if status in expected:
            assert (a_call(status).call(kind, **fields).statuses or ["done"]) == [expected[status]]
        else:
            with pytest.raises(IllegalTransition):
                a_call(status).call(kind, **fields)


def test_results_join_the_history_together_and_in_call_order():
    story = Story().reply(use("pay"), use("read")).start(0).start(1).end("second", 1, is_error=True)
    assert (story.run.state, len(story.run.messages)) == ("dispatching-tools", 2)
    assert story.end("first").results == [("first", False), ("second", True)]
    assert (story.run.state, story.run.calls) == ("awaiting-model", [])


def test_a_result_names_its_call_and_its_toolset():
    story = Story().reply(use("pay", "id") | {"toolset_name": "bank"}).refuse()
    result = {"type": "tool_result", "tool_use_id": "id", "content": "No", "is_error": True, "toolset_name": "bank"}
    assert story.run.messages[-1] == {"role": "user", "content": [result]}


def test_a_call_keeps_its_first_result():
    story = Story().reply(use("pay"), use("read")).start().end("first").end("second").refuse(position=1)
    assert story.results[0] == ("first", False)


@pytest.mark.parametrize("place", [{"step": 1}, {"position": 1}])
def test_a_result_for_another_call_changes_nothing(place):
    assert Story().step().reply(use("pay")).start().end(**place).statuses == ["started"]


def test_a_plan_for_a_closed_call_is_refused():
    with pytest.raises(IllegalTransition):
        Story().step().start()


# Doubts


def test_a_crash_puts_in_doubt_only_the_calls_that_had_started():
    story = Story().reply(use("pay"), use("read"), use("helper")).start().gate(2).resume()
    assert story.statuses == ["in-doubt", "queued", "gated"]
    assert (story.run.calls[0].doubt, story.run.calls[0].detail) == ("crash", WORDS.process_stopped)


def test_an_idempotent_call_may_start_again_after_a_crash_or_a_copy():
    assert a_call("started", "read").resume().start().statuses == ["started"]
    assert a_call("started", "read").fork().resume().start().statuses == ["started"]


def test_a_call_whose_tool_was_not_saved_as_idempotent_may_not():
    with pytest.raises(IllegalTransition):
        a_call("started").resume().start()
    with pytest.raises(IllegalTransition):
        a_call("started").fork().resume().start()


def test_nor_may_one_that_timed_out_even_in_a_copy():
    with pytest.raises(IllegalTransition):
        a_call("in-doubt", "read").start()
    with pytest.raises(IllegalTransition):
        a_call("in-doubt", "read").fork().resume().start()


@pytest.mark.parametrize("is_error", [False, True])
def test_a_person_or_a_late_result_settles_a_doubt(is_error):
    outcome = {"content": "Known", "is_error": is_error}
    assert a_call("in-doubt").call(ev.Resolved, **outcome).results == [("Known", is_error)]
    assert a_call("in-doubt").call(ev.EndedLate, attempt=1, **outcome).results == [("Known", is_error)]


def test_a_late_result_spares_a_retry_that_has_not_begun():
    story = a_call("in-doubt").call(ev.RetryAllowed)
    assert story.call(ev.EndedLate, attempt=1, content="late").results == [("late", False)]


def test_a_late_result_of_an_earlier_attempt_is_not_taken_for_that_of_the_retry():
    story = a_call("in-doubt").call(ev.RetryAllowed).start()
    assert story.call(ev.EndedLate, attempt=1, content="first").statuses == ["started"]
    assert story.time_out().call(ev.EndedLate, attempt=1, content="first").statuses == ["in-doubt"]
    assert story.call(ev.EndedLate, attempt=2, content="second").results == [("second", False)]


def test_a_retry_that_falls_into_doubt_waits_under_a_new_id():
    story = a_call("in-doubt").call(ev.RetryAllowed, next_id="again").start().time_out()
    assert story.run.pending == [Pending("again", "pay", {}, "in-doubt")]
    assert story.gate().run.pending == [Pending("pay", "pay", {}, "approval")]


@pytest.mark.parametrize("status", OPEN)
def test_a_call_that_is_given_up_says_whether_it_may_have_run(status):
    outcome = WORDS.never_started if status in ("queued", "gated") else WORDS.may_have_run
    assert a_call(status).stop("cancelled").results == [(WORDS.cancelled.format(outcome=outcome), True)]
    assert a_call(status).stop("max-cost").resume(last_answer=True).results == [
        (WORDS.out_of_room.format(outcome=outcome), True)
    ]


def test_a_withdrawn_call_never_started():
    story = a_call("started").call(ev.CallWithdrawn).stop("cancelled")
    assert story.results[0][0].startswith(WORDS.never_started)


def test_a_cancel_leaves_the_results_that_have_come():
    assert Story().reply(use("pay"), use("read")).start().end().stop("cancelled").results[0] == ("ok", False)


# Approvals


def test_a_denial_gives_the_model_its_reason():
    assert a_call("gated").call(ev.Denied).results == [(WORDS.denied, True)]
    assert a_call("gated").call(ev.Denied, why="Dear").results == [(WORDS.denied_because.format(why="Dear"), True)]


def test_an_edit_replaces_the_arguments_and_the_model_is_told():
    story = edited()
    assert story.run.calls[0].input == {"to": "Zoë"}
    assert story.start().end().results == [([NOTICE, text("ok")], False)]
    assert story.run.messages[1]["content"] == [use("pay")]


@pytest.mark.parametrize("given", [None, {"amount": 2}])
def test_an_approval_of_the_same_arguments_is_no_edit(given):
    story = Story().reply(use("pay", amount=2)).gate().approve(input=given)
    assert story.run.calls[0].input == {"amount": 2}
    assert story.start().end().results == [("ok", False)]


@pytest.mark.parametrize("extra", [{}, {"citations": {"enabled": True}}])
def test_beside_search_results_the_notice_is_one_too(extra):
    notice = {"type": "search_result", "source": "notice", "title": "Notice", "content": [NOTICE]} | extra
    assert edited().start().end([FOUND | extra]).results == [([notice, FOUND | extra], False)]
    assert edited().start().fork(results={0: [FOUND | extra]}).results == [([notice, FOUND | extra], False)]


# Sub-agents


@pytest.mark.parametrize("status", ["started", "suspended"])
def test_a_sub_agent_is_never_in_doubt(status):
    story = Story().delegate() if status == "started" else a_call(status)
    assert story.resume().statuses == ["queued"]
    assert (story.run.calls[0].child, story.run.pending) == ("child", [])


def test_a_sub_agent_goes_on_once_all_its_calls_are_decided():
    story = Story().delegate().suspend(pending=(INNER, replace(INNER, id="other")))
    assert story.then(ev.ChildChanged(child="stranger", pending=())).statuses == ["suspended"]
    assert [call.id for call in story.run.pending] == ["helper/inner", "helper/other"]
    assert story.then(ev.ChildChanged(child="child", pending=(INNER,))).statuses == ["suspended"]
    assert [call.id for call in story.run.pending] == ["helper/inner"]
    assert story.then(ev.ChildChanged(child="child", pending=())).statuses == ["queued"]


def test_a_sub_agent_that_has_been_woken_shows_nothing_as_pending():
    story = a_call("suspended").then(ev.ChildChanged(child="child", pending=()))
    assert story.then(ev.ChildChanged(child="child", pending=(INNER,))).run.pending == []


def test_the_approver_of_a_sub_agents_call_sees_the_notes_to_both_runs():
    run = Story().delegate().suspend(pending=(replace(INNER, notes=("Below",)),)).note("Above").run
    assert (run.pending[0].notes, run.notes) == (("Above", "Below"), ["Above", "Below"])


def test_a_decision_that_overtakes_the_report_of_a_pause_is_not_lost():
    story = Story().delegate().then(ev.ChildChanged(child="child", pending=())).suspend()
    assert (story.statuses, story.run.pending) == (["queued"], [])
    assert story.start(child="child").then(ev.ChildChanged(child="stranger", pending=())).suspend().run.pending


def test_a_sub_agent_that_only_used_up_its_share_may_go_on():
    assert Story().delegate().suspend(None, ()).statuses == ["queued"]


def test_what_a_sub_agent_spends_is_counted_once():
    story = Story().delegate().suspend(spent=spent(10, 1.0, 0.5))
    assert (story.run.usage.total_tokens, story.run.cost, story.run.cache_savings) == (10, 1.0, 0.5)
    story.resume().start(child="child").end(spent=spent(30, 3.0, 2.0))
    assert (story.run.usage.total_tokens, story.run.cost, story.run.cache_savings) == (30, 3.0, 2.0)


def test_a_report_with_no_spending_takes_nothing_back():
    assert Story().delegate().suspend(spent=spent(10)).resume().start(child="child").end().run.usage.total_tokens == 10


@pytest.mark.parametrize(("before", "after"), [(0.0, 3.0), (None, None)])
def test_a_sub_agents_first_report_may_be_free_or_of_unknown_cost(before, after):
    story = Story().delegate().suspend(spent=spent(10, before)).resume().start(child="child")
    assert story.end(spent=spent(30, 3.0)).run.cost == after


# Copies


@pytest.mark.parametrize("copy", [Story.fork, Story.load])
def test_a_copy_holds_no_approval_and_no_edit(copy):
    story = copy(a_call("gated", "read").approve(input={"to": "Zoë"}))
    assert story.run.pending == [Pending("read", "read", {}, "approval")]
    assert (story.stands, story.run.calls[0].approved) == (("paused", "approval"), False)
    assert story.approve().resume().start().end().results == [("ok", False)]
    assert copy(a_call("gated", "read")).statuses == ["gated"]


def test_a_call_that_may_have_run_with_an_edit_keeps_it():
    assert edited().start().fork().run.pending == [Pending("pay", "pay", {"to": "Zoë"}, "in-doubt")]


def test_a_copy_holds_no_leave_to_retry():
    assert a_call("in-doubt").call(ev.RetryAllowed).fork().stands == ("paused", "in-doubt")


def test_a_load_cannot_know_whether_the_original_went_on_to_make_a_call():
    assert Story().reply(use("pay"), use("read")).load().statuses == ["in-doubt", "queued"]
    assert a_call("queued").load().run.calls[0].detail == WORDS.original_may_have_run
    assert a_call("queued").load().stop("cancelled").results[0][0].startswith(WORDS.may_have_run)
    assert a_call("queued").fork().statuses == ["queued"]


def test_a_load_brings_its_sub_agents_and_a_fork_does_not():
    assert a_call("suspended").load().stands == ("paused", "approval")
    forked = a_call("suspended").fork()
    assert (forked.run.pending, forked.run.calls[0].child) == ([Pending("pay", "pay", {}, "in-doubt")], None)


def test_a_copy_gives_new_calls_new_keys():
    assert Story().fork().resume().reply(use("pay")).keys == ["new-1-0"]


def test_a_fork_may_replace_any_result():
    story = Story().reply(use("pay"), use("read")).refuse()
    assert story.fork(results={0: "a", 1: "b"}).results == [("a", False), ("b", False)]
    story = Story().reply(use("pay"), use("read")).refuse().refuse(position=1)
    assert story.fork(results={1: "b"}).results == [("No", True), ("b", False)]
    assert len(story.run.messages) == 3


def test_a_replaced_result_still_answers_its_call():
    result = {"type": "tool_result", "tool_use_id": "pay", "content": "b"}
    assert Story().step(error="No").fork(results={0: "b"}).run.messages[-1]["content"] == [result]


def test_replacing_the_result_of_an_open_call_leaves_the_reply_as_it_was():
    story = Story().reply(use("pay"), use("read")).fork(results={0: "a"})
    assert story.run.messages[-1] == assistant(use("pay"), use("read"))


def test_a_fork_does_not_wait_for_the_approvals_of_a_sub_agent_that_it_has_replaced():
    assert a_call("suspended").fork(results={0: "a"}).stands == ("paused", "requested")


def test_a_copy_still_says_why_a_call_is_in_doubt():
    assert a_call("in-doubt").fork().run.calls[0].detail == "It timed out"
