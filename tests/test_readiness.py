"""Whether a run can go on, who may take it up, and which limit holds it back."""

import math

import pytest
from stories import INNER, Story, a_call, owing_a_last_answer, use

from stateloop.states import events as ev
from stateloop.states.caps import limit_reached, room_to_go_on, seconds_left
from stateloop.states.errors import InvalidInput
from stateloop.states.limits import Limits
from stateloop.states.readiness import is_decided, is_due, is_outage, needs


def reached(story):
    cap = limit_reached(story.run)
    return cap and cap.reason


def capped():
    return Story(max_steps=1).step().stop("max-steps")


def two_waiting():
    """A sub-agent and a call of the run's own both wait for approval."""
    return Story().reply(use("helper"), use("pay")).start(child="child").suspend().gate(1)


def child_decided(story, *left):
    return story.then(ev.ChildChanged(child="child", pending=left))


NEEDS = {
    "working": (Story, "driver", "unless it is still live"),
    "gated": (lambda: a_call("gated").stop("approval"), "decision", "Approve or deny"),
    "approved": (lambda: a_call("gated").stop("approval").approve(), "driver", "have been decided. Resume it."),
    "in doubt": (lambda: a_call("in-doubt").stop("in-doubt"), "decision", "resolve each call"),
    "paused": (lambda: Story().stop("requested").note(), "resume", "1 unread message. Resume it."),
    "set aside": (lambda: Story().stop("crashed"), "resume", "Find out why"),
    "child decided": (lambda: child_decided(two_waiting().stop("approval")), "driver", "Approve"),
    "child half decided": (lambda: child_decided(two_waiting().stop("approval"), INNER), "decision", "Approve"),
    "child decided in a pause": (lambda: child_decided(two_waiting().stop("requested")), "decision", "Approve"),
    "child tried": (lambda: child_decided(two_waiting()).resume().stop("approval"), "decision", "Approve"),
    "capped": (capped, "higher-limit", "a higher max_steps"),
    "capped, with a note": (lambda: capped().note(), "driver", "Resume it."),
    "limit raised": (lambda: capped().then(ev.LimitsChanged(limits={"max_steps": 2})), "driver", "Resume it."),
    "too long": (lambda: Story().stop("context"), "resume", "shorter message"),
    "too long, with a note": (lambda: Story().stop("context").note(), "driver", "Resume it."),
    "too long, as a note came": (lambda: Story().note().stop("context"), "driver", "Resume it."),
    "too long, with that note": (lambda: Story().note().deliver().stop("context"), "resume", "shorter message"),
    "too long again": (lambda: Story().stop("context").note().resume().stop("context"), "resume", "shorter message"),
    "api error": (lambda: Story().note().fail().adopt(), "resume", "once the cause is gone"),
    "finished": (lambda: Story().note().deliver().reply("x").adopt(), "message", "with a message"),
    "finished, with a note": (lambda: Story().reply("x").note().adopt(), "driver", "Resume it."),
    "refused": (lambda: Story().note().reply(stop="refusal"), "message", "adopt another model"),
    "refused, then adopted": (lambda: Story().reply(stop="refusal").adopt(), "driver", "Resume it."),
    "cancelled": (lambda: Story().note().then(ev.CancelRequested()).stop("cancelled"), "message", "a new message"),
    "noted after a cancel": (lambda: Story().then(ev.CancelRequested()).note().stop("cancelled"), "driver", "it."),
}


@pytest.mark.parametrize("case", NEEDS)
def test_a_run_says_what_it_needs_and_workers_go_by_that(case):
    make, need, way_on = NEEDS[case]
    story = make()
    assert needs(story.run) == need
    assert way_on in story.run.explain()
    assert is_due(story.run) == (need == "driver")
    assert is_due(story.then(ev.Requeued()).run) == (need != "message")


def test_a_requeue_hands_a_run_to_the_workers_for_one_try():
    assert Story().then(ev.Requeued()).run.steering.submitted
    assert not is_due(Story().then(ev.Requeued()).fail().run)
    assert not Story().fail().then(ev.Requeued()).resume().run.steering.requeued


def test_a_pause_keeps_workers_from_a_resting_run_until_a_resume_or_a_requeue():
    def held():
        return Story().reply("x").note().then(ev.PauseRequested())

    assert not is_due(held().run)
    assert not is_due(held().note(held=True).then(ev.LimitsChanged(limits={}, held=True)).run)
    assert is_due(held().then(ev.Requeued()).run)
    assert is_due(held().resume().deliver().reply("x").note().run)
    assert is_due(Story().then(ev.PauseRequested()).run)


def test_a_note_or_a_limit_that_does_not_say_held_ends_the_hold():
    assert is_due(Story().fail().then(ev.PauseRequested()).note().run)
    assert is_due(capped().then(ev.PauseRequested(), ev.LimitsChanged(limits={"max_steps": 2})).run)


def test_an_outage_is_a_failure_that_time_may_mend():
    assert is_outage(Story().fail("passing").run)
    assert is_outage(a_call("suspended").stop("api-error").run)
    assert is_outage(Story().fail("passing").then(ev.PauseRequested()).resume().fail("passing").run)
    assert not is_outage(Story().fail("lasting").run)
    assert not is_outage(Story().fail("passing").resume().run)
    assert not is_outage(Story().fail("passing").then(ev.PauseRequested()).run)


def test_a_run_is_decided_once_nothing_waits():
    story = a_call("in-doubt").stop("in-doubt")
    assert not is_decided(story.run)
    assert is_decided(story.call(ev.RetryAllowed).run)
    assert not is_decided(Story().stop("requested").run)


# Limits


def test_the_default_limits_are_the_documented_ones():
    assert list(Limits().model_dump().values()) == [25, 16_000, None, None, None, 5, 100_000, 400_000]


def test_limits_know_which_of_their_fields_were_set():
    assert Limits(max_steps=25, max_cost=None).changes() == {"max_steps": 25, "max_cost": None}


@pytest.mark.parametrize("bad", [{"max_cost": 0}, {"max_cost": math.inf}, {"max_result_chars": 999}, {"steps": 1}])
def test_a_limit_that_cannot_be_kept_is_refused(bad):
    with pytest.raises(InvalidInput):
        Limits(**bad)


@pytest.mark.parametrize(("name", "used"), [("steps", 1), ("total_tokens", 15), ("cost", 0.5), ("seconds", 0.25)])
def test_a_limit_holds_as_soon_as_it_is_met(name, used):
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 8}
    story = Story(**{f"max_{name}": used}).reply(use("pay"), usage=usage, cost=0.5, at=0.25)
    assert reached(story) == f"max-{name}".replace("_", "-")
    assert room_to_go_on(story.run) == (f"max_{name}", 2 * used)
    assert reached(story.resume(limits={f"max_{name}": used + 1})) is None
    assert reached(story.resume(limits={f"max_{name}": None})) is None
    assert room_to_go_on(story.run) is None


@pytest.mark.parametrize("name", ["max_total_tokens", "max_cost", "max_seconds"])
def test_the_room_to_go_on_allows_for_what_was_overspent(name):
    story = Story(**{name: 1}).reply(use("pay"), usage={"input_tokens": 5}, cost=5, at=5)
    assert room_to_go_on(story.run) == (name, 10)


def test_the_room_to_go_on_is_a_round_figure_that_the_limit_takes():
    assert room_to_go_on(Story(max_cost=0.1).reply(use("pay"), cost=0.12345).run) == ("max_cost", 0.247)
    assert room_to_go_on(Story(max_tokens=1_234).reply("x", stop="max_tokens").run) == ("max_tokens", 2_468)
    assert room_to_go_on(Story(max_cost=0.1).reply(use("pay"), cost=None).run) == ("max_cost", 0.2)


def test_a_cost_cap_stops_a_run_whose_cost_is_unknown():
    assert reached(Story(max_cost=0.5)) is None
    assert reached(Story(max_cost=1).reply(use("pay"), cost=None)) == "max-cost"
    assert reached(Story().reply(use("pay"), cost=None)) is None


def test_steps_count_from_the_latest_request_of_the_user():
    assert reached(capped().resume(message="More.")) is None
    assert reached(capped().resume(message="More.").deliver().step()) == "max-steps"
    assert reached(capped().note().resume().deliver()) == "max-steps"
    assert reached(Story(max_steps=1).reply("x").note().resume().deliver(begins_turn=True)) is None


def test_a_cut_reply_is_not_asked_for_again_as_it_was():
    def cut():
        return Story(max_tokens=1).reply("x", stop="max_tokens")

    assert reached(cut().resume()) == "max-tokens"
    assert reached(cut().resume(limits={"max_tokens": 2})) is None
    assert reached(cut().resume(limits={"max_tokens": 2}).step().resume(limits={"max_tokens": 1})) is None
    assert reached(cut().resume(message="Be brief.")) is None
    assert reached(cut().adopt()) is None
    assert reached(Story(max_tokens=1).reply(stop="odd")) is None


def test_a_request_may_take_the_working_time_that_is_left():
    run = Story(max_seconds=10).reply(use("pay"), at=3).run
    assert (seconds_left(run, now=5), seconds_left(run, now=1)) == (5, 7)
    assert seconds_left(Story().run, now=5) == seconds_left(owing_a_last_answer(max_seconds=1).run, now=5) == math.inf


def failed_once():
    return Story(max_repeats=2).step(error="No")


def test_the_same_failure_in_enough_steps_caps_a_run():
    assert reached(failed_once()) is None
    assert reached(failed_once().step(error="No")) == "max-repeats"
    assert reached(Story(max_repeats=2).reply(use("pay")).refuse().reply(use("pay")).refuse()) == "max-repeats"
    assert reached(Story(max_repeats=None).step(error="No").step(error="No")) is None


def test_a_failure_counts_once_in_each_step():
    story = Story(max_repeats=3).step(error="No").reply(use("pay", "a"), use("pay", "b"))
    assert reached(story.refuse().refuse(position=1)) is None


def test_a_success_is_no_failure_however_often_it_comes():
    assert reached(Story(max_repeats=2).step("read", error="No").step().step()) is None
    assert reached(failed_once().step().resume(limits={"max_repeats": 1})) is None


def test_another_error_or_another_tool_is_no_repeat():
    assert reached(failed_once().step(error="Other")) is None
    assert reached(failed_once().step("read", error="No")) is None


def test_a_success_of_that_tool_or_a_new_message_ends_the_series():
    assert reached(failed_once().step().step(error="No")) is None
    assert reached(failed_once().resume(message="More.").deliver().step(error="No")) is None


@pytest.mark.parametrize(("between", "cap"), [(3, "max-repeats"), (4, None)])
def test_so_do_four_steps_without_the_error(between, cap):
    story = failed_once()
    for _ in range(between):
        story.step("read")
    assert reached(story.step(error="No")) == cap
