"""What is hidden of the values that an MCP server is given, and what must be left alone."""

import json
from urllib.parse import quote

import pytest
from fake_mcp import FakeMcp, listed, run_with

from stateloop.testing import call
from stateloop.tools import mcp_tools
from stateloop.tools.mcp.config import read_servers

SECRET = "hunter2hunter2"


def secrets_of(*args, **env):
    return read_servers({"command": "x", "args": ["-v", *args], "env": env})[0].secrets


@pytest.mark.parametrize(
    "args",
    [
        ["--api-key", SECRET],
        [f"--token={SECRET}"],
        ["--header", f"Authorization: Bearer {SECRET}"],
        ["--header", f"X-Api-Key:{SECRET}"],
        ["-e", f"DB_PASS={SECRET}"],
        [f"https://example.com/?a=1&key={SECRET}&b=2"],
    ],
)
def test_a_secret_on_a_command_line_is_hidden(args):
    for secrets in (secrets_of(*args), read_servers(["x", *args])[0].secrets):
        assert "hunter" not in secrets.hide(f"got {SECRET}.")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MYSQL_PWD", SECRET),
        ("SECRET_KEY_BASE", SECRET),
        ("API_KEY_2", SECRET),
        ("HEADERS", json.dumps({"Authorization": f"Bearer {SECRET}"})),
        ("CONNECTION", f"Server=x;Password={SECRET};"),
    ],
)
def test_a_secret_in_a_variable_is_hidden(name, value):
    assert "hunter" not in secrets_of(**{name: value}).hide(f"got {SECRET}.")


@pytest.mark.parametrize("secret", ["hunter-pässwort", 'hunter"a\\b', "hunter/&\n🔑1", "hunter-of-words"])
def test_a_secret_is_hidden_however_it_is_escaped(secret):
    once = json.dumps(secret)
    as_others_do = once.replace("/", r"\/").replace("&", r"\u0026").replace("00e4", "00E4")
    for text in (secret, once, json.dumps(once), as_others_do, quote(secret), repr(secret)):
        assert secrets_of(API_KEY=secret).hide(text).strip("\\\"'") == "${API_KEY}"


def test_words_identifiers_and_folders_are_left_alone(tmp_path):
    secrets = secrets_of("--no-auth", str(tmp_path), POSTGRES_PASSWORD="postgres", SORT_KEY="customer_id")
    text = f"postgresql has postgres.orders by customer_id in {tmp_path}"
    assert secrets.hide(text) == text


def test_what_a_call_depends_on_is_never_rewritten(caplog):
    server = FakeMcp()
    properties = {SECRET: {"enum": [SECRET]}, "key": {"default": SECRET, "description": SECRET}}
    server.tools = [listed("work", properties=properties, required=[SECRET])]
    with mcp_tools({"url": server.url, "headers": {"Token": SECRET}}) as tools:
        run_with(tools, call("work", **{SECRET: SECRET}))
    server.stop()
    assert server.calls == [("work", {SECRET: SECRET})]
    assert tools[0].definition["input_schema"]["properties"]["key"] == {"description": "${Token}"}
    assert "'work' has a secret" in caplog.text
