"""Real API traffic, served over loopback HTTP to the real SDK."""

import json
import os
from pathlib import Path

import anthropic
import pytest
from fake_api import Raw
from helpers import missing

from stateloop import Agent, Limits, Runs, Tool
from stateloop.states.events import Replied
from stateloop.testing import check_request
from stateloop.tools.definition import ErrorResult

FOLDER = os.environ.get("STATELOOP_RECORDINGS")
FILES = sorted(Path(FOLDER).resolve().glob("all/*.json")) if FOLDER else []
RECORDINGS = {file.stem: json.loads(file.read_text(encoding="utf-8")) for file in FILES}
LOOPS = [
    name
    for name, recording in RECORDINGS.items()
    if "loop" in recording["tags"] and not {"loop-params-change", "loop-seeded"} & set(recording["tags"])
]
STATES = {
    "end_turn": ("finished", None),
    "stop_sequence": ("finished", None),
    "tool_use": ("capped", "max-steps"),
    "pause_turn": ("capped", "max-steps"),
    "max_tokens": ("capped", "max-tokens"),
    "refusal": ("failed", "refusal"),
}


def served(exchange):
    if exchange["sse"]:
        return Raw(exchange["sse"], content_type="text/event-stream")
    return Raw(json.dumps(exchange["response"]), exchange["status"])


def expected(api, exchange):
    """The reply as recorded, or as the SDK's own accumulator reads a recorded stream."""
    if not exchange["sse"]:
        return exchange["response"]
    api.script(served(exchange))
    with api.client().beta.messages.stream(model="m", max_tokens=1, messages=[{"role": "user", "content": "x"}]) as s:
        return s.get_final_message().to_dict(mode="json", warnings=False)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def drive(agent, prompt, streamed):
    return list(agent.stream(prompt))[-1] if streamed else agent.run(prompt)


def test_the_recordings_are_all_there():
    if not FOLDER:
        missing("set STATELOOP_RECORDINGS to the folder of recorded API traffic")
    assert (len(RECORDINGS), len(LOOPS)) == (224, 111)


@pytest.mark.parametrize("name", LOOPS)
def test_a_recorded_loop_finishes_exports_loads_and_replays(api, name):
    exchanges = RECORDINGS[name]["exchanges"]
    first = exchanges[0]["request"]
    replies = [expected(api, exchange) for exchange in exchanges]
    recorded = {
        block["tool_use_id"]: block
        for exchange in exchanges[1:]
        for block in exchange["request"]["messages"][-1]["content"]
    }

    def answer(ctx: "ToolContext", **arguments):  # noqa: F821
        block = recorded[ctx.call_id]
        if block.get("is_error"):
            raise ErrorResult(block["content"])
        return block.get("content")

    tools = [item if item.get("type", "").startswith("tool_search") else Tool(item, answer) for item in first["tools"]]
    own = ("model", "messages", "max_tokens", "tools", "system", "stream")
    agent = Agent(
        first["model"],
        tools=tools,
        system=first.get("system"),
        params={key: value for key, value in first.items() if key not in own},
        client=api.client(),
    )
    api.raw.clear()
    api.script(*map(served, exchanges))
    run = drive(agent, first["messages"][0]["content"], bool(exchanges[0]["sse"]))

    assert (run.state, run.steps) == ("finished", len(exchanges))
    echoed = [message["content"] for message in api.requests[-1]["messages"] if message["role"] == "assistant"]
    if exchanges[0]["sse"]:
        assert without_nulls(echoed) == without_nulls([reply["content"] for reply in replies[:-1]])
    else:
        assert json.dumps(echoed) == json.dumps([reply["content"] for reply in replies[:-1]])
    assert [(call.ran, call.is_error) for call in agent.runs.trace(run.id).calls] == [
        (True, bool(block.get("is_error"))) for block in recorded.values()
    ]
    assert "left out" not in json.dumps(run.messages)

    agent.runs.export(run.id, "run.jsonl")
    other = agent.using(store=":memory:")
    loaded = other.runs.load("run.jsonl")
    assert loaded.messages == run.messages
    assert agent.replay("run.jsonl") == run
    assert other.replay(loaded) == loaded


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.slow
def test_every_recorded_reply_and_error_leads_to_the_right_state(api, name):
    agent = Agent(client=api.client(anthropic.AsyncAnthropic), limits=Limits(max_steps=1), store=":memory:")
    for exchange in RECORDINGS[name]["exchanges"]:
        broken = exchange["status"] != 200 or "event: error" in (exchange["sse"] or "")
        reply = None if broken else expected(api, exchange)
        api.raw.clear()
        api.always(lambda request, exchange=exchange: served(exchange))
        run = drive(agent, "go", bool(exchange["sse"]))
        if broken:
            too_long = "prompt is too long" in str(exchange["response"])
            assert (run.state, run.reason) == (("capped", "context") if too_long else ("failed", "api-error"))
            assert len(api.raw) == (6 if exchange["status"] in (200, 429, 529) else 1)
            continue
        assert (run.state, run.reason) == STATES[reply["stop_reason"]]
        (saved,) = [event.message for event in Runs(agent.runs.store).events(run.id) if isinstance(event, Replied)]
        assert without_nulls(saved) == without_nulls(reply)
        # Whatever it was, the conversation can go on from it.
        api.script("ok", "ok")
        if reply["stop_reason"] != "pause_turn" and "programmatic-call" not in RECORDINGS[name]["tags"]:
            assert agent.resume(run.id, message="And then?", limits=Limits(max_steps=2)).output == "ok"


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_fake_apis_rules_agree_with_the_real_one(name):
    for exchange in RECORDINGS[name]["exchanges"]:
        request, said = exchange["request"], str(exchange["response"])
        if any(rule in said for rule in ("non-empty content", "unexpected `tool_use_id`", "message prefill")):
            with pytest.raises(ValueError, match=r"non-empty|tool_result|prefill"):
                check_request(request)
        elif exchange["status"] == 200 and request["messages"][-1]["role"] != "assistant":  # Older models took prefill.
            check_request(request)
