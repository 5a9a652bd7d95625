"""How calls are named: ids for people, and idempotency keys that outlast a doubt."""

from dataclasses import replace

import pytest
from stories import SETUP, Story, a_call, use

from stateloop.states import events as ev
from stateloop.states import rules
from stateloop.states.rulebook import RULEBOOK

FIRST_KEY = "nonce-1-0"


def unsettled(**arguments):
    """The model has been told that nobody knows the outcome of its call."""
    return Story().reply(use("pay", **arguments)).start().time_out().refuse()


def with_bounds(monkeypatch, **bounds):
    monkeypatch.setattr(rules, "RULEBOOK", replace(RULEBOOK, bounds=replace(RULEBOOK.bounds, **bounds)))


# Ids


@pytest.mark.parametrize(
    "decided",
    [
        lambda: a_call("gated").call(ev.Denied),
        lambda: a_call("in-doubt").refuse(),
        lambda: a_call("started").call(ev.Resolved, content="ok"),
        lambda: a_call("started").call(ev.RetryAllowed).start().end(),
        lambda: a_call("suspended").stop("cancelled").resume(message="Again.").deliver(),
    ],
)
def test_an_id_that_a_person_has_met_is_not_given_to_a_new_call(decided):
    story = decided().reply(use("read"), use("pay"))
    assert [call.id for call in story.run.calls] == ["read", "pay~2.1"]
    assert story.refuse().refuse(position=1).run.messages[-1]["content"][1]["tool_use_id"] == "pay"


def test_any_other_id_may_be_used_again():
    assert Story().step().reply(use("pay")).run.calls[0].id == "pay"


def test_once_too_many_ids_have_been_met_every_call_gets_a_new_one(monkeypatch):
    with_bounds(monkeypatch, shown_ids=1)
    story = a_call("gated").call(ev.Denied).reply(use("read")).gate()
    assert story.run.pending[0].id == "read~2.0"
    assert list(story.run.earlier.shown_ids) == ["pay"]


# Idempotency keys


def test_each_call_has_a_key_of_its_own():
    assert Story().step().reply(use("pay", "a"), use("pay", "b")).keys == ["nonce-2-0", "nonce-2-1"]


@pytest.mark.parametrize("same", [{"to": "A"}, {"to": "A", "amount": 1}, {"amount": 1.0, "to": "A"}])
def test_a_repeat_of_a_call_in_doubt_has_its_key_however_it_is_spelt(same):
    assert unsettled(to="A").reply(use("pay", **same)).keys == [FIRST_KEY]


@pytest.mark.parametrize("other", [use("pay", amount=1.5), use("pay", to="B"), use("read")])
def test_another_call_has_not(other):
    assert unsettled().reply(other).keys == ["nonce-2-0"]


def test_the_order_of_the_arguments_does_not_matter():
    assert unsettled(to="A", why="B").reply(use("pay", why="B", to="A")).keys == [FIRST_KEY]


def test_only_the_tools_own_defaults_count():
    tools = [*SETUP.tools, {"name": "bare"}, {"name": "free", "input_schema": {"properties": {"amount": True}}}]
    for name in ("bare", "free", "unknown"):
        story = Story(SETUP.model_copy(update={"tools": tools})).reply(use(name)).start().time_out().refuse()
        assert story.reply(use(name, "a", amount=1), use(name, "b")).keys == ["nonce-2-0", FIRST_KEY]


def test_a_key_is_lent_to_one_call_of_a_reply():
    assert unsettled().reply(use("pay", "a"), use("pay", "b")).keys == [FIRST_KEY, "nonce-2-1"]


def test_a_key_is_kept_until_a_repeat_succeeds():
    assert unsettled().step(error="No").reply(use("pay")).keys == [FIRST_KEY]
    assert unsettled().step("read").reply(use("pay")).keys == [FIRST_KEY]
    assert unsettled().step().reply(use("pay")).keys == ["nonce-3-0"]


def test_or_until_a_person_gives_the_outcome():
    story = unsettled().reply(use("pay")).start().time_out().call(ev.Resolved, content="No", is_error=True)
    assert story.reply(use("pay")).keys == ["nonce-3-0"]


def test_a_plain_failure_lends_no_key():
    assert Story().step(error="No").reply(use("pay")).keys == ["nonce-2-0"]
    story = a_call("in-doubt").call(ev.EndedLate, attempt=1, content="No", is_error=True)
    assert story.reply(use("pay")).keys == ["nonce-2-0"]


def test_nor_does_one_that_comes_late_but_before_the_retry():
    story = a_call("in-doubt").call(ev.RetryAllowed).call(ev.EndedLate, attempt=1, content="No", is_error=True)
    assert story.reply(use("pay")).keys == ["nonce-2-0"]


def test_that_a_retry_failed_says_nothing_of_the_try_before():
    story = a_call("in-doubt").call(ev.RetryAllowed).start()
    assert story.end("No", is_error=True).reply(use("pay")).keys == [FIRST_KEY]
    story = a_call("in-doubt").call(ev.RetryAllowed).start().time_out()
    assert story.call(ev.EndedLate, attempt=2, content="No", is_error=True).reply(use("pay")).keys == [FIRST_KEY]


def test_a_cancel_keeps_the_keys_of_the_calls_that_may_have_run():
    calls = [use("pay"), use("read"), use("helper")]
    story = Story().reply(*calls).start(0).start(1).stop("cancelled").resume(message="Again.").deliver()
    assert story.reply(*calls).keys == [FIRST_KEY, "nonce-1-1", "nonce-2-2"]


@pytest.mark.parametrize("arguments", [{}, {"to": "Zoë"}])
def test_the_model_may_repeat_its_own_arguments_or_the_edited_ones(arguments):
    assert a_call("gated").approve(input={"to": "Zoë"}).start().time_out().refuse().reply(
        use("pay", **arguments)
    ).keys == [FIRST_KEY]


def test_the_oldest_keys_give_way(monkeypatch):
    with_bounds(monkeypatch, unsettled_keys=2)
    story = Story()
    for name in "ABC":
        story.reply(use("pay", to=name)).start().time_out().refuse()
    assert story.reply(*[use("pay", name, to=name) for name in "ABC"]).keys == ["nonce-4-0", "nonce-2-0", "nonce-3-0"]


def test_a_settled_key_takes_no_room(monkeypatch):
    with_bounds(monkeypatch, unsettled_keys=1)
    story = unsettled().delegate().end(key_changes={"settled by the sub-agent": None})
    assert story.reply(use("pay")).keys == [FIRST_KEY]
    assert story.start().end().run.earlier.unsettled_keys == {}


def test_keys_pass_between_a_run_and_its_sub_agents():
    left = unsettled().run.earlier.unsettled_keys
    lent = dict.fromkeys(left, "lent")
    assert Story(started={"unsettled_keys": lent}).reply(use("pay")).keys == ["lent"]
    assert Story().delegate().end(key_changes=lent).reply(use("pay")).keys == ["lent"]
    assert Story().resume(unsettled_keys=lent).reply(use("pay")).keys == ["lent"]
    assert unsettled().delegate().end(key_changes=dict.fromkeys(left)).reply(use("pay")).keys == ["nonce-3-0"]


def test_a_sub_agent_that_was_given_up_is_remembered_until_its_keys_are_taken_over():
    story = Story().reply(use("helper"), use("pay")).start(child="child").stop("cancelled")
    assert story.resume().run.earlier.abandoned_children == ["child"]
    assert story.resume(unsettled_keys={}).run.earlier.abandoned_children == []
