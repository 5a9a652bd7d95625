"""Nothing that a tool, a reader or a fork does can wedge the sync API.

A wedge would outlast its test, so most of these run in a process of their own.
"""

import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from helpers import ROOT, assert_replays, by_turn, contents, lines, python, turn, until, write
from pydantic import BaseModel, field_validator

from stateloop import Agent, CallStarted, InvalidTool, Runs, tool
from stateloop.testing import ScriptedModel, call
from stateloop.tools import threads

PREAMBLE = """
        import asyncio, faulthandler, gc, os, sys, threading, time
        from stateloop import Agent, CallStarted, Runs, tool
        from stateloop.testing import ScriptedModel, call, tool_results
        faulthandler.dump_traceback_later(40, exit=True)

        def calling(function):
            model = ScriptedModel(lambda request: (tool_results(request) or [call("act")])[0])
            return Agent(tools=[tool(function, name="act")], client=model)
"""


def output_of(source):
    done = python(write("program.py", PREAMBLE + source))
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def calling(function, **options):
    model = ScriptedModel(by_turn(call("act"), "ok"))
    return Agent(tools=[tool(function, name="act", **options)], client=model)


@pytest.mark.parametrize("thread", ["engine", "writer"])
def test_the_collector_may_close_a_stream_on_any_thread(thread):
    source = """
        from stateloop.engine.journal import lease

        def collecting(function):
            return lambda *arguments, **options: gc.collect() * 0 or function(*arguments, **options)

        def forwarded(stream):
            yield from stream

        gc.disable()
        agent = calling(lambda: "done")
        for run_id, wrap in (("plain", iter), ("wrapped", forwarded)):
            cycle = [wrap(agent.stream("go", run_id=run_id))]
            cycle.append(cycle)
            next(cycle[0])
        del cycle
        name = {"engine": "record", "writer": "_claim"}[THREAD]
        setattr(lease.Lease, name, collecting(getattr(lease.Lease, name)))
        Agent(client=ScriptedModel(lambda request: "hi")).run("go", run_id="chat")
        Agent(client=ScriptedModel(lambda request: "hi")).resume("chat", message="again")
        print(agent.resume("plain").output, agent.resume("wrapped").output)
        """
    assert output_of(source.replace("THREAD", repr(thread))) == "done done\n"


def test_leaving_a_stream_does_not_wait_for_its_tool_and_loses_nothing():
    began, may_end = threading.Event(), threading.Event()
    agent = calling(lambda: began.set() or (may_end.wait(60) and Runs().info("r").live))
    stream = agent.stream("go", run_id="r")
    next(update for update in stream if isinstance(update, CallStarted))
    assert began.wait(60)
    stream.close()
    may_end.set()
    assert contents(agent.resume("r")) == ["true"]
    assert "ended-late" not in [event.type for event in agent.runs.events("r")]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("then", ["the reader comes back", "another resumes it", "it is paused"])
def test_a_stream_that_nobody_reads_lets_go_of_its_run(monkeypatch, inline, then):
    monkeypatch.setattr("stateloop.engine.driver.scheduler.READER_SECONDS", 0.1)
    effects = []
    agent = calling(lambda: effects.append(1), inline=inline)
    stream = agent.stream("go", run_id="r")
    next(update for update in stream if isinstance(update, CallStarted))
    until(lambda: agent.runs.info("r").interrupted, 10)
    if then == "another resumes it":
        assert agent.resume("r").output == "ok"
    elif then == "it is paused":
        agent.runs.pause("r")
    assert [*stream][-1].state == ("paused" if then == "it is paused" else "finished")
    assert (agent.resume("r").output, effects) == ("ok", [1])
    assert_replays(agent, "r")


def test_the_exit_waits_for_the_tool_of_a_stream_that_was_left():
    source = """
        began = threading.Event()
        for update in calling(lambda: began.set() or time.sleep(0.5) or "done").stream("go", run_id="r"):
            if isinstance(update, CallStarted) and began.wait():
                break
        """
    output_of(source)
    assert contents(Runs().get("r")) == ["done"]


@pytest.mark.parametrize("ending", ["sys.exit(2)", "asyncio.get_running_loop().stop() or 1 / 0"])
def test_a_subtask_cannot_end_the_loop(ending):
    source = """
        async def parse():
            ENDING

        async def act():
            await asyncio.create_task(parse())

        async def fine():
            return "fine"

        print(calling(act).run("go").state, calling(fine).run("go").output)
        """
    assert output_of(source.replace("ENDING", ending)) == "finished fine\n"


def test_calls_nest_through_any_mix_of_tools():
    source = """
        from concurrent.futures import ThreadPoolExecutor

        def nest(kinds):
            def act():
                return nest(kinds[1:])

            async def act_async():
                return act()

            async def act_in_a_thread_and_block():
                return ThreadPoolExecutor().submit(act).result()

            options = {
                "sync": act,
                "async": act_async,
                "thread": act_in_a_thread_and_block,
                "sequential": tool(act, sequential=True),
            }
            return calling(options[kinds[0]]).run("go").output if kinds else "bottom"

        print(nest(["async", "sync", "async", "sequential", "sequential", "thread", "async"]))
        """
    assert output_of(source) == "bottom\n"


@pytest.mark.parametrize("place", ["tool", "predicate", "validator", "answer"])
def test_code_that_blocks_holds_up_no_other_run(place):
    blocked, released, other_began = threading.Event(), threading.Event(), threading.Event()

    def block(value=False):
        blocked.set()
        assert released.wait(20), "the other runs were held up"
        return value

    class Slow(BaseModel):
        number: int
        check = field_validator("number")(block)

    async def blocking():
        return block()

    def typed(slow: Slow):
        return "done"

    async def quick():
        return "quick"

    agent = {
        "tool": calling(blocking),
        "predicate": calling(lambda: "done", approval=blocking),
        "validator": Agent(tools=[typed], client=ScriptedModel([call("typed", slow={"number": 1}), "ok"])),
        "answer": Agent(output_type=Slow, client=ScriptedModel(['{"number": 1}'])),
    }[place]
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(calling(lambda: other_began.set() or blocked.wait(60)).run, "go")
        assert other_began.wait(60)
        slow = pool.submit(agent.run, "go")
        assert (under_way.result().output, contents(calling(quick).run("go")), slow.done()) == ("ok", ["quick"], False)
        released.set()
        assert slow.result().state == "finished"


def test_an_async_tool_that_blocks_still_times_out():
    released = threading.Event()

    async def act():
        released.wait(20)

    try:
        assert calling(act, timeout=0.2).run("go").reason == "in-doubt"
    finally:
        released.set()


def test_async_tools_share_one_loop_and_may_share_the_agents_client(api):
    client, loops = api.client(anthropic.AsyncAnthropic), set()

    async def act():
        loops.add(asyncio.get_running_loop())
        question = [{"role": "user", "content": "go"}]
        return (await client.messages.create(model="m", max_tokens=9, messages=question)).content[0].text

    api.always(lambda request: call("act") if "tools" in request and not turn(request) else "ok")
    agent = Agent(tools=[act], client=client)
    with ThreadPoolExecutor(4) as pool:
        assert [contents(run) for run in pool.map(agent.run, ["go"] * 8)] == [["ok"]] * 8
    assert len(loops) == 1


@pytest.mark.slow
def test_sequential_tools_keep_one_thread_however_long_the_model_takes(make, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    seen = []

    def browse():
        seen.append(threading.current_thread())

    def slowly(step):
        return lambda request: time.sleep(2.2 if len(seen) == 1 else 0.1) or step

    tools = [tool(browse, name=name, sequential=True) for name in ("open", "click")]
    agent = make(call("open"), slowly(call("click")), "ok", slowly(call("click")), "ok", tools=tools)
    agent.resume(agent.run("go").id, message="again")
    assert (len(seen), len(set(seen)), seen[0].is_alive()) == (3, 1, True)


def test_a_sub_agent_has_its_parents_sequential_thread():
    seen = []
    browse = tool(lambda: seen.append(threading.current_thread()), name="browse", sequential=True)
    child = Agent(tools=[browse], client=ScriptedModel(by_turn(call("browse"), "ok")))
    steps = [call("browse"), call("child", task="look"), call("browse"), "ok"]
    Agent(tools=[browse, child.as_tool("child")], client=ScriptedModel(steps)).run("go")
    assert (len(seen), len(set(seen))) == (3, 1)


def test_a_stuck_sequential_tool_holds_up_neither_its_run_nor_another():
    released = threading.Event()
    stuck = tool(lambda: released.wait(60), name="stuck", sequential=True, idempotent=True, timeout=0.1)
    fine = tool(lambda: "fine", name="fine", sequential=True)
    agent = Agent(tools=[stuck, fine], client=ScriptedModel(by_turn(call("stuck"), call("fine"), "ok")))
    assert [contents(agent.run("go"))[1] for _ in range(2)] == ["fine"] * 2
    released.set()


def test_an_inline_tool_runs_on_the_callers_thread():
    child = calling(lambda: threading.current_thread().name, inline=True)
    parent = Agent(tools=[child.as_tool("child")], client=ScriptedModel(by_turn(call("child", task="do"), "ok")))
    here = [threading.current_thread().name]
    assert contents(child.run("go", run_id="r")) == contents([*child.stream("go")][-1]) == here
    assert contents(Runs().get(parent.run("go").id + "/1.0")) == here
    assert child.replay("r", live_tools=True).output == "ok"
    assert contents(asyncio.run(child.arun("go"))) == ["stateloop-worker"]
    with pytest.raises(InvalidTool, match="only a sync function"):
        tool(asyncio.sleep, inline=True)


def test_an_inline_tool_whose_reader_has_left_never_ran():
    effects = []
    agent = calling(lambda: effects.append(1), inline=True)
    for update in agent.stream("go", run_id="r"):
        if isinstance(update, CallStarted):
            time.sleep(0.1)
            break
    assert (agent.runs.get("r").pending, effects) == ([], [])
    assert (agent.resume("r").output, effects) == ("ok", [1])
    assert_replays(agent, "r")


def test_what_stops_an_inline_tool_from_outside_reaches_the_caller():
    class Rerun(BaseException):
        pass

    def act():
        raise Rerun

    agent = calling(act, inline=True)
    with pytest.raises(Rerun):
        agent.run("go", run_id="r")
    assert agent.resume("r").reason == "in-doubt"


@pytest.mark.parametrize(
    "client",
    [
        "anthropic.Anthropic()",
        "anthropic.AsyncAnthropic()",
        "anthropic.Anthropic(http_client=httpx2.Client(event_hooks={'request': [note]}))",
        "None",
    ],
)
@pytest.mark.slow
def test_forked_workers_never_share_a_connection(api, client):
    api.always(lambda request: time.sleep(0.01) or request["messages"][0]["content"])
    source = """
        import anthropic, httpx2, multiprocessing

        def note(request):
            with open("hooked", "a") as file:
                print("request", file=file)

        client = CLIENT
        agent = Agent(client=client)

        def job(number):
            return (agent if number % 2 else Agent(client=client)).run(f"user {number}").text == f"user {number}"

        job(1)
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(sum(pool.map(job, range(30), 1)), job(1))
        """
    assert output_of(source.replace("CLIENT", client)) == "30 True\n"
    assert len(api.raw) == 32
    assert len(lines("hooked")) == 32 * ("note" in client)


@pytest.mark.slow
def test_a_forked_worker_has_its_own_mcp_session():
    source = """
        from stateloop.tools import mcp_tools

        def server_of(tools):
            model = ScriptedModel(lambda request: (tool_results(request) or [call("echo", text="your pid")])[0])
            return int(Agent(tools=tools, client=model).run("go").output)

        with mcp_tools([sys.executable, SERVER]) as tools:
            before = server_of(tools)
            if not os.fork():
                print(server_of(tools) != before, flush=True)
                tools.close()
                os._exit(0)
            os.wait()
            print(server_of(tools) == before)
        """
    assert output_of(source.replace("SERVER", repr(str(ROOT / "tests/mcp_server.py")))) == "True\nTrue\n"


@pytest.mark.slow(but="sqlite")
def test_a_fork_at_any_moment_leaves_the_child_able_to_run(store):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        agent, done = calling(lambda: "done"), threading.Event()
        agent.runs.get(agent.run("go").id)

        def busy():
            while not done.is_set():
                Runs().get(calling(lambda: "done").run("go").id)

        threads = [threading.Thread(target=busy) for _ in range(3)]
        for thread in threads:
            thread.start()
        codes = []
        for _ in range(15):
            if not (child := os.fork()):
                os._exit(Runs().get(agent.run("go").id).output != "done")
            codes.append(os.waitpid(child, 0)[1])
        done.set()
        print(set(codes))
        """
    assert output_of(source) == "{0}\n"
    until(lambda: not Runs().list(state="awaiting-model") + Runs().list(state="dispatching-tools"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_an_event_is_first_built_can_build_its_own():
    program = """
        import os, signal, threading, time
        from stateloop.states import events

        class Slow:
            @classmethod
            def __get_pydantic_core_schema__(cls, source, handler):
                building.set()
                time.sleep(0.3)
                return handler(int)

        class First(events.Event):
            number: Slow

        building = threading.Event()
        threading.Thread(target=First.model_rebuild).start()
        building.wait()
        if not os.fork():
            signal.alarm(10)
            print(events.Delivered().type, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(write("forks.py", program)).stdout == "delivered\n"
