import asyncio
import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, assert_replays, by_turn, cli, contents, lines, missing, python, results, start, until, write
from servers import free_port

from stateloop import InvalidTool, Runs
from stateloop.testing import call
from stateloop.tools import mcp_tools

SCRIPT = str(ROOT / "tests" / "mcp_server.py")
STDIO = {"command": sys.executable, "args": [SCRIPT]}


def servers_alive():
    def is_alive(pid):
        status = Path(f"/proc/{pid}/status")
        return status.exists() and "zombie" not in status.read_text()

    return [pid for pid in lines("pids") if is_alive(pid)]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield STDIO
        assert servers_alive() == []
        return
    port = free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with start(SCRIPT, port) as process:
        until(is_listening)
        yield f"http://127.0.0.1:{port}/mcp"
        process.kill()


@pytest.mark.slow
def test_paged_lists_images_errors_and_approvals(make, api, server):
    api.always(
        by_turn([call("echo", text="hi"), call("picture"), call("fail", text="nope"), call("echo", text=3)], "ok")
    )
    with mcp_tools(server, approval=["fail"]) as tools:
        assert [(tool.name, tool.idempotent) for tool in tools][-1] == ("die", False)
        agent = make(tools=tools)
        agent.runs.approve("r", agent.run("go", run_id="r").pending[0].id)
        run = asyncio.run(agent.aresume("r"))
        assert_replays(agent, "r")
    echo, picture, fail, _ = contents(run)
    assert (echo[0]["text"], fail[0]["text"], [block["type"] for block in picture]) == ("hi", "nope", ["image", "text"])
    assert [block.get("is_error") for block in results(run)] == [None, None, True, True]
    assert sorted(lines("ledger")) == ["echo", "fail", "picture"]


@pytest.mark.parametrize("trouble", ["stall", "die"])
@pytest.mark.slow(but="stdio-die")
def test_a_server_that_stalls_or_dies_leaves_a_doubt_and_no_repeat(make, server, trouble):
    with mcp_tools(server, timeout=1 if trouble == "stall" else 60) as tools:
        agent = make(call(trouble), call("echo", text="again"), "ok", tools=tools)
        run = agent.run("go")
        assert (run.reason, agent.resume(run.id).reason, lines("ledger")) == ("in-doubt", "in-doubt", [trouble])
        if server == STDIO:
            agent.runs.resolve(run.id, run.pending[0].id, error="lost")
            assert contents(agent.resume(run.id))[1][0]["text"] == "again"
            assert lines("ledger") == [trouble, "echo"]


@pytest.mark.slow
def test_a_server_that_exited_between_calls_is_started_again_with_no_doubt(make):
    with mcp_tools(STDIO) as tools:
        os.kill(int(lines("pids")[0]), signal.SIGTERM)
        until(lambda: not servers_alive())
        time.sleep(0.2)
        run = make(call("echo", text="again"), "ok", tools=tools).run("go")
    assert (run.state, lines("ledger")) == ("finished", ["echo"])


@pytest.mark.slow
def test_a_call_can_be_cancelled_and_the_server_closed_from_another_task(make):
    async def main():
        tools = await asyncio.to_thread(mcp_tools, STDIO)
        task = asyncio.create_task(make(call("stall"), tools=tools).arun("go", run_id="r"))
        await asyncio.to_thread(until, lambda: lines("ledger"))
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(tools.close)

    asyncio.run(main())
    assert (Runs().info("r").interrupted, servers_alive()) == (True, [])


@pytest.mark.slow
def test_bad_names_and_servers_are_named_at_once():
    for server in ({"command": "no-such-program"}, [sys.executable, "-c", "pass"], f"http://127.0.0.1:{free_port()}"):
        with pytest.raises(InvalidTool, match="could not be listed"):
            mcp_tools(server)
    with pytest.raises(InvalidTool, match=r"no tool named \['ehco'\]"):
        mcp_tools(STDIO, approval=["ehco"])
    assert servers_alive() == []


@pytest.mark.slow
def test_a_kill_leaves_no_server_behind_and_the_call_in_doubt(api):
    api.always(by_turn(call("stall"), "ok"))
    write(
        "app.py",
        "import stateloop, stateloop.tools as t\n"
        f"print(stateloop.Agent(tools=t.mcp_tools({STDIO!r})).run('go', run_id='r').reason)",
    )
    with start("app.py") as driver:
        until(lambda: lines("ledger"))
        driver.kill()
    assert (python("app.py").stdout, lines("ledger")) == ("in-doubt\n", ["stall"])
    until(lambda: not servers_alive())


@pytest.mark.slow
def test_the_cli_takes_an_mcp_servers_file(api, monkeypatch):
    monkeypatch.setenv("WHO", "world")
    api.script(call("my_server_echo"), "ok")
    servers = {"my server": STDIO | {"env": {"GREETING": "hello ${WHO}"}}, "off": {"command": "x", "disabled": True}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=1), encoding="utf-8-sig", newline="\r\n")
    done = cli("run", "go", "--mcp", "mcp.json")
    assert (done.stdout, "hello world" in done.stderr, servers_alive()) == ("ok\n", True, [])


@pytest.mark.slow
def test_the_cli_says_how_to_part_a_servers_tool_from_a_built_in_one(api):
    Path("mcp.json").write_text(json.dumps({"servers": {"one": STDIO | {"env": {"AS": "calculator"}}}}))
    done = cli("run", "go", "--mcp", "mcp.json")
    assert (done.returncode, "`prefix`" in done.stderr, servers_alive()) == (2, True, [])


@pytest.mark.slow
def test_the_published_filesystem_server(make, tmp_path):
    if not (program := shutil.which("mcp-server-filesystem")):
        missing("npm's @modelcontextprotocol/server-filesystem is not on the PATH")
    note = str(tmp_path / "note.txt")
    steps = call("write_file", path=note, content="kept"), call("read_text_file", path=note), "ok"
    with mcp_tools([program, str(tmp_path)]) as tools:
        assert contents(make(*steps, tools=tools).run("go"))[1] == [{"type": "text", "text": "kept"}]
