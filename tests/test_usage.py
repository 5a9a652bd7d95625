"""What counts against a budget, and what fills the window."""

import pytest
from stories import SERVER_RESULT, Story, text

from stateloop.states.history import flattened
from stateloop.states.usage import billed_parts, declined_parts, is_summed

SERVED = {"type": "fallback_message", "model": "second", "input_tokens": 7}


def attempt(model="first", output=0, kind="message"):
    return {"type": kind, "model": model, "input_tokens": 1, "output_tokens": output}


def switch(category):
    return {"type": "fallback", "from": {"model": "first"}, "trigger": {"category": category}}


def reply(parts, *content):
    return {"content": list(content), "usage": {"iterations": parts}}


def test_the_apis_own_compaction_and_advice_are_billed_but_are_not_context():
    parts = [
        attempt(),
        attempt(),
        SERVED,
        attempt(output=9, kind="compaction"),
        attempt(output=99, kind="advisor_message"),
    ]
    run = Story().reply("x", usage={"input_tokens": 3, "iterations": parts}).run
    assert (run.usage.total_tokens, run.window.measured_tokens) == (113, 7)


def test_an_attempt_that_gave_output_before_a_fallback_is_billed():
    others = [attempt("silent"), attempt("second", 5), attempt("first", 5, "compaction"), SERVED]
    assert declined_parts(reply([attempt(output=5), *others], text("x"), {"type": "fallback"})) == [attempt(output=5)]


@pytest.mark.parametrize("category", ["bio", "frontier_llm", "reasoning_extraction", "cyber"])
def test_one_that_gave_none_is_billed_only_in_some_categories(category):
    assert declined_parts(reply([attempt(), SERVED], switch(category))) == ([] if category == "cyber" else [attempt()])


def test_without_a_fallback_no_attempt_is_billed_apart():
    assert declined_parts(reply([attempt(output=5), attempt("other", 5)])) == []
    assert declined_parts({"content": []}) == []


def test_the_usage_around_the_apis_own_tools_is_a_sum_unless_it_lists_its_parts():
    assert is_summed({"content": [SERVER_RESULT, text("x")]})
    assert not is_summed(reply([attempt()], SERVER_RESULT))
    assert not is_summed({"content": [text("x")]})


def test_a_reply_with_no_usage_is_billed_for_nothing():
    assert billed_parts({"usage": None}) == [{}]


def test_the_blocks_inside_results_fill_the_window_too():
    results = [{"type": "tool_result", "content": content} for content in ([{"type": "image"}], "Plain")]
    assert flattened([*results, text("x")]) == [{"type": "image"}, text("x")]
