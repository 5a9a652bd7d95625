import typing

import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from helpers import assert_replays, contents, python

from stateloop import IllegalTransition, Limits, Run, RunNotFinished, Runs, State
from stateloop.states import events, rules, table
from stateloop.states.rulebook import RULEBOOK
from stateloop.testing import call, reply, thinking

SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
SERVER_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@pytest.fixture
def write_file():
    def write_file(path: str, body: str = "") -> str:
        write_file.calls.append(path)
        return "written"

    write_file.calls = []
    return write_file


def test_the_table_knows_every_stop_reason_that_the_sdk_does():
    assert {*typing.get_args(StopReason), *typing.get_args(BetaStopReason)} == RULEBOOK.stop_reasons


def test_there_are_no_automatic_transitions():
    assert set(table.RUN_TABLE.machine.events) == {trigger for row in table.RUN_TABLE.rows for trigger in row.triggers}


@pytest.mark.parametrize(("state", "trigger"), [("finished", "tool_use"), ("paused", "cap"), ("capped", "to_finished")])
def test_an_illegal_trigger_raises(state, trigger):
    with pytest.raises(IllegalTransition, match=f"'{trigger}' cannot happen in the state '{state}'"):
        table.RUN_TABLE.choose(State(state), trigger)


def test_the_fold_refuses_what_the_table_does(make):
    agent = make("done")
    run = agent.run("hi")
    with pytest.raises(IllegalTransition):
        rules.enact(run, events.Replied(message=reply("again"), seconds=0))


def test_states_imports_nothing_that_does_input_or_output():
    code = "import sys, stateloop.states.rules; print([m for m in sys.modules if m.startswith(%r)])"
    assert python("-c", code % (("anthropic", "sqlite3", "stateloop.engine", "stateloop.tools"),)).stdout == "[]\n"


@pytest.mark.parametrize(
    ("stop_reason", "has_call", "state", "reason"),
    [
        ("end_turn", False, "finished", None),
        ("stop_sequence", False, "finished", None),
        ("max_tokens", True, "capped", "max-tokens"),
        ("model_context_window_exceeded", True, "capped", "context"),
        ("refusal", True, "failed", "refusal"),
        ("server_timeout", True, "failed", "protocol"),
        ("something_new", True, "failed", "protocol"),
        ("cancel", True, "failed", "protocol"),
        (None, True, "failed", "protocol"),
        ("tool_use", False, "failed", "protocol"),
        ("stop_sequence", True, "failed", "protocol"),
        ("pause_turn", True, "failed", "protocol"),
    ],
)
def test_no_call_runs_from_a_reply_that_may_not_be_whole(make, write_file, stop_reason, has_call, state, reason):
    blocks = ["Partial", *[call("write_file", path="a")] * has_call]
    agent = make(reply(*blocks, stop_reason=stop_reason), tools=[write_file])
    run = agent.run("go")
    assert (run.state, run.reason, run.text, write_file.calls) == (state, reason, "Partial", [])
    assert len(run.messages) == (2 if state == "finished" else 1)
    if reason == "protocol":
        assert repr(stop_reason) in run.detail
    if state != "finished":
        with pytest.raises(RunNotFinished, match=reason):
            run.output  # noqa: B018
    assert_replays(agent, run.id)


def test_a_cut_reply_is_asked_for_again_only_with_more_room(make, api):
    agent = make(reply(thinking(), "Half an ans", stop_reason="max_tokens"), "A whole answer")
    run = agent.run("go")
    assert agent.resume(run.id) == run
    assert agent.resume(run.id, limits=Limits(max_tokens=64_000)).output == "A whole answer"
    first, second = api.requests
    assert (second["messages"], second["max_tokens"], second["stream"]) == (first["messages"], 64_000, True)


def test_a_paused_turn_goes_back_with_no_user_message_and_counts_as_a_step(make, api):
    paused = reply("Searching. ", SERVER_CALL, stop_reason="pause_turn")
    agent = make(paused, reply(SERVER_RESULT, "More. ", stop_reason="pause_turn"), "Found", limits=Limits(max_steps=2))
    run = agent.run("go")
    assert (run.reason, run.steps) == ("max-steps", 2)
    assert agent.resume(run.id, limits=Limits(max_steps=3)).output == "Found"
    assert [message["role"] for message in api.requests[2]["messages"]] == ["user", "assistant", "assistant"]
    assert api.requests[1]["messages"][1]["content"] == paused["content"]


def test_a_note_waits_for_an_open_server_call(make, api, write_file):
    def note_then_call(request):
        agent.runs.send("r", "Also this")
        return [SERVER_CALL, call("write_file", path="a")]

    agent = make(note_then_call, [SERVER_RESULT, "First"], "Second", tools=[write_file])
    assert agent.run("go", run_id="r").output == "Second"
    assert ["Also this" in str(request) for request in api.requests] == [False, False, True]


def test_a_schema_failure_is_asked_again_twice(make, api):
    broken = reply("{", stop_reason="schema_enforcement_failed")
    assert make(broken, broken, "ok").run("go").output == "ok"
    run = make(broken, broken, broken).run("go")
    assert (run.state, run.reason, len(run.messages)) == ("failed", "invalid-output", 1)


def test_a_refusal_keeps_its_details_and_is_not_asked_again(make, api):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not that"}
    agent = make(reply(stop_reason="refusal", stop_details=details), "Gladly")
    run = agent.run("go", run_id="r")
    assert (run.stop_details, run.detail) == (details, "Not that")
    assert agent.resume("r") == agent.run("go", run_id="r") == run
    assert agent.resume("r", message="Something else").output == "Gladly"


@pytest.mark.parametrize("content", [[], [""], [" \n"], [thinking("only")]])
def test_an_empty_answer_finishes_and_stays_out_of_later_requests(make, api, content):
    agent = make(reply(*content), "Second")
    run = agent.run("go")
    assert (run.state, len(run.messages)) == ("finished", 1)
    assert agent.resume(run.id, message="Well?").output == "Second"


def test_what_precedes_a_fallback_is_not_run(make, write_file):
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    blocks = [
        thinking(),
        "Hm",
        call("write_file", path="first"),
        SERVER_CALL,
        fallback,
        call("write_file", path="second"),
    ]
    run = make(blocks, "Done", tools=[write_file]).run("go")
    assert (write_file.calls, contents(run)) == (["second"], ["written"])
    assert [block["type"] for block in run.messages[1]["content"]] == ["text", "fallback", "tool_use"]


def test_a_run_survives_json(make, write_file):
    run = make(call("write_file", path="a"), "Done", tools=[write_file]).run("go")
    assert Run.model_validate_json(run.model_dump_json()) == run


@pytest.mark.parametrize("ending", ["cancelled", "refusal"])
def test_a_message_after_an_abandoned_server_turn_comes_before_anything_else(make, api, ending):
    paused = reply(thinking(), "Searching", SERVER_CALL, stop_reason="pause_turn")
    if ending == "cancelled":
        agent = make(lambda request: Runs().cancel("r") and paused, "Stopped")
    else:
        agent = make(paused, reply(stop_reason="refusal"), "Stopped")
    assert agent.run("go", run_id="r").reason == ending
    assert agent.resume("r", message="Do not").output == "Stopped"
    assert api.requests[-1]["messages"][-1] == {"role": "user", "content": "Do not"}
    assert_replays(agent, "r")


def test_an_old_cut_does_not_cap_a_run_that_has_moved_on(make, write_file):
    agent = make(reply("Hal", stop_reason="max_tokens"), call("write_file", path="a"), "Done", tools=[write_file])
    agent.run("go", run_id="r")
    agent.resume("r", limits=Limits(max_tokens=20_000, max_steps=2))
    assert agent.run("go", run_id="r").output == "Done"
