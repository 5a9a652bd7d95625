import asyncio
import json
from pathlib import Path

import pytest
from helpers import assert_replays, by_turn, python, start, until, write

from stateloop import (
    CallEnded,
    CallStarted,
    Discard,
    Limits,
    Run,
    Runs,
    StateChanged,
    TextDelta,
    ThinkingDelta,
    ToolContext,
)
from stateloop.testing import call, reply, thinking
from stateloop.tools import calculator

SCRIPT = by_turn([thinking("Let me see"), "Working", call("calculator", expression="6 * 7")], "It is forty-two")


def collect(stream):
    async def read():
        return [update async for update in stream]

    return asyncio.run(read()) if hasattr(stream, "__anext__") else list(stream)


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_updates_come_in_order_and_the_saved_run_is_the_same(make, api, method):
    api.always(SCRIPT)
    agent = make(tools=[calculator])
    first = collect(getattr(agent, method)("go", run_id="r", limits=Limits(max_steps=1)))
    second = collect(getattr(agent, method)(run_id="r", limits=Limits(max_steps=2)))
    assert [type(update) for update in first] == [
        ThinkingDelta, ThinkingDelta, TextDelta, StateChanged, CallStarted, CallEnded, StateChanged, StateChanged, Run,
    ]  # fmt: skip
    assert (first[5].content, first[7].reason, second[0].trigger) == ("42", "max-steps", "resume")
    assert "".join(update.text for update in second if isinstance(update, TextDelta)) == second[-1].output
    assert json.dumps(second[-1].messages, sort_keys=True) == json.dumps(agent.run("go").messages, sort_keys=True)
    assert_replays(agent, "r")


def test_a_discarded_reply_is_announced(make):
    updates = list(make(reply("{", stop_reason="schema_enforcement_failed"), "ok").stream("go"))
    assert [type(update) for update in updates[:3]] == [TextDelta, Discard, TextDelta]


@pytest.mark.parametrize("leave_at", [ThinkingDelta, CallStarted, CallEnded])
def test_leaving_early_leaves_a_run_that_resumes_at_once(make, api, leave_at):
    api.always(SCRIPT)
    agent = make(tools=[calculator])
    for update in agent.stream("go", run_id="sync"):
        if isinstance(update, leave_at):
            break
    assert Runs().info("sync").interrupted
    assert leave_at is not ThinkingDelta or not any(call.ran for call in Runs().trace("sync").calls)
    assert agent.resume("sync").output == "It is forty-two"

    async def main():
        async for update in agent.astream("go", run_id="async"):
            if isinstance(update, leave_at):
                break
        return await agent.aresume("async")

    assert asyncio.run(main()).output == "It is forty-two"
    assert_replays(agent, "sync")
    assert_replays(agent, "async")


@pytest.mark.slow
def test_a_stream_that_is_never_finished_does_not_hold_up_the_exit(api):
    api.always(SCRIPT)
    done = python("-c", "import stateloop; s = stateloop.Agent().stream('go'); next(s)")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_stream_saves_no_part_of_it(api):
    api.always(lambda request: until(Path("killed").exists) and "Whole")
    write("app.py", "import stateloop; print([*stateloop.Agent().stream('go', run_id='r')][-1].output)")
    with start("app.py") as driver:
        until(lambda: api.raw)
        driver.kill()
    Path("killed").touch()
    assert (python("app.py").stdout, Runs().get("r").steps) == ("Whole\n", 1)


def test_a_stream_passes_on_deps_that_are_false(make):
    def look(ctx: ToolContext):
        return repr(ctx.deps)

    agent = make(call("look"), "ok", tools=[look])
    *_, run = agent.stream("go", deps=False, adopt=False)
    assert agent.runs.trace(run.id).calls[0].content == "False"
