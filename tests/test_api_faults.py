import json

import anthropic
import pytest
from fake_api import Raw, events_of, sse
from helpers import assert_replays, contents

from stateloop import Agent, AgentMismatch, Discard, Limits, Run, TextDelta, ToolMismatch, tool
from stateloop.engine.model.errors import classify
from stateloop.testing import api_error, call, reply, thinking
from stateloop.tools import calculator

HALF = list(events_of(reply("Half a", call("calculator", expression="1 + 1") | {"id": "a"}, usage={})))[:-4]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
KINDS = [anthropic.Anthropic, anthropic.AsyncAnthropic]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "fault",
    [
        api_error(429), api_error(500), api_error(529), api_error(408), Raw("<html>Bad gateway</html>", 502),
        Raw("<html>Sign in</html>", content_type="text/html"), Raw('{"content": ['), Raw("{}"), Raw("[]"), Raw(""),
        Raw(json.dumps(OVERLOADED)), Raw("{", drop=True),
    ],
)  # fmt: skip
def test_a_passing_fault_is_retried(make, api, kind, fault):
    agent = make(fault, "ok", client=api.client(kind))
    run = agent.run("go")
    assert (run.output, run.steps, api.raw[0]) == ("ok", 1, api.raw[1])
    assert_replays(agent, run.id)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", [sse([*HALF, OVERLOADED]), sse(HALF), sse(HALF, drop=True)])
def test_a_broken_stream_is_discarded_and_retried(make, api, kind, fault):
    *updates, run = make(fault, "Whole", client=api.client(kind), tools=[calculator]).stream("go")
    seen = [update.text if isinstance(update, TextDelta) else type(update) for update in updates[:3]]
    assert (seen, run.output, contents(run)) == (["Half a", Discard, "Whole"], "Whole", [])


@pytest.mark.parametrize(
    "fault",
    [
        api_error(400), api_error(401), api_error(403), api_error(404),
        api_error(429, code="enforced_spend_limit_reached"),
        Raw("{}", 500, headers={"x-should-retry": "false"}),
        sse([{"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}]),
    ],
)  # fmt: skip
def test_a_lasting_fault_is_not_retried(make, api, fault):
    run = list(make(fault, "unused").stream("go"))[-1]
    assert (run.state, run.reason, len(api.raw)) == ("failed", "api-error", 1)


def test_past_the_bound_the_run_fails_with_its_cause_and_resumes(make, api):
    agent = make(*[api_error(529, "Overloaded")] * 7, "ok")
    run = agent.run("go")
    assert (run.reason, len(api.raw)) == ("api-error", 6)
    assert run.detail == "the API answered 529 overloaded_error: Overloaded (request id req_fake)"
    assert agent.resume(run.id).output == "ok"


def test_an_unreachable_endpoint_is_named():
    run = Agent().run("go")
    assert (run.reason, run.detail.startswith("no answer from 127.0.0.1")) == ("api-error", True)


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"retry-after": "4"}, 4, 5),
        ({"retry-after": "4", "retry-after-ms": "200"}, 0.2, 0.25),
        ({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, 60, 60),
        ({"retry-after": "inf"}, 60, 60),
        ({"retry-after": "nan"}, 0, 0.01),
        ({"retry-after": "-1"}, 0, 0.01),
    ],
)
def test_retry_after_is_honoured_up_to_a_cap_with_jitter(headers, least, most):
    waits = {classify(429, {}, headers).retry_in(0) for _ in range(20)}
    assert least <= min(waits) <= max(waits) <= most
    assert len(waits) > 1 or most in (60, 0.01)


def test_an_expired_container_is_dropped(make, api):
    sandbox = {"type": "code_execution_20260120", "name": "code_execution"}
    running = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    api.script(reply(running, stop_reason="pause_turn", container={"id": "box"}), api_error(404), "ok")
    make(tools=[sandbox]).run("go", run_id="r", limits=Limits(max_steps=1))
    agent = make(tools=[sandbox])
    assert agent.resume("r", limits=Limits(max_steps=5)).output == "ok"
    assert [request.get("container") for request in api.requests] == [None, "box", None]
    assert_replays(agent, "r")


# Deploys


def refund(order: int):
    return "old"


@pytest.fixture
def approved(make):
    blocks = [thinking(), {"type": "redacted_thinking", "data": "x"}, {"type": "novel", "z": 1, "a": 2}]
    agent = make(
        [*blocks, call("refund", order=7)], "ok", tools=[tool(refund, approval=True)], system="Monday", name="a"
    )
    return agent.runs.approve("r", agent.run("go", run_id="r").pending[0].id)


def test_a_run_resumes_on_its_saved_setup_with_todays_code(make, api, approved):
    edited = tool(lambda order: "new", name="refund", approval=True)
    run = make(model="claude-opus-5-6", tools=[calculator, edited], system="Tuesday", name="a").resume("r")
    before, after = api.requests
    assert (run.output, contents(run)) == ("ok", ["new"])
    assert before | {"messages": None} == after | {"messages": None}
    assert b'{"type":"novel","z":1,"a":2}' in api.raw[1]
    assert after["messages"][1] == approved.messages[1]


@pytest.mark.parametrize("tools", [[], [tool(lambda number: "other", name="refund")]])
def test_a_call_whose_tool_has_gone_or_changed_is_a_recoverable_error(make, approved, tools):
    agent = make(tools=tools, name="a")
    with pytest.raises(ToolMismatch, match="open call to refund"):
        agent.resume("r")
    assert agent.runs.get("r") == approved
    run = agent.resume("r", adopt=True)
    assert (run.output, "refund" in contents(run)[0]) == ("ok", True)
    assert_replays(agent, "r")


def test_adopting_is_recorded_and_drops_the_thinking_that_it_unbinds(make, api, approved):
    agent = make(tools=[refund], system="Tuesday", name="a")
    run = agent.resume("r", adopt=True)
    assert api.requests[1]["system"] == "Tuesday"
    assert [block["type"] for block in run.messages[1]["content"]] == ["novel", "tool_use"]
    assert [event.dropped_thinking for event in agent.runs.events("r") if event.type == "adopted"] == [2]
    assert isinstance(assert_replays(agent, "r"), Run)


def test_another_agent_cannot_resume_it(make, approved):
    with pytest.raises(AgentMismatch, match="named 'a'"):
        make(tools=[refund], name="b").resume("r", adopt=True)
