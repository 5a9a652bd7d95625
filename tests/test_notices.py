"""What the model is told of a run's phase, and that telling it only ever adds to the history."""

import json
import re
from itertools import pairwise

import pytest
from desk import REFUND, VERIFY, Desk, move
from helpers import assert_replays, missing
from test_recordings import FOLDER, RECORDINGS

from stateloop import InvalidInput, Limits, Phase, tool
from stateloop.engine.phases import TAKES_SYSTEM_MESSAGES
from stateloop.testing import api_error, call, reply, thinking

OPUS = "claude-opus-4-8"
TOO_LONG = api_error(400, "prompt is too long: 300000 tokens > 200000 maximum")
both_ways = pytest.mark.parametrize("model", ["claude-sonnet-5-6", OPUS])


@pytest.fixture
def desk():
    return Desk()


def seen(request):
    """The tools that the API shows the model."""
    names = {tool["name"] for tool in request["tools"] if not tool.get("defer_loading")}
    for message in request["messages"]:
        for block in message["content"] if message["role"] == "system" else ():
            if block["type"] != "text":
                (names.add if block["type"] == "tool_addition" else names.remove)(block["tool"]["name"])
    return names


def told(request):
    return re.findall(r"You are in the phase '(\w+)'", str(request["messages"]))


def requests_of(agent):
    return agent.config.model.requests


@both_ways
def test_a_move_changes_nothing_that_was_sent_before(desk, make, api, model):
    steps = [[thinking(), VERIFY], [thinking(), REFUND], "Done"]
    make(*steps, model=model, system="Help.", tools=[desk.lookup], phases=desk.phases()).run("Go")
    sent = [json.loads(raw) for raw in api.raw]
    for before, after in pairwise(sent):
        assert after | {"messages": after["messages"][: len(before["messages"])]} == before
    assert [tool["name"] for tool in sent[0]["tools"]] == ["lookup", "verify", "move_to", "refund"]
    assert [told(request)[-1] for request in sent] == ["identify", "resolve", "close"]
    assert ["Put it right." in str(request) for request in sent] == [False, True, True]
    assert {message["role"] == "system" for message in sent[-1]["messages"]} == {False, model == OPUS}
    assert {"tool-changes" in headers.get("anthropic-beta", "") for headers in api.headers} == {model == OPUS}
    if model == OPUS:
        assert list(map(seen, sent)) == [{"lookup", "verify", "move_to"}, {"lookup", "refund"}, {"lookup"}]


def test_system_messages_go_to_the_models_that_are_recorded_taking_them():
    if not RECORDINGS:
        missing(f"there are no recordings in {FOLDER}")
    exchanges = [each for recording in RECORDINGS.values() for each in recording["exchanges"]]
    taken = {each["request"]["model"] for each in exchanges if each["status"] == 200 and "tool_addition" in str(each)}
    models = {each["request"].get("model") or "" for each in exchanges}
    assert taken == set(filter(TAKES_SYSTEM_MESSAGES.fullmatch, models)) != set()


def test_a_tool_that_the_user_deferred_is_left_to_its_search(desk):
    phases = [Phase("a", exits=["b"]), Phase("b", tools=[tool(desk.refund, defer_loading=True)])]
    agent = desk.agent(move("b"), "Done", phases=phases, model=OPUS)
    agent.run("Go")
    assert seen(requests_of(agent)[-1]) == {"lookup"}


@both_ways
@pytest.mark.parametrize("failure", [api_error(401), reply(stop_reason="refusal")])
def test_a_message_can_follow_a_notice_that_got_no_reply(desk, model, failure):
    agent = desk.agent(VERIFY, failure, reply(), REFUND, "Done", model=model)
    run = agent.resume(agent.run("Go").id, message="Well?")
    assert (run.output, told(requests_of(agent)[-1])) == ("Done", ["identify", "resolve", "close"])
    assert_replays(agent, run.id)


@both_ways
def test_a_notice_waits_for_the_apis_own_tools(desk, model):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    agent = desk.agent([search, VERIFY], [found, VERIFY], REFUND, "Done", model=model)
    assert agent.run("Go").output == "Done"
    assert [told(request)[-1] for request in requests_of(agent)] == ["identify", "identify", "resolve", "close"]
    assert desk.effects == ["verify", "refund"]


@both_ways
@pytest.mark.parametrize("later", [0, 3])
def test_a_compaction_restates_the_phase(desk, model, later):
    agent = desk.agent(VERIFY, *[call("lookup")] * later, TOO_LONG, "Summary", REFUND, "Done", model=model)
    run = agent.run("Go")
    after = requests_of(agent)[-2]
    assert "Summary" in str(after["messages"][0])
    assert "Put it right." in str(after["messages"][-1])
    assert model != OPUS or seen(after) == {"lookup", "refund"}
    assert_replays(agent, run.id)


def test_the_apis_own_compaction_restates_it_too(desk):
    agent = desk.agent(VERIFY, [{"type": "compaction", "content": "So far"}, call("lookup")], REFUND, "Done")
    agent.run("Go")
    assert told(requests_of(agent)[2]) == ["identify", "resolve", "resolve"]


@both_ways
def test_a_notice_is_not_taken_for_a_shorter_message(desk, model):
    prompt = "word " * 5_000
    run = desk.agent(TOO_LONG, model=model).run(prompt)
    assert (run.reason, run.messages[0]["content"]) == ("context", prompt)


@pytest.mark.parametrize(
    "error",
    [
        "role 'system' is not supported on this model",
        'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter',
        "messages.1.role: Input should be 'user' or 'assistant'",
        "tool_addition/tool_removal is not supported on this model",
        "Unexpected value(s) `mid-conversation-tool-changes-2026-07-01` for the `anthropic-beta` header",
    ],
)
def test_an_endpoint_that_refuses_system_messages_gets_plain_text(desk, error):
    agent = desk.agent([thinking(), VERIFY], api_error(400, error), REFUND, "Done", model=OPUS)
    run = agent.run("Go")
    last = requests_of(agent)[-1]
    assert (run.output, told(last)) == ("Done", ["resolve", "close"])
    assert "'system'" not in str(last["messages"])
    assert "defer_loading" not in str(last)
    assert_replays(agent, run.id)


def test_a_phase_has_its_own_model_window_and_price(desk):
    agent = desk.agent(VERIFY, REFUND, "Done", model=OPUS, phases=desk.phases(model="claude-haiku-4-5"))
    run = agent.run("Go")
    assert [request["model"] for request in requests_of(agent)] == [OPUS, "claude-haiku-4-5", OPUS]
    assert [agent.runs.get(run.id, step=step).window.size for step in (0, 1, 2)] == [10**6, 200_000, 10**6]
    assert "defer_loading" not in str(requests_of(agent))
    with pytest.raises(InvalidInput, match="price of 'local'"):
        desk.agent(phases=desk.phases(model="local")).run("Go", limits=Limits(max_cost=1))


@pytest.mark.parametrize(("model", "dropped"), [("claude-sonnet-5-6", 0), (OPUS, 1)])
def test_adopting_new_instructions_tells_the_model(desk, model, dropped):
    desk.agent([thinking(), VERIFY], call("lookup"), model=model).run("Go", run_id="r", limits=Limits(max_steps=2))
    first, second, third = desk.phases()
    second = Phase("resolve", "Be generous.", tools=second.tools, exits=second.exits)
    today = desk.agent(REFUND, "Done", model=model, phases=[first, second, third])
    run = today.resume("r", adopt=True, limits=Limits(max_steps=9))
    assert "Be generous." in str(requests_of(today)[0]["messages"][-1])
    assert str(run.messages).count("'signature'") == 1 - dropped
