"""What becomes of each reply, failed request and resume, and the bound that ends each loop."""

import pytest
from stories import (
    SERVER_CALL,
    SETUP,
    THINKING,
    WORDS,
    Story,
    a_call,
    assistant,
    owing_a_last_answer,
    text,
    use,
    user,
)

from stateloop.states import events as ev
from stateloop.states.errors import IllegalTransition

GOING = ("awaiting-model", None)
PROTOCOL = ("failed", "protocol")
FULL = {"input_tokens": 4_000, "output_tokens": 97}
LOOPS = {
    "unenforced schema": (Story, lambda s: s.reply("x", stop="schema_enforcement_failed"), 2, "invalid-output"),
    "invalid answer": (Story, lambda s: s.reply("x", invalid="Bad"), 2, "invalid-output"),
    "blank summary": (lambda: Story().step().plan_summary(), lambda s: s.reply(" "), 2, "protocol"),
    "summary with calls": (lambda: Story().step().plan_summary(), lambda s: s.reply("x", use("pay")), 2, "protocol"),
    "blank last answer": (owing_a_last_answer, lambda s: s.reply(" "), 2, "protocol"),
    "last answer with calls": (owing_a_last_answer, lambda s: s.reply("x", use("pay")), 2, "protocol"),
    "invalid last answer": (owing_a_last_answer, lambda s: s.reply(invalid="Bad"), 2, "invalid-output"),
    "too long": (Story, lambda s: s.fail("too-long"), 6, "context"),
    "window exceeded": (Story, lambda s: s.reply("x", stop="model_context_window_exceeded"), 6, "context"),
    "window filled": (Story, lambda s: s.reply("x", stop="max_tokens", usage=FULL), 6, "context"),
}


def tries_left(story, go_wrong):
    return next(tries for tries in range(20) if go_wrong(story).run.at_rest)


def quoted(story):
    """The user's messages that a summary of everything repeats."""
    opening = story.plan_summary().reply("Summary").run.messages[0]["content"]
    return [block["text"].split("\n")[1] for block in opening[1:-1]]


def having_read(*messages, window=100_000):
    story = Story(started={"window": window})
    for message in messages:
        story.note(message).deliver()
    return story


@pytest.mark.parametrize(
    ("stop", "without_calls", "with_calls"),
    [
        ("tool_use", PROTOCOL, ("dispatching-tools", None)),
        ("end_turn", ("finished", None), ("dispatching-tools", None)),
        ("stop_sequence", ("finished", None), PROTOCOL),
        ("pause_turn", GOING, PROTOCOL),
        ("compaction", GOING, PROTOCOL),
        ("max_tokens", ("capped", "max-tokens"), ("capped", "max-tokens")),
        ("refusal", ("failed", "refusal"), ("failed", "refusal")),
        ("server_timeout", PROTOCOL, PROTOCOL),
        ("something_new", PROTOCOL, PROTOCOL),
        ("cancel", PROTOCOL, PROTOCOL),
    ],
)
def test_a_reply_joins_the_history_only_if_it_is_whole(stop, without_calls, with_calls):
    for blocks, expected in ([text("x")], without_calls), ([text("x"), use("pay")], with_calls):
        story = Story().reply(*blocks, stop=stop)
        assert (story.stands, story.run.text) == (expected, "x")
        assert story.run.messages[1:] == ([] if expected[1] else [assistant(*blocks)])


@pytest.mark.parametrize("stop", ["too_long", "api_error", "calls_done", "cap", "pause", "resume"])
def test_a_reply_cannot_name_one_of_the_engines_own_triggers(stop):
    assert Story().reply("x", stop=stop).stands == PROTOCOL


def test_no_call_runs_from_a_reply_that_may_be_cut():
    assert Story(max_tokens=9).reply(use("pay"), stop="end_turn", usage={"output_tokens": 8}).statuses == ["queued"]
    assert Story(max_tokens=9).reply(use("pay"), stop="end_turn", usage={"output_tokens": 9}).run.reason == "max-tokens"
    assert Story(max_tokens=9).reply("x", usage={"output_tokens": 9}).run.state == "finished"
    assert Story().reply("x", message={"incomplete_content": True}).run.reason == "max-tokens"
    assert Story().reply(use("pay"), stop="end_turn", message={"stop_sequence": "END"}).stands == PROTOCOL
    assert Story().reply("x", message={"stop_sequence": "END"}).run.state == "finished"


@pytest.mark.parametrize(
    ("given", "output", "is_full"),
    [(999, 499, True), (999, 600, False), (999, 599, True), (999, 256, False), (999, 500, False), (254, 1, False),
     (255, 1, True)],
)  # fmt: skip
def test_a_cut_far_below_the_limit_means_a_full_window_unless_it_is_round(given, output, is_full):
    story = Story(max_tokens=1_200).reply(
        "x", stop="max_tokens", usage={"input_tokens": given, "output_tokens": output}
    )
    assert story.stands == (GOING if is_full else ("capped", "max-tokens"))
    assert story.run.window.size == (given + output if is_full else 10_000)


@pytest.mark.parametrize("loop", LOOPS)
def test_each_loop_ends_and_a_resume_begins_the_count_again(loop):
    begin, go_wrong, tries, reason = LOOPS[loop]
    story = begin()
    assert tries_left(story, go_wrong) == tries
    assert (story.run.reason, story.run.calls) == (reason, [])
    assert tries_left(story.resume(last_answer="last" in loop or None), go_wrong) == tries


@pytest.mark.parametrize("loop", [name for name in LOOPS if LOOPS[name][0] is Story])
def test_progress_begins_the_count_again_and_a_crash_does_not(loop):
    _, go_wrong, tries, _ = LOOPS[loop]
    assert tries_left(go_wrong(Story()).step(), go_wrong) == tries
    assert tries_left(go_wrong(Story()).resume(), go_wrong) == tries - 1


def test_an_invalid_answer_goes_back_with_its_problems_and_the_schema():
    typed = SETUP.model_copy(update={"params": {"output_config": {"format": {"schema": {"title": "Zoë"}}}}})
    correction = WORDS.correction.format(problems="Bad", schema='{"title": "Zoë"}')
    assert Story(typed).reply("x", invalid="Bad").run.messages[1:] == [assistant(text("x")), user(correction)]


@pytest.mark.parametrize("invalid", [None, "Bad"])
def test_the_calls_of_a_last_answer_stay_out_of_the_history(invalid):
    story = owing_a_last_answer().reply(use("pay"), stop="end_turn", invalid=invalid)
    assert story.run.messages[-2:] == [user(WORDS.last_answer), user(WORDS.no_answer)]


def test_a_blank_last_answer_is_told_that_it_held_none():
    assert owing_a_last_answer().reply(" ").run.messages[-1] == user(WORDS.no_answer)


def test_a_turn_is_not_carried_on_while_tools_are_off():
    assert Story().step().plan_summary().reply("x", stop="pause_turn").stands == PROTOCOL
    assert owing_a_last_answer().reply("x", stop="pause_turn").stands == GOING


def test_an_answer_does_not_finish_a_run_that_has_a_note_to_read():
    story = Story().note().reply("x")
    assert story.stands == GOING
    assert story.deliver().run.messages[1:] == [assistant(text("x")), user("Note.")]


@pytest.mark.parametrize(
    ("came", "kept"),
    [
        ([THINKING, text(""), text("a"), text(" "), text("b"), THINKING], [THINKING, text("a"), text(" "), text("b")]),
        ([THINKING, text(" ")], []),
        ([use("pay", "a"), use("pay", "a")], [use("pay", "a"), use("pay", "a_1")]),
        ([use("pay", i) for i in ("a", "a_2", "a")], [use("pay", i) for i in ("a", "a_2", "a_2_2")]),
        (
            [THINKING, text("a"), {"type": "fallback"}, use("pay"), SERVER_CALL, {"type": "fallback"}, use("read")],
            [text("a"), {"type": "fallback"}, {"type": "fallback"}, use("read")],
        ),
    ],
)
def test_what_the_api_would_refuse_stays_out_of_the_history(came, kept):
    assert Story().reply(*came).run.messages[1:] == ([assistant(*kept)] if kept else [])


def test_a_turn_that_goes_on_does_not_end_in_a_space():
    assert Story().reply("a", "b ", " ", stop="pause_turn").run.messages[-1] == assistant(text("a"), text("b"))
    story = Story().reply("a", "b", "c", text("d ") | {"citations": []}, stop="pause_turn")
    assert story.run.messages[-1] == assistant(*map(text, "abc"), text("d") | {"citations": []})
    assert Story().reply(" ", stop="pause_turn").run.messages == [user("Go.")]


@pytest.mark.parametrize(
    ("story", "detail"),
    [
        (lambda: Story().reply("x", stop="max_tokens"), "cut at 16,000"),
        (lambda: Story().reply(stop="refusal"), WORDS.declined),
        (lambda: Story().reply(stop="refusal", message={"stop_details": {"explanation": "Unsafe"}}), "Unsafe"),
        (lambda: Story().reply(use("pay"), stop="odd"), "'odd' and held 1 tool calls"),
        (lambda: Story().step().plan_summary().reply("x", stop="odd"), "a summary was asked for"),
        (lambda: Story().reply(invalid="A").reply(invalid="B").reply(invalid="Third"), "Third"),
        (lambda: Story().fail(request_id="req_1"), "No (request id req_1)"),
        (lambda: Story().stop("requested", detail="Why"), "Why"),
        (lambda: Story().fork(), "it was forked"),
    ],
)
def test_a_run_says_why_it_stopped(story, detail):
    assert detail in story().run.detail


def test_a_failed_request_fails_the_run_only_at_its_last_try():
    story = Story().fail("passing", retry_in=0).fail("passing", retry_in=1)
    assert (story.stands, story.run.tries.api_errors) == (GOING, 2)
    assert story.fail("passing").stands == ("failed", "api-error")
    assert story.resume().run.tries.api_errors == 0
    assert story.fail("passing", retry_in=0).step().run.tries.api_errors == 0


@pytest.mark.parametrize(
    ("reason", "state"),
    [("requested", "paused"), ("crashed", "paused"), ("max-cost", "capped"), ("api-error", "failed")],
)
def test_a_resume_goes_on_where_the_run_stopped(reason, state):
    assert Story().stop(reason).stands == a_call("queued").stop(reason).stands == (state, reason)
    assert Story().stop(reason).resume().stands == GOING
    assert a_call("queued").stop(reason).resume().stands == ("dispatching-tools", None)
    assert a_call("queued").stop(reason).resume(last_answer=True).stands == GOING


@pytest.mark.parametrize(
    "ended", [lambda: Story().reply("x"), lambda: Story().reply(stop="refusal"), lambda: Story().stop("cancelled")]
)
def test_only_a_message_revives_a_run_that_is_over(ended):
    assert ended().resume().stands == ended().stands
    assert ended().resume(message="More.").stands == GOING
    assert ended().note().resume().stands == GOING
    assert ended().stop("cancelled").stands == ("failed", "cancelled")


def test_a_decision_does_not_set_a_paused_run_going():
    assert a_call("gated").stop("approval").call(ev.Denied).stands == ("paused", "approval")


def test_a_resting_run_takes_no_reply():
    with pytest.raises(IllegalTransition):
        Story().stop("requested").reply("x")


def test_a_copy_of_an_unfinished_run_waits_to_be_resumed():
    assert Story().fork().stands == ("paused", "requested")
    assert a_call("gated").stop("approval").load().stands == ("paused", "in-doubt")
    assert Story().reply("x").fork().stands == ("finished", None)


def test_a_last_answer_is_asked_for_once_and_is_owed_until_it_comes():
    story = owing_a_last_answer().fail().resume(last_answer=True)
    assert (story.run.purpose, story.run.inbox.queued) == ("last-answer", [])
    assert story.stop("requested").resume().run.purpose == "last-answer"
    assert story.reply("x").run.purpose == "turn"


def test_it_is_still_owed_only_if_the_model_has_not_read_the_request():
    story = Story().reply("x", stop="pause_turn").stop("max-steps").resume(last_answer=True).reply("y")
    assert (story.stands, story.run.purpose) == (GOING, "last-answer")
    assert owing_a_last_answer().note().reply("x").run.purpose == "turn"


def test_calling_off_a_last_answer_keeps_the_users_messages():
    story = Story().note().resume(last_answer=True).resume(last_answer=False).deliver()
    assert (story.run.purpose, story.run.messages[1:]) == ("turn", [user("Note.")])


def test_a_summary_replaces_the_older_turns_and_the_thinking_of_the_rest():
    story = Story().step().reply(THINKING, "Words", use("read")).start().end().plan_summary(3, clip=9)
    assert (story.run.window.summary_request, story.run.window.summary_clip) == (WORDS.summary_request, 9)
    result = story.run.messages[-1]
    opening = user([text("Go."), text(WORDS.summary.format(text="Summary")), text(WORDS.clipped.format(chars=9))])
    assert story.reply("Summary").run.messages == [opening, assistant(text("Words"), use("read")), result]
    assert (story.run.purpose, story.run.text, story.run.window.summary_clip) == ("turn", "Words", None)


def test_a_summary_quotes_the_users_messages_that_it_replaces():
    assert quoted(having_read("One", [{"type": "image"}], "Two")) == ["One", "Two"]
    assert quoted(Story().resume(last_answer=True).deliver()) == []
    assert len(having_read("One").plan_summary(1).reply("Summary").run.messages[0]["content"]) == 2


def test_long_messages_give_way_first_and_then_the_oldest():
    short, old, new, last = "s" * 1_000, "o" * 1_001, "n" * 17_699, "l" * 30_000
    assert quoted(having_read(short, old, new, last)) == [short, old, new, last]
    assert quoted(having_read(short, old, new + "n", last)) == [short, new + "n", last]
    assert quoted(having_read(short, old, last, "End")) == [short, "End"]
    assert quoted(having_read(old, old, "n" * 18_799, last)) == [old, "n" * 18_799, last]


def test_the_quotes_fit_the_window_with_the_shortest_first():
    assert quoted(having_read("l" * 200, "s" * 100, window=500)) == ["l" * 200, "s" * 100]
    assert quoted(having_read("l" * 200, "s" * 100, window=499)) == ["s" * 100]
