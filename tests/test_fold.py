"""What the fold does with a saved event, which must never change."""

import json

import pytest
from stories import (
    SERVER_CALL,
    SERVER_RESULT,
    SETUP,
    THINKING,
    Story,
    a_call,
    assistant,
    owing_a_last_answer,
    spent,
    text,
    use,
    user,
)

from stateloop.engine.journal import codec
from stateloop.states import events as ev
from stateloop.states import fold
from stateloop.states.errors import IllegalTransition, RunNotFinished
from stateloop.states.limits import Limits
from stateloop.states.ruling import CallRowTaken, NewCall, RowTaken, Ruling
from stateloop.states.run import Run
from stateloop.states.usage import Usage

USAGE = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 8}
IN_A_CONTAINER = {"container": {"id": "box"}}


def repair(edits, drops_thinking=False):
    return ev.Repaired(why="Refused", repair=ev.Repair(edits, drops_thinking))


def test_a_journal_reads_back_as_the_run_that_wrote_it():
    story = a_call("gated", max_steps=None).note().approve(input={"amount": 2}).start().time_out().refuse().deliver()
    story.plan_summary().reply("Summary").reply(THINKING, "", use("pay")).fork().resume().stop("cancelled")
    saved = [event.model_dump_json(exclude=codec.unset(event)) for event in story.events]
    assert fold.fold(map(codec.adapter().validate_json, saved)) == story.run
    assert fold.fold(story.events[:-1]) != story.run
    assert story.run.progress.seq == len(saved)


def test_a_snapshot_keeps_why_a_call_is_in_doubt():
    for story in (a_call("started").resume(), a_call("started").fork(), a_call("in-doubt")):
        assert Run.model_validate_json(story.run.model_dump_json()) == story.run


def test_the_entry_of_an_unsettled_key_is_the_one_that_saved_runs_hold():
    story = Story().reply(use("pay", to="Zoë", amount=2.0)).start().time_out().refuse()
    assert story.ruling.key_changes == {"2f1dc168c9c52e7c": "nonce-1-0"}


def test_a_ruling_saves_only_what_it_says():
    saved = json.loads(a_call("started").events[-1].model_dump_json())
    assert saved["ruling"] == {"call_rows": [{"position": 0, "trigger": "start", "dest": "started"}]}


def test_an_event_saves_no_empty_field_and_no_second_copy_of_a_reply():
    event = Story().reply("x").events[-1]
    saved = json.loads(event.model_dump_json(exclude=codec.unset(event)))
    assert None not in saved.values()
    assert list(saved["ruling"]) == ["row"]


def test_each_reason_and_each_handling_of_a_reply_can_be_read_back():
    stops = ["pause_turn", "schema_enforcement_failed", "model_context_window_exceeded", "refusal", "max_tokens", "odd"]
    stories = [Story().reply("x", stop=stop) for stop in stops]
    stories += [Story().reply(invalid="A").reply(invalid="B").reply(invalid="C")]
    stories += [Story().stop(f"max-{name}") for name in ("steps", "total-tokens", "cost", "seconds", "repeats")]
    for story in stories:
        assert fold.fold(codec.adapter().validate_json(event.model_dump_json()) for event in story.events) == story.run


def test_a_run_begins_as_its_first_event_says():
    run = Story(started={"at": 5, "agent": "a", "parent": "p", "has_deps": True, "submitted": True}).run
    assert (run.agent, run.parent, run.created_at, run.updated_at, run.messages) == ("a", "p", 5, 5, [user("Go.")])
    assert (run.origin.has_deps, run.steering.submitted) == (True, True)
    assert (run.tries.crashes, run.window.must_shrink, run.window.measured_messages) == (0, False, 0)


def test_a_journal_has_one_start_and_it_comes_first():
    with pytest.raises(IllegalTransition):
        fold.fold([ev.Resumed()])
    with pytest.raises(IllegalTransition):
        fold.fold(Story().events * 2)


@pytest.mark.parametrize(
    "event",
    [
        ev.Stopped(reason="requested", ruling=Ruling(RowTaken("pause", "awaiting-model", "paused"))),
        ev.Resumed(ruling=Ruling(RowTaken("resume", "dispatching-tools", "awaiting-model"))),
        ev.Resumed(ruling=Ruling(RowTaken("resume", "dispatching-tools", "finished"))),
        ev.Stopped(reason="requested"),
        ev.CallDispatched(step=1, position=0),
        ev.CallDispatched(step=1, position=0, ruling=Ruling(call_rows=[CallRowTaken(1, "start", "started")])),
        ev.Approved(step=2, position=0, ruling=Ruling(call_rows=[CallRowTaken(0, "approve", "queued")])),
        ev.CallGated(step=1, position=0, ruling=Ruling(call_rows=[CallRowTaken(0, "gate", "done")])),
    ],
)
def test_a_ruling_that_does_not_fit_the_run_is_refused(event):
    with pytest.raises(IllegalTransition):
        fold.apply(Story().reply(use("pay"), use("read")).run, event)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("paused", {"content": [use("pay")]}),
        ("awaiting-model", {}),
        ("awaiting-model", {"content": None}),
        ("awaiting-model", {"content": [use("pay")], "usage": "many"}),
        ("awaiting-model", {"content": [use("pay"), use("read")]}),
    ],
)
def test_a_damaged_reply_raises_an_error_that_readers_expect(source, message):
    row = RowTaken("tool_use", source, "dispatching-tools", handling="keep")
    event = ev.Replied(message=message, seconds=0, ruling=Ruling(row, new_calls=[NewCall("pay", "key")]))
    with pytest.raises(fold.MALFORMED):
        fold.apply(Story().run, event)


def test_a_run_cannot_be_left_dispatching_nothing():
    event = ev.CallRefused(step=1, position=0, error="No", ruling=Ruling(call_rows=[CallRowTaken(0, "refuse", "done")]))
    with pytest.raises(IllegalTransition):
        fold.apply(a_call("queued").run, event)


def test_a_moment_says_what_an_event_touched():
    story = a_call("started").end()
    assert (story.moment.step, story.moment.source, story.moment.call.id) == (1, "dispatching-tools", "pay")
    assert (story.reply("x").moment.step, story.moment.row.dest) == (2, "finished")
    assert (story.end(step=1).moment.step, story.moment.call) == (1, None)


def test_the_ways_between_states_are_counted():
    edges = Story().step().step().reply("x", stop="pause_turn").reply("x").resume().run.progress.edges
    assert edges == {
        "awaiting-model dispatching-tools": 2,
        "dispatching-tools awaiting-model": 2,
        "awaiting-model awaiting-model": 1,
        "awaiting-model finished": 1,
    }


def test_only_a_finished_run_has_an_output():
    assert Story().reply("a", "b").run.output == "ab"
    with pytest.raises(RunNotFinished):
        _ = Story().reply("a", stop="max_tokens").run.output


def test_working_time_leaves_out_rests_and_crashes():
    story = Story(started={"at": 10}).reply(use("pay"), at=12).note(at=13).start(at=15)
    assert story.run.seconds == 5
    assert (
        story.resume(at=100).stop("in-doubt", at=150).call(ev.CallWithdrawn, step=0, at=180).resume(at=200).run.seconds
        == 5
    )
    assert (story.call(ev.CallRefused, error="No", at=201).run.seconds, story.run.updated_at) == (6, 201)


def test_what_people_do_to_a_crashed_run_is_not_working_time():
    assert Story().note(at=50).then(ev.Adopted(setup=SETUP, window=1, dropped_thinking=0, at=60)).run.seconds == 0


def test_a_clock_that_goes_back_gives_no_time_back():
    assert Story(started={"at": 10}).reply(use("pay"), at=5).start(at=6).run.seconds == 1


def test_everything_that_was_billed_is_counted():
    story = Story().reply("x", stop="schema_enforcement_failed", usage=USAGE, cost=1, cache_savings=0.5)
    assert story.run.usage == Usage(1, 2, 4, 8)
    story.fail("passing", retry_in=0, spent=spent(16, 2.0)).then(ev.RequestDropped(spent=spent(32, 4.0, 1.0)))
    story.reply("x", usage=USAGE, declined=Usage(64), cost=8)
    assert (story.run.usage, story.run.cost, story.run.cache_savings) == (Usage(114, 4, 8, 16), 15, 1.5)


def test_a_cost_that_is_unknown_stays_so():
    assert Story().reply(use("pay"), cost=None).refuse().reply("x", cost=1).run.cost is None


def test_limits_change_only_in_the_fields_that_are_named():
    story = Story(max_steps=3, max_cost=1).resume(limits={"max_steps": None})
    assert story.run.limits == Limits(max_steps=None, max_cost=1)
    assert story.then(ev.LimitsChanged(limits={"max_cost": 2})).run.limits == Limits(max_steps=None, max_cost=2)
    assert story.resume(agent_limits=Limits(max_tokens=9)).run.limits == Limits(max_tokens=9)


def test_a_run_that_has_had_deps_remembers_it():
    assert not Story().resume().run.origin.has_deps
    assert Story().resume(has_deps=True).resume().run.origin.has_deps


def test_messages_are_delivered_once_and_in_order():
    story = Story().note("One").resume(message="Two")
    assert (story.run.unread, story.run.inbox.latest_seq) == (["One", "Two"], 3)
    assert story.deliver().note("Three").deliver().run.messages[1:] == [user("One"), user("Two"), user("Three")]
    assert story.run.unread == []


def test_a_cancel_withdraws_only_the_notes_that_it_says():
    assert Story().note("One").note("Two").then(ev.CancelRequested(withdrawn=1)).run.unread == ["Two"]
    assert Story().note("One").then(ev.CancelRequested()).run.unread == ["One"]


def test_an_approver_sees_the_unread_notes():
    run = a_call("gated").note("Stop").run
    assert (run.pending[0].notes, run.notes) == (("Stop",), ["Stop"])


def test_a_follow_up_is_remembered_until_its_turn_has_ended():
    story = Story().reply("x").resume(message="More.").deliver().stop("requested").resume().fail().resume()
    assert (story.run.inbox.follow_up, story.run.inbox.follow_up_seq) == ("More.", 3)
    assert story.reply("x").run.inbox.follow_up is None


def test_a_resume_clears_why_the_run_had_stopped():
    story = Story().reply(stop="refusal", message={"stop_details": {"category": "c"}})
    assert story.resume().run.stop_details == {"category": "c"}
    assert (story.resume(message="More.").run.stop_details, story.run.detail) == (None, None)


def test_crashes_are_counted_until_a_reply_a_result_or_a_rest():
    assert a_call("queued").resume(crashes=2).start().run.tries.crashes == 2
    assert a_call("queued").resume(crashes=2).start().end().run.tries.crashes == 0
    assert Story().resume(crashes=2).reply(use("pay")).run.tries.crashes == 0
    assert Story().resume(crashes=2).stop("crashed").run.tries.crashes == 0
    assert Story().resume(crashes=2).resume().run.tries.crashes == 0


def test_the_window_is_learned_from_the_api():
    window = Story().plan_summary().fail("too-long", tokens=9_000, window=8_000).run.window
    assert (window.size, window.must_shrink, window.summary_cut, window.measured_tokens) == (8_000, True, None, 0)
    window = Story().fail("too-long", tokens=30_000, window=20_000).run.window
    assert (window.size, window.measured_tokens, window.measured_messages) == (10_000, 30_000, 1)
    window = Story().reply("x", estimated_tokens=12_000).run.window
    assert (window.size, window.measured_tokens, window.measured_messages) == (12_000, 12_000, 2)


def test_a_refusal_that_gives_no_size_leaves_the_last_count():
    assert Story().reply(use("pay"), usage=USAGE).refuse().fail("too-long").run.window.measured_tokens == 15


def test_each_rewrite_of_the_history_is_counted():
    assert Story().adopt().then(repair({})).note().deliver().run.window.rewrites == 2


def test_a_summary_that_overflows_teaches_nothing_about_the_window():
    story = Story().plan_summary().reply("x", stop="model_context_window_exceeded", usage=USAGE)
    assert story.run.window.size == 10_000


def test_a_new_history_is_measured_afresh():
    window = Story().fail("too-long", tokens=30_000).plan_summary().reply("Summary").run.window
    assert (window.must_shrink, window.measured_tokens, window.measured_messages, window.rewrites) == (False, 0, 0, 1)


def test_a_cancel_drops_a_summary_that_was_planned_and_a_pause_does_not():
    assert Story().plan_summary().stop("cancelled").run.purpose == "turn"
    assert Story().plan_summary().stop("requested").run.purpose == "summary"


def test_a_last_answer_is_not_owed_after_a_cancel():
    assert owing_a_last_answer().stop("cancelled").run.purpose == "turn"


def test_a_repair_changes_the_history_and_not_the_journal():
    story = Story().reply(THINKING, "x").then(repair({"1.content.1": text("y")}))
    assert story.run.messages[1] == assistant(THINKING, text("y"))
    assert story.events[1].message["content"] == [THINKING, text("x")]
    story.resume(message="More.").fail("repairable", retry_in=0, repair=ev.Repair({}, True))
    assert story.run.messages[1] == assistant(text("y"))


def test_a_summary_does_not_undo_the_repair_of_a_prompt():
    story = Story(started={"prompt": [text("Go."), {"type": "image"}]}).plan_summary().reply("First")
    story.then(repair({"0.content.1": text("Gone")})).plan_summary().reply("Second")
    assert story.run.messages[0]["content"][:-1] == [text("Go."), text("Gone")]


def test_a_note_leaves_the_thinking_before_it():
    assert Story().reply(THINKING, "x").resume(message="More.").deliver().run.messages[1] == assistant(
        THINKING, text("x")
    )


def test_redacted_thinking_goes_with_the_rest():
    story = Story().reply({"type": "redacted_thinking", "data": "d"}, "x").adopt(dropped_thinking=1)
    assert story.run.messages[1] == assistant(text("x"))


def test_a_new_setup_drops_thinking_only_if_it_says_so():
    other = SETUP.model_copy(update={"model": "other"})
    run = Story().reply(THINKING, "x").adopt(other, window=500, dropped_thinking=1).run
    assert (run.setup, run.window.size, run.messages[1]) == (other, 500, assistant(text("x")))
    assert Story().reply(THINKING, "x").adopt().run.messages[1] == assistant(THINKING, text("x"))


def test_a_container_lasts_until_it_fails_or_the_tools_change():
    def contained():
        return Story().reply("x", stop="pause_turn", message=IN_A_CONTAINER)

    assert contained().step().adopt().fail().run.turn.container == "box"
    assert contained().fail("container", retry_in=0).run.turn.container is None
    assert contained().adopt(SETUP.model_copy(update={"tools": []})).run.turn.container is None


def test_the_apis_own_calls_are_open_until_their_results_come():
    story = Story().reply(SERVER_CALL, stop="pause_turn").step()
    assert story.run.turn.server_calls == ["server"]
    assert story.reply(SERVER_RESULT, stop="pause_turn").run.turn.server_calls == []
    assert Story().reply(SERVER_CALL, "x").run.turn.server_calls == []


def test_those_of_an_abandoned_turn_leave_the_history():
    story = (
        Story().reply(THINKING, SERVER_CALL, stop="pause_turn").reply(use("pay") | {"caller": {"tool_id": "server"}})
    )
    run = story.stop("cancelled").resume(message="More.").deliver().run
    assert (run.messages[1], len(run.messages)) == (assistant(use("pay")), 4)
    assert (run.turn.server_calls, run.turn.unfinished) == ([], False)


def test_the_rest_of_that_history_stays():
    finished = [SERVER_CALL, SERVER_RESULT | {"caller": {"tool_id": "server"}}, text("x")]
    story = Story().reply(*finished, {"type": "mcp_tool_use", "id": "open"}, stop="pause_turn").stop("cancelled")
    run = story.resume(message="More.").deliver().run
    assert (run.messages[1], run.turn.unfinished) == (assistant(*finished), False)


def test_a_fork_is_a_run_of_its_own():
    story = Story(started={"submitted": True, "parent": "p"}).reply("x").then(ev.Requeued(), ev.CancelRequested())
    run = story.fork(at=7, effects=[{"name": "pay"}]).run
    assert (run.id, run.forked_from, run.parent, run.created_at) == ("fork", "run", None, 7)
    assert run.effects_after_fork == [{"name": "pay"}]
    assert (run.steering.submitted, run.steering.requeued, run.steering.cancel_requested) == (False, False, False)


def test_a_fork_is_not_paused_for_its_original():
    assert not a_call("gated").stop("approval").then(ev.PauseRequested()).fork().run.steering.pause_requested


def test_a_redacted_run_stays_so_in_every_copy():
    assert not Story().load().run.origin.redacted
    assert Story().load(redacted=True).load().fork().run.origin.redacted
