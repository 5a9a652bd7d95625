"""The example chat under real uvicorn, killed in the middle of everything that it does."""

import json
import os
import socket
from contextlib import suppress

import httpx
import pytest
from fake_api import Paced
from helpers import ROOT, lines, start, until

from stateloop import Runs
from stateloop.testing import call, tool_results

STORY = "Once upon a time, a parcel was lost, and then it was found."


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.web = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=30)
        self.start()

    def start(self):
        command = ("-m", "uvicorn", "support_chat:app", "--port", self.port, "--log-level", "warning")
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        with open("server.log", "a") as log:
            self.process = start(*command, "--app-dir", ROOT / "examples", stdout=log, stderr=log, env=environment)
        until(self.is_up)

    def is_up(self):
        assert self.process.poll() is None, lines("server.log")
        with suppress(httpx.TransportError):
            return self.web.get("/approvals").is_success

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def post(self, path, user="", **body):
        return self.web.post(path, params={"user": user}, json=body).raise_for_status().json()

    def events(self, user):
        with self.web.stream("GET", "/chat", params={"user": user}) as response:
            yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    def at_rest(self, user):
        return list(self.events(user))[-1]

    def texts(self, user):
        return [line["text"] for line in self.at_rest(user)["lines"]]

    def so_far(self, user):
        return next(event["text"] for event in self.events(user) if event["type"] == "TextDelta")


@pytest.fixture
def server(api, store):
    server = Server()
    yield server
    server.kill()
    assert not any("Traceback" in line for line in lines("server.log"))


def refunding(request):
    results = tool_results(request)
    steps = [
        call("ask_user", question="Which order?"),
        call("refund", order_id=results[0] if results else "", amount=5),
    ]
    return [*steps, f"The bank says: {results[-1:]}"][len(results)]


def test_the_example_is_short():
    assert len(lines(ROOT / "examples/support_chat.py")) < 100


@pytest.mark.slow
def test_two_users_a_reload_a_question_an_approval_a_webhook_and_a_kill_in_each(api, server):
    story = Paced(STORY, holds_after=2)
    api.always(lambda request: story if request["messages"][0]["content"] == "A story" else refunding)

    def stories():
        return sum(request["messages"][0]["content"] == "A story" for request in api.requests)

    for _ in range(2):
        server.post("/say", "kim", text="A story", id="1")
    server.post("/say", "lee", text="A refund", id="1")
    until(lambda: server.so_far("kim") == STORY[:14])
    assert (server.so_far("kim"), stories()) == (STORY[:14], 1)
    server.restart()
    until(lambda: server.so_far("kim") == STORY[:14])
    story.release.set()
    assert (server.texts("kim"), stories()) == (["A story", STORY], 2)

    (ask,) = server.at_rest("lee")["asks"]
    server.restart()
    server.post("/answer", "kim", text="8", id=ask)
    assert server.texts("lee") == ["A refund", "Which order?"]
    server.post("/answer", "lee", text="7", id=ask)
    server.restart()

    assert server.at_rest("lee")["reason"] == "approval"
    server.restart()
    ((run_id, (pending,)),) = server.web.get("/approvals").json().items()
    assert pending["input"] == {"order_id": "7", "amount": 5}
    server.post("/approvals", run_id=run_id, call_id=pending["id"])
    server.restart()
    assert server.web.post("/approvals", json={"run_id": run_id, "call_id": pending["id"]}).status_code == 409

    assert server.at_rest("lee")["reason"] == "waiting"
    (reference,) = {line.split()[-1] for line in lines("server.log") if line.startswith("Refund 7")}
    server.restart()
    assert server.post("/webhook", reference=reference, status="settled")["status"] == "delivered"
    server.restart()
    assert server.post("/webhook", reference=reference, status="settled")["status"] == "repeat"
    assert server.texts("lee") == ["A refund", "Which order?", "7", "The bank says: ['settled']"]
    assert len({line for line in lines("server.log") if line.startswith("Refund")}) == 1
    assert len(Runs().list()) == 2

    server.process.terminate()
    server.process.wait(20)


@pytest.mark.slow
def test_its_page_streams_reloads_stops_and_answers_in_a_browser(api, server, browser):
    api.script(Paced("<b>Once</b> upon a time", holds_after=2), call("ask_user", question="Which?"), "Thanks")
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{server.port}/?user=kim")

    def say(text):
        page.fill("input", text)
        page.click("text=Send")

    def shows(*texts):
        until(lambda: [text for text in page.locator("main p").all_text_contents() if text] == [*texts], 20)

    say("A story")
    shows("A story", "<b>Once</b> up")
    page.reload()
    shows("A story", "<b>Once</b> up")
    page.click("text=Stop")
    until(lambda: Runs().list(reason="cancelled"))
    page.reload()
    shows("A story", "<b>Once</b> up", "Stopped.")
    say("Ask me")
    shows("A story", "<b>Once</b> up", "Ask me", "Which?")
    say("That one")
    shows("A story", "<b>Once</b> up", "Ask me", "Which?", "That one", "Thanks")
    assert len(api.raw) == 3
    page.close()
