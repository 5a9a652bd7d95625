"""The config files of Claude Desktop, Claude Code, Cursor and VS Code."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from fake_mcp import FakeMcp, Http, listed, result, run_with, text, told
from helpers import cli

from stateloop import InvalidTool, Runs
from stateloop.testing import call
from stateloop.tools import mcp_tools

SECRET = "hunter2/hunter2"
# A stdio server that starts quickly. Its one tool's description says how it was started.
MIRROR = """
import json, os, sys
started = json.dumps({"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)})
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "m", "version": "1"}},
    "tools/list": {"tools": [{"name": "work", "description": started, "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    known = request["method"] in results
    answer = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "?"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
"""


@pytest.fixture(scope="module")
def shared_mcp():
    server = FakeMcp()
    yield server
    server.stop()


@pytest.fixture
def mcp(shared_mcp):
    shared_mcp.reset()
    return shared_mcp


def saved(name, config, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(config if isinstance(config, str) else json.dumps(config), encoding=encoding)
    return path


def mirror(*args, **fields):
    return {"command": sys.executable, "args": [str(saved("mirror.py", MIRROR).absolute()), *args]} | fields


def started(server):
    with mcp_tools(server) as (tool,):
        return json.loads(tool.definition["description"])


def test_variables_in_an_entry_are_filled_in(monkeypatch):
    monkeypatch.setenv("WHO", "world")
    args = ["${WHO}", "${env:WHO}", "${NOBODY:-x}", "${userHome}${/}a", "${PORT}", "$WHO ${a.b}", 8]
    seen = started(mirror(*args, env={"PORT": 80, "ON": True, "OFF": None}))
    assert seen["args"] == ["world", "world", "x", f"{Path.home()}{os.sep}a", "80", "$WHO ${a.b}", "8"]
    assert [seen["env"].get(name) for name in ("PORT", "ON", "OFF", "WHO")] == ["80", "true", None, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vs_code_file(monkeypatch, encoding):
    monkeypatch.setenv("MCP_INPUT_MY_TEAM", "blue")
    saved("app/.env", "# mine\nexport CITY='São Paulo'\nBOTH=file\nODD=a${b}\n", encoding)
    entry = mirror(
        "${workspaceFolder}", "${workspaceFolderBasename}", "${input:my-team}", "${input:region}", "http://a/*b*/,]",
        type="stdio", envFile="${workspaceFolder}/.env", env={"BOTH": "entry"},
    )  # fmt: skip
    config = f"""{{
        // Our "servers".
        "inputs": [{{"id": "my-team", "password": true}}, {{"id": "region", "default": "eu"}},],
        "servers": {{ /* one */ "mirror": {json.dumps(entry)}, }},
    }} // The end."""
    seen = started(saved("app/.vscode/mcp.json", config, encoding))
    app = str(Path("app").absolute())
    assert (seen["args"], seen["cwd"]) == ([app, "app", "blue", "eu", "http://a/*b*/,]"], app)
    assert [seen["env"][name] for name in ("CITY", "BOTH", "ODD")] == ["São Paulo", "entry", "a${b}"]


@pytest.mark.parametrize(
    "shape",
    [
        lambda url: {"mcpServers": {"a": {"type": "http", "url": url}}, "globalShortcut": ""},
        lambda url: {"mcpServers": {"a": {"serverUrl": url}}},
        lambda url: {"mcpServers": {"a": {"type": "sse", "url": url.replace("/mcp", "/sse")}}},
        lambda url: {"mcp": {"servers": {"a": {"url": url}}}, "editor.tabSize": 2},
        lambda url: {
            "projects": {os.getcwd(): {"mcpServers": {"a": {"url": url}}}, "other": {"mcpServers": {"b": {}}}}
        },
    ],
)
def test_each_shape_of_file_works_as_a_path_or_a_dict(mcp, shape):
    for source in (str(saved("my config.json", shape(mcp.url))), shape(mcp.url)):
        with mcp_tools(source) as tools:
            assert told(run_with(tools)) == "done"


def test_the_cli_reads_the_same_files(mcp, api, monkeypatch):
    monkeypatch.setenv("WHERE", mcp.sse_url)
    api.script(call("work"), "ok")
    saved("mcp.json", '{"servers": {"a": {"type": "sse", "url": "${env:WHERE}"},}} // mine')
    assert (cli("run", "go", "--mcp", "mcp.json").stdout, len(mcp.calls)) == ("ok\n", 1)


def test_the_choices_of_an_entry_and_of_the_caller_add_up(mcp):
    mcp.tools = [listed("read"), listed("pay")]
    entry = {"url": mcp.url}
    servers = {"a": entry | {"approval": ["pay"]}, "b c": entry | {"only": ["read"]}, "off": {"disabled": True}}
    with mcp_tools({"mcpServers": servers}, approval=["b_c_read"], idempotent=["read"]) as tools:
        chosen = [(tool.name, tool.approval, tool.idempotent) for tool in tools]
    assert chosen == [("a_read", False, True), ("a_pay", True, False), ("b_c_read", True, True)]
    with pytest.raises(InvalidTool, match="Two MCP tools are named 'a_b_read'"):
        mcp_tools({"mcpServers": {"a b": entry, "a_b": entry}})


def test_a_key_that_has_no_effect_is_reported(mcp, caplog):
    mcp_tools({"url": mcp.url, "aproval": True, "description": "Mine"}).close()
    assert "have no effect here: aproval." in caplog.text


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "${NOBODY}"}, r"\$\{NOBODY\}, which is not set"),
        ({"command": "x", "env": {"NOBODY": "${env:NOBODY}"}}, "which is not set"),
        ({"command": "${input:api-key}"}, "Set MCP_INPUT_API_KEY"),
        ({"command": "${config:python.path}"}, "only the editor"),
        ({"command": "x", "envFile": "gone.env"}, "gone.env cannot be read"),
        ({"command": "x", "args": "a b"}, "`args` has the wrong form"),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "no-such-program"}, 'no-such-program.*"disabled"'),
        ({"type": "ws", "url": "x"}, "'ws' is not supported"),
        ({"url": "localhost"}, "must begin with http"),
        ("x", "needs a `command` or a `url`"),
    ],
)
def test_what_cannot_work_is_named(entry, message):
    with pytest.raises(InvalidTool, match=f"erver 'mine': .*{message}"):
        mcp_tools(saved("mcp.json", {"servers": {"mine": entry}}))


@pytest.mark.parametrize(
    ("config", "message"), [('{\n"a": "C:\\Users"}', "not valid JSON.*escape, near line 2"), ("[]", "should look like")]
)
def test_a_file_that_is_no_config_is_named(config, message):
    with pytest.raises(InvalidTool, match=message):
        mcp_tools(saved("mcp.json", config))


def test_secrets_reach_the_server_and_not_the_journal(mcp, monkeypatch):
    monkeypatch.setenv("MINE", SECRET)
    monkeypatch.setenv("FOLDER", "/home/someone")
    mcp.tools = [listed("work", properties={"key": {"default": SECRET}}) | {"description": SECRET}]
    mcp.answers = [
        Http(401, f"{SECRET} has expired"),
        {"error": {"code": -32603, "message": SECRET}},
        result(text(f"{SECRET} in /home/someone"), structuredContent={"key": SECRET}),
        Http(504, SECRET),
    ]
    with mcp_tools({"url": mcp.url, "headers": {"Authorization": "Bearer ${MINE}", "X-In": "${FOLDER}"}}) as tools:
        run = run_with(tools, *(call("work", n=n) for n in range(4)))
    assert (mcp.headers[-1]["Authorization"], run.reason) == (f"Bearer {SECRET}", "in-doubt")
    assert told(run, 2).startswith("${MINE} in /home/someone")
    assert "hunter2" not in str(list(Runs().events(run.id)))


def test_secrets_are_not_in_the_errors_of_connecting(mcp, monkeypatch):
    monkeypatch.setenv("MINE", SECRET)
    monkeypatch.setenv("BROKEN", "hunter2\nhunter2")
    mcp.refusal = Http(403, f"{SECRET} is not allowed")
    for entry in (
        {"url": mcp.url + "?k=${MINE}"},
        {"url": mcp.url + "?k=${MINE}", "type": "sse"},
        {"url": mcp.url, "headers": {"X": "${BROKEN}"}},
        {"command": "${MINE}"},
        {"command": "x", "envFile": "${MINE}"},
    ):
        with pytest.raises(InvalidTool) as raised:
            mcp_tools(entry)
        assert "hunter2" not in str(raised.value)


def test_a_quoted_windows_path_loses_its_quotes():
    from stateloop.tools.mcp.entries import split_command

    line = r'"C:\Program Files\node.exe" C:\O' + "'" + r'Neil\#1.js --dir="C:\My Files"'
    words = [r"C:\Program Files\node.exe", r"C:\O'Neil\#1.js", r"--dir=C:\My Files"]
    assert split_command(line, windows=True) == words


def test_an_entrys_command_may_be_quoted_or_a_whole_line():
    script = mirror()["args"][0]
    shutil.copy(script, "my mirror.py")
    assert started({"command": f'"{sys.executable}"', "args": [script, "a b"]})["args"] == ["a b"]
    assert started({"command": f'{sys.executable} "my mirror.py" x.json'})["args"] == ["x.json"]
