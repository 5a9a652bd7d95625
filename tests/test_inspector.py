"""The inspector, in real headless Chromium."""

import json
import re
from pathlib import Path

import httpx2
import pytest
from helpers import by_turn, lines, start, until, write
from playwright.sync_api import expect

from stateloop import Agent, Exit, Limits, Phase, Runs
from stateloop.engine.journal import reader
from stateloop.testing import ScriptedModel, call, thinking
from stateloop.tools import calculator
from stateloop.web.conversation import conversation

expect.set_options(timeout=30_000)
HOSTILE = '"><script>window.ran=1</script><img src="http://127.0.0.1:9/x" onerror="window.ran=1">{{ 7*7 }}'
APP = """
    import os, time
    from stateloop import Agent, OutcomeUnknown, tool
    @tool(approval=True)
    def refund(amount: int, why: str = ""):
        print(amount, file=open("ledger", "a"), flush=True)
    def wait():
        while not os.path.exists("go-on"):
            time.sleep(0.01)
    def transfer(): raise OutcomeUnknown("the bank hung up")
    def echo(text: str): raise ValueError(text)
    from stateloop import Wait
    from stateloop.tools import ask_user
    def count(): return Wait(question="How many?", answer_type=int, key="k", timeout=600)
    clerk = Agent(name="clerk", system="Clerk", tools=[refund])
    agent = Agent(tools=[refund, wait, transfer, echo, ask_user, count, clerk.as_tool()], name="shop")
"""


@pytest.fixture
def agent(api):
    scope = {}
    exec(Path(write("app.py", APP)).read_text(), scope)
    return scope["agent"]


@pytest.fixture
def serve(agent):
    servers = []

    def serve(*options):
        servers.append(start("-m", "stateloop", "ui", "--port", "0", *options))
        return servers[-1].stdout.readline().split()[-1]

    yield serve
    for server in servers:
        server.terminate()
        assert server.communicate()[1] == ""


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    yield page
    page.close()
    assert problems == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.slow
def test_answer_a_choice_and_a_typed_question(api, agent, serve, page):
    api.script(call("ask_user", question=HOSTILE, choices=["7", HOSTILE]), call("count"), "Thanks")
    agent.run("go", run_id="r")
    page.goto(serve("--app", "app.py"))
    page.get_by_role("link", name="go").click()
    press(page, HOSTILE)
    for text, shown in (("many", "does not fit"), ("3", "Thanks")):
        expect(page.get_by_role("heading", name="It asks")).to_be_visible()
        page.get_by_label("Your answer").fill(text)
        press(page, "Answer")
        expect(page.get_by_text(shown)).to_be_visible()
    assert [made.content for made in Runs().trace("r").calls] == [HOSTILE, "3"]
    assert page.evaluate("window.ran") is None


@pytest.mark.slow
def test_watch_a_live_run_approve_its_call_and_see_it_finish(api, store, serve, page):
    api.script(call("wait"), call("refund", amount=5), "Refunded in full")
    page.goto(serve("--app", "app.py"))
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "token" not in page.url
    with start("-m", "stateloop", "run", "Refund order 7", "--app", "app.py"):
        page.get_by_role("link", name="Refund order 7").click()
        expect(page.locator(".node.current")).to_have_text("dispatching-tools")
        page.get_by_label("A note for the agent").fill("half typed")
        Path("go-on").touch()
        expect(page.get_by_text("Approve this call?")).to_be_visible()
        expect(page.get_by_label("A note for the agent")).to_have_value("half typed")
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Arguments, as JSON").fill('{"amount": 4}')
    press(page, "Approve with these")
    expect(page.locator("#state")).to_have_text("finished")
    expect(page.get_by_text("Refunded in full")).to_be_visible()
    assert lines("ledger") == ["4"]

    page.keyboard.press("ArrowLeft")
    expect(page.locator(".position")).to_contain_text("Step 2 of 3")
    expect(page.locator(".node.current")).to_have_text("awaiting-model")
    press(page, "Fork at step 2")
    expect(page.locator("#said")).to_contain_text("This is a fork")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Runs(":memory:").load(download.value.path()).steps == 2


@pytest.mark.slow
def test_a_move_is_approved_as_a_move_and_names_of_phases_stay_text(serve, page):
    phases = [Phase("failed", exits=[Exit(HOSTILE, after=calculator, approval=True)]), Phase(HOSTILE, final=True)]
    model = ScriptedModel([call("calculator", expression="1"), "Done"])
    desk = Agent(name="desk", tools=[calculator], phases=phases, client=model)
    desk.run("Move on", run_id="r")
    page.goto(serve())
    expect(page.locator(".in-phase")).to_have_text("in failed")
    page.get_by_role("link", name="Move on").click()
    expect(page.locator("#phases .current text")).to_have_text("failed")
    expect(page.locator(".move")).to_have_text(f"failed → {HOSTILE}")
    expect(page.locator(".decision")).to_contain_text("After calculator.")
    expect(page.get_by_text("Edit the arguments")).to_have_count(0)
    press(page, "Approve")
    expect(page.locator("#said")).to_have_text("Approved.")
    desk.resume("r")
    expect(page.locator("#phase")).to_have_text(HOSTILE)
    expect(page.locator("#phases .count")).to_have_text("1")
    assert "".join(page.locator("#phases .current text").all_text_contents()).replace(" ", "") == HOSTILE.replace(
        " ", ""
    )
    assert page.evaluate("window.ran") is None
    page.get_by_text("The engine's states").click()
    expect(page.locator("#states .current")).to_have_text("finished")


@pytest.mark.slow
def test_resolve_a_doubt_raise_a_cap_and_get_the_command_without_an_app(api, agent, serve, page):
    api.script(call("transfer"), "ok")
    agent.run("Move it", run_id="r", limits=Limits(max_steps=1))
    page.goto(serve())
    expect(page.get_by_role("heading", name="Waiting for a person")).to_be_visible()
    page.get_by_role("link", name="Move it").click()
    page.get_by_label("What happened").fill("It arrived")
    press(page, "It took effect")
    expect(page.locator(".command")).to_contain_text("stateloop resume r --app")
    assert agent.resume("r").reason == "max-steps"
    press(page, "Raise the limit")
    page.get_by_label("A note for the agent").fill("Thanks")
    page.keyboard.press("Enter")
    expect(page.locator(".user").last).to_have_text("Thanks")
    run = agent.resume("r")
    assert (run.output, run.messages[2]["content"][0]["content"]) == ("ok", "It arrived")


@pytest.mark.slow
def test_a_sub_agents_call_is_shown_in_place_and_a_stale_click_does_nothing(api, agent, serve, page):
    api.always(
        lambda r: (
            by_turn(*[call("refund", amount=1)] * 2, "ok")(r)
            if "system" in r
            else by_turn(call("clerk", task="Pay Ada"), "ok")(r)
        )
    )
    run = agent.run("go", run_id="r")
    page.route("**/version*", lambda route: route.abort())
    page.goto(serve("--app", "app.py").replace("/?", "/run?id=r&"))
    expect(page.locator(".child .user")).to_have_text("Pay Ada")
    agent.runs.approve("r", run.pending[0].id)
    agent.resume("r")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("decided already")
    press(page, "Cancel run")
    expect(page.locator("#state")).to_have_text("failed")
    assert lines("ledger") == ["1"]


@pytest.mark.slow
def test_hostile_text_is_inert(api, agent, serve, page):
    api.script(
        [thinking(HOSTILE), HOSTILE, call("echo", text=HOSTILE), call(HOSTILE)],
        call("refund", amount=1, why=HOSTILE + "</textarea>\u202e"),
    )
    agent.run(HOSTILE, run_id=HOSTILE)
    link, fetched = serve(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(link)
    for name in (HOSTILE, "Tools", "Last error"):
        page.get_by_role("link", name=name).first.click()
        expect(page.locator("main")).to_contain_text(HOSTILE[:60])
        assert (page.evaluate("window.ran"), page.locator("main img, main script").count()) == (None, 0)
    assert "\u202e" not in page.content()
    assert all(url.startswith(link.partition("?")[0]) for url in fetched)
    page.set_viewport_size({"width": 360, "height": 700})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360, 10)


def test_nothing_is_served_or_changed_without_the_token_the_host_and_the_origin(api, agent, serve):
    api.script("ok")
    agent.run("go", run_id="r")
    link = serve()
    base = link.partition("/?")[0]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", link)
    with httpx2.Client(base_url=base, trust_env=False) as web:
        paths = ("/", "/run?id=r", "/recording?id=r", "/static/inspector.css", "/?token=wrong", "/?token=é")
        assert {web.get(path).status_code for path in paths} == {403}
        assert "httponly; path=/; samesite=strict" in web.get(link).headers["set-cookie"].lower()
        assert web.get("/").headers["content-security-policy"].startswith("default-src 'none'")
        assert web.get("/", headers={"host": "rebound.test"}).status_code == 403
        form, own = {"id": "r", "action": "send", "text": "hi", "once": "1"}, {"origin": base}
        assert [web.post("/act", data=form, headers=h).status_code for h in ({}, {"origin": "http://127.0.0.1:1"})] == [
            403,
            403,
        ]
        assert web.get("/act", params=form).status_code == 405
        assert web.post("/act", data=form | {"text": "x" * 1_000_001}, headers=own).status_code == 413
        assert [web.post("/act", data=form, headers=own).status_code for _ in range(2)] == [303, 409]
        assert [
            web.get(path).status_code for path in ("/run?id=x", "/run?id=r&step=x", "/?state=x", "/run?id=%00")
        ] == [404, 400, 400, 400]
    assert Runs().get("r").unread == ["hi"]


@pytest.mark.slow
def test_a_page_of_a_long_run_reads_only_nearby_events_and_agrees_with_the_fold(monkeypatch):
    agent = Agent(tools=[calculator], client=ScriptedModel(lambda request: call("calculator", expression="1")))
    agent.run("go", run_id="r", limits=Limits(max_steps=400))
    parsed, parse = [], reader.parse
    monkeypatch.setattr(reader, "parse", lambda body: parsed.append(1) or parse(body))
    for step in (0, 19, 20, 21, 44, 45, 46, 250, 400):
        parsed.clear()
        talk = conversation(agent.runs.store, "r", step, is_latest=step == 400)
        assert len(parsed) <= reader.PAGE_EVENTS
        whole = agent.runs.get("r", step=None if step == 400 else step)
        fields = {"state", "steps", "usage", "cost", "seconds"}
        assert json.dumps([talk.run.model_dump(include=fields), talk.run.progress.edges]) == json.dumps(
            [whole.model_dump(include=fields), whole.progress.edges]
        )
        assert talk.steps[-1].number == step
