"""The default client gives each request a pool of its own, and must still behave as the SDK's one pool does."""

import asyncio
import threading
import time

import anthropic
import httpx2
import pytest
from fake_api import KEY

from stateloop import Agent, Limits
from stateloop.engine.model import lending, sdk
from stateloop.testing import reply


@pytest.fixture(autouse=True)
def new_default_client():
    sdk._default_model.cache_clear()
    yield
    sdk._default_model.cache_clear()


def serve(api, wait=lambda: None):
    """Returns the set of connections that get used. The server has a thread for each, which ends when it is closed."""
    connections = set()

    def answer(request):
        connections.add(threading.current_thread())
        wait()
        return "ok"

    api.always(answer)
    return connections


def run_at_once(count):
    async def main():
        return await asyncio.gather(*[agent.arun("go") for _ in range(count)])

    agent = Agent()
    assert [run.output for run in asyncio.run(main())] == ["ok"] * count


def assert_still_open(connections, count):
    deadline = time.monotonic() + 10
    while sum(thread.is_alive() for thread in connections) != count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_requests_in_turn_share_a_connection(api):
    connections = serve(api)
    assert [Agent().run("go").output for _ in range(3)] == ["ok"] * 3
    assert len(connections) == 1


def test_spare_connections_are_closed(api, monkeypatch):
    monkeypatch.setattr(lending, "MAX_IDLE", 3)
    monkeypatch.setattr(lending, "IDLE_SECONDS", 600)
    connections = serve(api, threading.Barrier(8, timeout=30).wait)
    run_at_once(8)
    assert len(connections) == 8
    assert_still_open(connections, 3)

    monkeypatch.setattr(lending, "IDLE_SECONDS", 0)
    api.script("ok")
    run_at_once(1)
    assert_still_open(connections, 1)


def test_connections_are_limited(api, monkeypatch):
    monkeypatch.setattr(lending, "MAX_CONNECTIONS", 2)
    connections = serve(api, threading.Barrier(2, timeout=30).wait)
    run_at_once(8)
    assert len(connections) == 2


def test_a_request_dropped_while_it_waits_is_never_sent(api, monkeypatch):
    monkeypatch.setattr(lending, "MAX_CONNECTIONS", 1)
    arrived = threading.Event()
    may_answer = threading.Event()
    serve(api, lambda: arrived.set() or may_answer.wait(30))
    agent = Agent()
    first = threading.Thread(target=agent.run, args=("first",))
    first.start()
    assert arrived.wait(30)
    assert agent.run("dropped", limits=Limits(max_seconds=0.5)).reason == "max-seconds"
    may_answer.set()
    first.join()
    agent.run("last")
    assert [request["messages"][0]["content"] for request in api.requests] == ["first", "last"]


def test_the_environments_proxy_is_used(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("http_proxy", api.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    serve(api, threading.Barrier(2, timeout=30).wait)
    run_at_once(2)
    assert [headers["host"] for headers in api.headers] == ["127.0.0.1:9"] * 2


def test_a_patched_transport_or_client_is_used(monkeypatch):
    def answer(request):
        return httpx2.Response(200, json=reply("ok"))

    monkeypatch.setattr(lending, "MAX_IDLE", 0)
    with monkeypatch.context() as patch:
        patch.setattr(httpx2.HTTPTransport, "handle_request", staticmethod(answer))
        run_at_once(2)

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = anthropic.Anthropic(api_key=KEY, base_url="http://127.0.0.1:9", http_client=http)
    monkeypatch.setattr(anthropic, "Anthropic", lambda: client)
    sdk._default_model.cache_clear()
    run_at_once(2)
    assert not http.is_closed
