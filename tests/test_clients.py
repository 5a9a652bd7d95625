"""Every Claude client, through its real class on a mock transport."""

import asyncio
import base64
import json
import struct
import sys
import zlib

import anthropic
import httpx2
import pytest
from fake_api import events_of, sse
from helpers import assert_replays, by_turn, contents

from stateloop import Agent, Limits
from stateloop.testing import call, check_request, crash_at_every_step, thinking
from stateloop.testing.scripted import play
from stateloop.tools import calculator

SCRIPT = by_turn([thinking(), call("calculator", expression="6 * 7")], "42")
SETTINGS = {
    "Anthropic": {"api_key": "dummy"},
    "AnthropicBedrock": {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"},
    "AnthropicBedrockMantle": {"api_key": "dummy", "aws_region": "us-east-1"},
    "AnthropicVertex": {"access_token": "dummy", "project_id": "p", "region": "us-east5"},
    "AnthropicFoundry": {"api_key": "dummy"},
}


def aws_frame(event):
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(bytes([len(k)]) + k + b"\x07" + struct.pack(">H", len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def client_of(name, is_async, seen, **options):
    def answer(request):
        seen.append(request)
        body = {"model": "claude-sonnet-5-6"} | json.loads(request.content)
        assert name != "AnthropicBedrock" or "cache_control" not in body
        for block in body["messages"][-1]["content"]:
            if isinstance(block, dict):
                block.pop("cache_control", None)  # The API leaves marks out of thinking's signature.
        check_request(body)
        message = play(SCRIPT, body, 100)
        if request.url.path.endswith("with-response-stream"):
            return httpx2.Response(200, content=b"".join(map(aws_frame, events_of(message))))
        if body.get("stream"):
            return httpx2.Response(
                200, text=sse(events_of(message)).body, headers={"content-type": "text/event-stream"}
            )
        return httpx2.Response(200, json=message)

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(answer))
    kind = getattr(anthropic, "Async" * is_async + name)
    return kind(**SETTINGS[name], base_url="http://127.0.0.1:9", http_client=http, **options)


@pytest.mark.parametrize("max_tokens", [16_000, 100_000])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.slow
def test_each_client_works_with_default_settings(name, is_async, max_tokens):
    seen = []
    agent = Agent(
        tools=[calculator],
        client=client_of(name, is_async, seen),
        limits=Limits(max_tokens=max_tokens),
        params={"betas": ["b-1"]},
    )
    run = agent.run("go")
    assert (run.state, run.detail, contents(run)) == ("finished", None, ["42"])
    assert all(b'"cache_control"' in request.content for request in seen)
    assert "b-1" in f"{seen[0].headers.get('anthropic-beta')}{seen[0].content}"
    assert_replays(agent, run.id)
    assert {run.output for run in crash_at_every_step(agent, "go")} == {"42"}


@pytest.mark.parametrize("streamed", [False, True])
def test_middleware_sees_and_edits_the_body(streamed):
    def tag(request, call_next):
        return call_next(
            request.copy(body=request.json | {"metadata": {"user_id": str(len(request.json["messages"]))}})
        )

    seen = []
    agent = Agent(tools=[calculator], client=client_of("Anthropic", False, seen, middleware=[tag]))
    run = list(agent.stream("go"))[-1] if streamed else agent.run("go")
    assert (run.detail, [json.loads(request.content)["metadata"]["user_id"] for request in seen]) == (None, ["1", "3"])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_secret_in_a_custom_header_is_masked(name, is_async):
    def quote_the_token(request):
        return httpx2.Response(403, json={"error": {"message": f"{request.headers['x-gateway-token']} is unknown"}})

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(quote_the_token))
    client = client_of(name, is_async, [], default_headers={"X-Gateway-Token": "open-sesame"})
    agent = Agent(client=client.with_options(http_client=http))
    run = agent.run("The password is open-sesame.")
    assert "[redacted] is unknown" in run.detail
    assert b"open-sesame" not in b"".join(agent.runs.export_lines(run.id))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_no_private_attribute_of_a_client_is_read(api, kind, streamed):
    private = []

    class Watched(kind):
        def __getattribute__(self, name):
            reader = sys._getframe(1).f_globals["__name__"]
            if reader.startswith("stateloop") and name.startswith("_") and not name.endswith("__"):
                private.append(name)
            return super().__getattribute__(name)

    api.always(SCRIPT)
    agent = Agent(tools=[calculator], client=api.client(Watched))
    run = list(agent.stream("go"))[-1] if streamed else agent.run("go")
    assert (run.output, private) == ("42", [])


def test_an_aiohttp_client_serves_one_event_loop_after_another(api):
    api.always(lambda request: "ok")
    agent = Agent(client=api.client(anthropic.AsyncAnthropic, http_client=anthropic.DefaultAioHttpClient()))
    runs = [asyncio.run(agent.arun("go")), asyncio.run(agent.arun("go")), agent.run("go")]
    assert [run.text or run.detail for run in runs] == ["ok"] * 3
