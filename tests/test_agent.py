import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import pytest
from helpers import assert_replays, by_turn, cli, contents, lines, python, sized, write
from pydantic import BaseModel, field_validator

from stateloop import Agent, InvalidInput, Limits, RunExists, RunNotFound, Runs, tool
from stateloop.testing import ScriptedModel, api_error, call, crash_at_every_step, thinking
from stateloop.tools import calculator

SUM = call("calculator", expression="1 + 1")


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic, None])
def test_one_client_serves_scripts_threads_and_event_loops(api, kind):
    api.always(by_turn(SUM, "two"))
    agent = Agent(tools=[calculator], client=kind and api.client(kind))

    async def inside_a_loop():
        return [await agent.arun("go"), agent.run("go"), await agent.arun("go")]

    runs = [agent.run("go"), agent.run("go"), *asyncio.run(inside_a_loop()), *asyncio.run(inside_a_loop())]
    with ThreadPoolExecutor(4) as threads:
        runs += threads.map(agent.run, ["go"] * 8)
    assert {(run.output, *contents(run)) for run in runs} == {("two", "2")}
    assert len(api.requests) == 2 * len(runs)
    assert api.requests[0]["model"] == "claude-sonnet-5-6"


def test_a_tool_may_call_the_sync_api_and_sees_the_callers_context():
    inner, user = Agent(client=ScriptedModel(lambda request: "inner")), contextvars.ContextVar("user")

    async def from_the_loop():
        return inner.run("go").output

    def from_a_thread():
        return inner.run("go").output + user.get()

    user.set("!")
    model = ScriptedModel([[call("from_the_loop"), call("from_a_thread")], "ok"])
    assert contents(Agent(tools=[from_the_loop, from_a_thread], client=model).run("go")) == ["inner", "inner!"]


@pytest.mark.slow
def test_a_run_capped_in_one_process_finishes_in_another(api):
    api.always(by_turn(*[[thinking(), call("step", n=n)] for n in range(5)], "all done"))
    write(
        "app.py",
        """
        from stateloop import Agent, Limits
        def step(n: int):
            with open("ledger", "a") as ledger:
                print(n, file=ledger)
        agent = Agent(tools=[step], system="Be brief.", limits=Limits(max_steps=5))
        """,
    )
    assert cli("run", "go", "--app", "app:agent", "--id", "r").returncode == 4
    assert len(lines("ledger")) == 5
    done = cli("resume", "r", "--app", "app.py:agent", "--max-steps", "6")
    assert (done.returncode, done.stdout) == (0, "all done\n")
    assert lines("ledger") == list("01234")

    stopped, api.raw = api.raw, []
    cli("run", "go", "--app", "app:agent", "--max-steps", "6")
    assert stopped == api.raw


def test_resume_changes_only_the_limits_that_it_sets(make):
    agent = make(SUM, SUM, "ok", tools=[calculator], limits=Limits(max_steps=1, max_tokens=500))
    run = agent.resume(agent.run("go").id, limits=Limits(max_steps=2))
    assert (run.reason, run.limits.max_tokens, run.steps) == ("max-steps", 500, 2)


def test_a_follow_up_starts_the_count_again(make, api):
    agent = make(SUM, "one", SUM, "two", "three", tools=[calculator], limits=Limits(max_steps=2))
    run = agent.run("go")
    assert agent.resume(run.id, message="yes").output == "two"
    assert agent.resume(run.id, message="yes").output == "three"
    assert agent.resume(run.id).steps == 5
    assert_replays(agent, run.id)


def test_a_follow_up_that_is_repeated_after_a_failure_is_delivered_once(make):
    agent = make("one", api_error(400), "two")
    run = agent.run("go")
    assert agent.resume(run.id, message="more").reason == "api-error"
    assert [m["content"] for m in agent.resume(run.id, message="more").messages].count("more") == 1


def test_rerunning_a_script_is_a_resume(make, api):
    api.script(SUM, "ok")
    assert make(tools=[calculator], limits=Limits(max_steps=1)).run("go", run_id="r").state == "capped"
    agent = make(tools=[calculator])
    run = agent.run("go", run_id="r")
    assert (run.output, agent.run("go", run_id="r"), len(api.requests)) == ("ok", run, 2)
    with pytest.raises(RunExists, match="another prompt"):
        agent.run("something else", run_id="r")
    assert_replays(agent, "r")


def test_ids_that_repeat_do_not_confuse_calls(make):
    paid = []

    @tool(approval=True)
    def pay(n: int):
        paid.append(n)

    agent = make([call("pay", n=n) | {"id": "same"} for n in (1, 2)], call("pay", n=3) | {"id": "same"}, tools=[pay])
    first, second = agent.run("go", run_id="r").pending
    agent.runs.approve("r", second.id)
    agent.runs.deny("r", first.id)
    assert (agent.resume("r").reason, paid) == ("approval", [2])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Agent(params={"max_tokens": 5}),
        lambda: Agent(params={"x": object()}),
        lambda: Limits(max_step=1),
        lambda: Agent(on_doubt="retry"),
        lambda: Agent(client="sk-not-a-client"),
        lambda: Agent(store="mysql://x"),
        lambda: Agent(limits={"max_steps": 3}),
        lambda: Agent(tools=calculator),
        lambda: Agent(output_type=dict[str, int]),
        lambda: Agent().run("go", run_id=""),
        lambda: Agent().run("go", run_id="a\nb"),
        lambda: Agent().resume(None),
        lambda: Agent().submit("go"),
        lambda: Runs().list(state="done"),
    ],
)
def test_misuse_is_refused(attempt):
    with pytest.raises(InvalidInput) as caught:
        attempt()
    assert "sk-not" not in str(caught.value)


def test_the_default_store_is_private_ignored_and_at_the_projects_root(make, monkeypatch, tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    monkeypatch.chdir("deep/er")
    assert Runs().list() == []
    for read in (Runs().get, Runs().pause, Runs().delete, make().resume):
        with pytest.raises(RunNotFound, match="no run 'r'"):
            read("r")
    assert not (tmp_path / ".stateloop").exists()
    make("ok").run("go")
    assert (tmp_path / ".stateloop/runs.db").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / ".stateloop/.gitignore").read_text() == "*\n"


def test_no_credential_is_saved(make, api, tmp_path):
    server = {
        "type": "url",
        "name": "crm",
        "url": "https://crm.test/SECRET1?k=SECRET2",
        "authorization_token": "SECRET3-padded",
    }
    params = {"mcp_servers": [server], "extra_headers": {"x-token": "SECRET4-padded"}, "betas": ["mcp-client"]}
    echo = api_error(400, "bad key dummy-key-for-tests, SECRET3-padded or SECRET4-padded at " + server["url"])
    assert make(echo, params=params).run("go", run_id="r").reason == "api-error"
    rotated = params | {"mcp_servers": [server | {"authorization_token": "SECRET5"}]}
    assert make("ok", params=rotated).resume("r").output == "ok"
    assert api.requests[1]["mcp_servers"] == rotated["mcp_servers"]
    assert (api.headers[1]["x-token"], api.headers[1]["anthropic-beta"]) == ("SECRET4-padded", "mcp-client")
    saved = "".join(event.model_dump_json() for event in Runs().events("r"))
    assert "SECRET" not in saved
    assert "dummy-key" not in saved


@pytest.mark.slow
def test_two_thousand_runs_at_once_leave_nothing_behind():
    code = """
        import asyncio, gc, os, sys, threading, time
        from stateloop import Agent, Run
        from stateloop.testing import ScriptedModel, call, tool_results
        def wait(): time.sleep(0.2)
        agent = Agent(tools=[wait], client=ScriptedModel(lambda r: "ok" if tool_results(r) else call("wait")))
        many = range(int(sys.argv[1]))
        async def main(): return {run.output for run in await asyncio.gather(*[agent.arun("go") for _ in many])}
        files = len(os.listdir("/dev/fd"))
        print(asyncio.run(main()))
        for _ in range(300):
            if threading.active_count() > 1: time.sleep(0.1)
        gc.collect()
        runs = sum(type(o) is Run for o in gc.get_objects())
        print(threading.active_count(), len(os.listdir("/dev/fd")) - files, runs)
        """
    assert python(write("many.py", code), sized(quick=200, full=2000)).stdout == "{'ok'}\n1 0 0\n"


def test_neither_a_slow_disk_nor_a_blocking_tool_stalls_the_event_loop(monkeypatch):
    from stateloop.engine.store.channel import Channel

    async def main():
        loop = asyncio.get_running_loop()

        def needs_the_loop():
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            assert answered.wait(10)

        ask = Channel.ask
        monkeypatch.setattr(Channel, "ask", lambda *given, **named: needs_the_loop() or ask(*given, **named))
        return await Agent(tools=[needs_the_loop], client=ScriptedModel([call("needs_the_loop"), "ok"])).arun("go")

    assert contents(asyncio.run(main())) == ["(no output)"]


class City(BaseModel):
    name: str
    population: int

    @field_validator("population")
    @classmethod
    def is_plausible(cls, value):
        assert value > 0, "nobody lives there"
        return value


GOOD, BAD = (json.dumps({"name": "Oslo", "population": count}) for count in (700_000, 0))


def test_an_invalid_typed_answer_goes_back_with_its_errors(make, api):
    agent = make(SUM, BAD, GOOD, tools=[calculator], output_type=City)
    run = agent.run("go")
    oslo = City(name="Oslo", population=700_000)
    assert run.output == agent.resume(run.id).output == assert_replays(agent, run.id).output == oslo
    assert api.requests[0]["output_config"]["format"]["schema"]["additionalProperties"] is False
    assert "nobody lives there" in api.requests[2]["messages"][-1]["content"]


def test_corrections_are_bounded_and_survive_crashes(make):
    run = make(BAD, "not json", BAD, output_type=City).run("go")
    assert (run.state, run.reason, run.steps) == ("failed", "invalid-output", 3)
    crashed = list(crash_at_every_step(make(BAD, GOOD, output_type=City), "go"))
    assert len(crashed) >= 6
    assert {run.output.name for run in crashed} == {"Oslo"}


@pytest.mark.slow
def test_a_type_checker_knows_the_output_and_the_tools():
    code = """
        from pydantic import BaseModel
        from stateloop import Agent, tool
        class City(BaseModel): ...
        @tool(idempotent=True)
        def double(n: int) -> float: return n * 2
        reveal_type(Agent(output_type=City).resume("r").output)
        reveal_type(Agent(tools=[double]).run("go").output)
        reveal_type(double(2))
        """
    checked = python("-m", "mypy", "--strict", write("typed.py", code))
    assert [line.split('"')[1] for line in checked.stdout.splitlines()[:3]] == ["typed.City", "str", "float"]
    assert checked.returncode == 0, checked.stdout
    assert not Path(".stateloop").exists()
