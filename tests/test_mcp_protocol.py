"""Whatever an MCP server may list, answer or do."""

import base64
import io
import json
import threading
import time

import jsonschema
import pytest
from fake_mcp import HANG_UP, FakeMcp, Http, listed, result, run_with, text, told
from helpers import contents, results
from PIL import Image

from stateloop import InvalidTool
from stateloop.testing import call
from stateloop.tools import mcp_tools

STRING = {"type": "string"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def shared_mcp():
    server = FakeMcp()
    yield server
    server.stop()


@pytest.fixture
def mcp(shared_mcp):
    shared_mcp.reset()
    return shared_mcp


def encoded(data):
    return base64.b64encode(data).decode()


def picture(form):
    Image.new("RGB", (4, 4)).save(out := io.BytesIO(), form)
    return encoded(out.getvalue())


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///report"} | fields}


def error(code, message, **fields):
    return {"error": {"code": code, "message": message} | fields}


def answered(mcp, answer):
    mcp.answers = [answer]
    with mcp_tools(mcp.url) as tools:
        return run_with(tools)


@pytest.mark.parametrize("is_error", [False, True])
def test_text_and_structured_content_both_arrive(mcp, is_error):
    run = answered(mcp, result(text("2 found"), structuredContent={"ids": [7, 8]}, isError=is_error))
    assert (told(run), results(run)[0].get("is_error", False)) == ('2 found\n{"ids": [7, 8]}', is_error)


@pytest.mark.parametrize(
    ("words", "structured"), [('{"b":1,\n"a":2}', {"a": 2, "b": 1}), ("hi", {"result": "hi"}), ("3", {"result": 3})]
)
def test_structured_content_that_repeats_the_text_is_sent_once(mcp, words, structured):
    assert told(answered(mcp, result(text(words), structuredContent=structured))) == words


@pytest.mark.parametrize(
    ("item", "kind", "words"),
    [
        ({"type": "image", "data": picture("BMP"), "mimeType": "image/bmp"}, "image", "image/webp"),
        ({"type": "image", "data": encoded(b"<svg/>"), "mimeType": "image/svg+xml"}, "document", "<svg/>"),
        ({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}, "text", "audio (audio/wav) left out"),
        ({"type": "resource_link", "uri": "file:///a", "name": "a"}, "text", "file:///a"),
        ({"type": "video", "data": "AAAA"}, "text", "'video' left out"),
        (resource(text="plain"), "document", "file:///report"),
        (resource(text=""), "text", "(empty)"),
        (resource(blob=encoded(b'{"n": 41}'), mimeType="application/json"), "document", "41"),
        (resource(blob=encoded("Größe".encode("utf-16")), mimeType="text/csv"), "document", "Größe"),
        (resource(blob=encoded(b"%PDF-1.4\n")), "document", "application/pdf"),
        (resource(blob=picture("PNG"), mimeType="image/png"), "image", "file:///report"),
        (resource(blob=encoded(bytes(9)), mimeType="application/zip"), "text", "9 bytes) left out"),
        (resource(blob="A"), "text", "not base64"),
    ],
)
def test_every_kind_of_content_arrives_or_is_named(mcp, item, kind, words):
    (content,) = contents(answered(mcp, result(text("first"), item)))
    assert (content[0], content[-1]["type"]) == (text("first"), kind)
    assert words in json.dumps(content, ensure_ascii=False)


def test_an_error_keeps_the_text_of_a_resource(mcp):
    assert "line 3" in told(answered(mcp, result(resource(text="line 3"), isError=True)))


def test_any_name_is_mapped_to_one_that_never_changes(mcp):
    mcp.tools = [listed("session.open")]
    with mcp_tools(mcp.url) as alone:
        assert alone[0].name == "session_open_d6fa5c"
    names = ["session_open", "session/open", "session.open", "x" * 128, "x" * 127 + "y", "größe"]
    mcp.tools = [listed(name) for name in names]
    with mcp_tools(mcp.url) as tools, mcp_tools(mcp.url, prefix="a.") as prefixed:
        assert (tools[0].name, tools[2].name) == ("session_open", alone[0].name)
        run_with(tools + prefixed, *(call(tool.name) for tool in tools + prefixed))
    assert [name for name, _ in mcp.calls] == names * 2


@pytest.mark.parametrize("name", ["session.open", "session_open_d6fa5c"])
def test_a_choice_finds_a_renamed_tool_by_either_name(mcp, name):
    mcp.tools = [listed("session.open"), listed("session_open"), listed("other")]
    with mcp_tools(mcp.url, only=[name, "session_open"], approval=[name], defer_loading=[name]) as tools:
        assert [(t.approval, t.definition.get("defer_loading")) for t in tools] == [(True, True), (False, None)]


@pytest.mark.parametrize("option", ["only", "approval", "idempotent", "defer_loading"])
def test_a_name_that_matches_nothing_is_an_error(mcp, option):
    mcp.tools = [listed("session.open")]
    with pytest.raises(InvalidTool, match=r"no tool named \['session_open'\]. It has \['session.open'\]"):
        mcp_tools(mcp.url, **{option: ["session_open"]})


def test_parameters_are_renamed_there_and_back(mcp):
    properties = {"$filter": STRING, "$top": {"type": "integer"}, "_top": STRING, "p" * 70: True}
    mcp.tools = [listed("work", properties=properties, required=["$filter"])]
    with mcp_tools(mcp.url) as tools:
        schema = tools[0].definition["input_schema"]
        arguments = dict(zip(schema["properties"], ["a", 1, "b", None], strict=True))
        run = run_with(tools, call("work", **arguments), call("work", _filter=3))
    assert (schema["required"], results(run)[1]["is_error"]) == (["_filter"], True)
    assert mcp.calls == [("work", {"$filter": "a", "$top": 1, "_top": "b", "p" * 70: None})]


@pytest.mark.parametrize("arguments", [{"_filter": "a", "$filter": "b"}, {"$filter": "b"}])
def test_a_renamed_parameter_is_refused_under_the_servers_name_before_approval(mcp, arguments):
    mcp.tools = [listed("work", properties={"$filter": STRING})]
    with mcp_tools(mcp.url, approval=True) as tools:
        run = run_with(tools, call("work", **arguments))
    assert (run.state, mcp.calls) == ("finished", [])
    assert "give it only as `_filter`" in told(run)


def test_names_inside_a_parameter_reach_the_server_as_they_are(mcp):
    mcp.tools = [listed("work", properties={"$filter": STRING, "inner": {"$ref": "#"}})]
    inner = {"_filter": "a", "$filter": "b"}
    with mcp_tools(mcp.url) as tools:
        run_with(tools, call("work", inner=inner))
    assert mcp.calls == [("work", {"inner": inner})]


A = {"properties": {"a": STRING}, "required": ["a"]}
B = {"properties": {"b": STRING}, "required": ["b"]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"anyOf": [A, B]}, {"b": "x"}, {}),
        ({"oneOf": [A, B]}, {"a": "x"}, {"a": "x", "b": "x"}),
        ({"allOf": [A, {"$ref": "#/$defs/B"}], "$defs": {"B": B}}, {"a": "x", "b": "x"}, {"a": "x"}),
        ({"$ref": "#/definitions/A", "definitions": {"A": A}}, {"a": "x"}, {"a": 1}),
        ({"anyOf": [A, {"properties": {"b": {"$ref": "#/anyOf/0"}}}]}, {"b": {"a": "x"}}, {"b": {}}),
        ({"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}}, {"a": "é"}, {"a": 1}),
        ({"properties": {"a": {"items": [STRING], "additionalItems": False}}}, {"a": ["x"]}, {"a": ["x", "y"]}),
        ({"properties": {"a": {"minimum": 1, "exclusiveMinimum": True}}}, {"a": 2}, {"a": 1}),
        ({"properties": {"a": {"$ref": "urn:elsewhere"}, "b": STRING}}, {"a": 2}, {"b": 1}),
    ],
)
def test_any_schema_is_shown_to_the_model_and_still_checked(mcp, schema, good, bad):
    mcp.tools = [listed("work", **schema)]
    with mcp_tools(mcp.url) as tools:
        run_with(tools, call("work", **bad), call("work", **good))
    shown = tools[0].definition["input_schema"]
    assert mcp.calls == [("work", good)]
    assert good.keys() <= shown["properties"].keys()
    if "urn:" not in str(schema):
        jsonschema.validate(good, shown)


def test_a_definition_that_the_api_takes_is_not_touched(mcp):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"items": {"default": {"items": []}}}}
    mcp.tools = [listed("work", **schema)]
    with mcp_tools(mcp.url) as (tool,):
        assert tool.definition == {"name": "work", "description": "", "input_schema": mcp.tools[0]["inputSchema"]}


def test_an_unusable_tool_is_reported_and_the_rest_work(mcp, caplog):
    mcp.tools = [
        listed("typo", properties={"a": {"type": "text"}}),
        listed("list", type="array"),
        listed("task") | {"execution": {"taskSupport": "required"}},
        {"name": "work", "inputSchema": {}, "outputSchema": {"type": "array"}},
        listed("work"),
    ]
    with mcp_tools(mcp.url, approval=["typo"]) as tools:
        assert (len(tools), told(run_with(tools)), sorted(tools.unusable)) == (1, "done", ["list", "task", "typo"])
    assert "'typo' is left out: its input_schema is not valid" in caplog.text
    with pytest.raises(InvalidTool, match="'list' cannot be used"):
        mcp_tools(mcp.url, only=["list"])


@pytest.mark.parametrize("url", ["url", "sse_url"])
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (error(-32603, "no such order", data={"id": 7}), '-32603: no such order {"id": 7}'),
        (error(-32000, "out of stock"), "out of stock"),
        (error(-32602, "no receipt"), "no receipt"),
        (Http(503, "busy"), "HTTP 503"),
        (Http(401, "session timed out"), "HTTP 401 Unauthorized. session timed out"),
        (Http(429, "slow down", {"Retry-After": "7"}), "HTTP 429 Too Many Requests (Retry-After: 7). slow down"),
        (Http(500, json.dumps({"jsonrpc": "2.0", "id": None} | error(-32603, "disk full")), JSON), "disk full"),
        ({"result": {"content": "words"}}, "do not repeat it"),
    ],
)
def test_a_definite_error_says_why_and_keeps_the_session(mcp, url, answer, words):
    mcp.answers = [answer]
    with mcp_tools(getattr(mcp, url)) as tools:
        run = run_with(tools, call("work"), call("work"))
    assert (run.state, results(run)[0]["is_error"], told(run, 1), mcp.opened) == ("finished", True, "done", 1)
    assert words in told(run)
    assert "NotRun" not in told(run)


@pytest.mark.parametrize(
    "answers",
    [
        [HANG_UP],
        [Http(504)],
        [Http(408)],
        [Http(503, "upstream connect error or disconnect/reset before headers")],
        [Http(202)],
        [Http(200, "<html>", {"Content-Type": "text/html"})],
        [Http(200, '{"cut', JSON)],
        [Http(200, "", {"Content-Type": "text/event-stream"})],
        [Http(307, "", {"Location": "/mcp"}), HANG_UP],
        [error(-32001, "Request timed out")],
    ],
)
def test_an_unknown_outcome_is_in_doubt_and_never_repeated(mcp, answers):
    mcp.answers = list(answers)
    with mcp_tools(mcp.url) as tools:
        assert (run_with(tools).reason, len(mcp.calls)) == ("in-doubt", len(answers))
        assert (told(run_with(tools)), mcp.opened) == ("done", 1)


@pytest.mark.parametrize("refusal", [Http(404), Http(400, "Bad Request: No valid session ID provided")])
def test_an_expired_session_is_opened_again_and_each_call_runs_once(mcp, refusal):
    mcp.unknown_session = refusal
    with mcp_tools(mcp.url) as tools:
        mcp.forget_sessions()
        run = run_with(tools, [call("work", n=n) for n in range(8)])
    assert (sorted(arguments["n"] for _, arguments in mcp.calls), mcp.opened) == (list(range(8)), 2)
    assert "ran in a new one" in str(contents(run))
    assert not any(block.get("is_error") for block in results(run))


def test_a_call_under_way_outlives_the_end_of_its_session(mcp):
    second_ran = threading.Event()

    def slow():
        mcp.forget_sessions()
        others.start()
        second_ran.wait(20)
        return result(text("slow"))

    mcp.answers = [slow]
    with mcp_tools(mcp.url) as tools:
        others = threading.Thread(target=lambda: (run_with(tools), second_ran.set()))
        assert (told(run_with(tools)), len(mcp.calls), mcp.opened) == ("slow", 2, 2)


NO_RECEIPT = Http(404, '{"jsonrpc": "2.0", "id": REQUEST_ID, "error": {"code": -32602, "message": "No receipt"}}', JSON)


@pytest.mark.parametrize("url", ["url", "sse_url"])
@pytest.mark.parametrize("answer", [NO_RECEIPT, Http(404), Http(400, "Invalid session at the checkout")])
def test_a_handlers_own_refusal_is_not_taken_for_an_expired_session(mcp, url, answer):
    mcp.answers = [answer]
    with mcp_tools(getattr(mcp, url)) as tools:
        assert f"HTTP {answer.status}" in told(run_with(tools))
        assert (told(run_with(tools)), len(mcp.calls), mcp.opened) == ("done", 2, 1)


def test_a_session_that_ends_with_a_handlers_refusal_leaves_a_doubt(mcp):
    mcp.answers = [lambda: mcp.forget_sessions() or NO_RECEIPT]
    with mcp_tools(mcp.url) as tools:
        assert (run_with(tools).reason, len(mcp.calls)) == ("in-doubt", 1)
        assert told(run_with(tools)) == "done"


def test_a_server_that_ends_every_session_is_not_tried_for_ever(mcp):
    mcp.answers = [lambda: mcp.forget_sessions() or Http(404)] * 5
    with mcp_tools(mcp.url) as tools:
        assert ("HTTP 404" in told(run_with(tools)), len(mcp.calls)) == (True, 2)


@pytest.mark.parametrize("url", ["url", "sse_url"])
def test_a_server_that_is_down_is_an_error_and_works_again_after_a_restart(url):
    first = FakeMcp()
    with mcp_tools(getattr(first, url)) as tools:
        first.stop()
        time.sleep(0.2)
        assert "ConnectError" in told(run_with(tools))
        second = FakeMcp(first.server_port)
        assert (told(run_with(tools)).startswith("done"), len(second.calls)) == (True, 1)
    second.stop()


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_server_that_wants_a_token_says_so_at_once(mcp, kind):
    mcp.refusal = Http(401)
    with pytest.raises(InvalidTool, match=r"HTTP 401.*`headers`"):
        mcp_tools({"type": kind, "url": mcp.url})


def test_a_server_in_this_process_works():
    from mcp.server import MCPServer

    server = MCPServer("sums")

    @server.tool(name="math.add")
    def add(a: int, b: int) -> int:
        return a + b

    with mcp_tools(server) as tools:
        assert told(run_with(tools, call(tools[0].name, a=1, b=2))) == "3"
