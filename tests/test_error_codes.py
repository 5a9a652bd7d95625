"""Every error that the SDK knows has its place: the run waits, repairs its history, or fails with a way on."""

import base64
import io
import json
from pathlib import Path

import anthropic
import pytest
from anthropic._error_classes import ERROR_CLASSES
from fake_api import Raw, sse
from helpers import assert_replays, cli, contents
from PIL import Image

from stateloop import Agent, InvalidRecording, Limits, Runs, tool
from stateloop.engine.model import error_codes as codes
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking

STATUS = {code: status for status, code in ERROR_CLASSES if code}
PLACES = (codes.PASSING, codes.TOO_LARGE, codes.FAULTS, codes.OUTSIDE, codes.IN_SETUP)
OTHER_ENDPOINTS = Path(__file__).with_name("other_endpoints_codes.txt").read_text(encoding="utf-8").splitlines()[1:]
BY_STATUS = {
    "waits": {408, 409, 429, 499, 503, 504, 529},
    "shrinks": {413},
    "fails": {400, 401, 402, 403, 404, 412, 422, 431, 501},
}
URL = {"type": "image", "source": {"type": "url", "url": "https://example.test/old.png"}}
FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
PDF = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(b"%PDF-1").decode()},
}
REFERENCE = {"type": "tool_reference", "tool_name": "fetch"}
HELD = {"media": URL, "urls": URL, "files": FILE, "documents": PDF, "tool-references": REFERENCE}


def picture():
    data = io.BytesIO()
    Image.new("RGB", (1, 1)).save(data, "PNG")
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data.getvalue()}}


def fetching(*results):
    left = list(results)
    return [tool(lambda: left.pop(0), name="fetch")]


def error_of(code, **details):
    return api_error(STATUS[code], "It cannot be used.", code=code, **details)


def test_each_code_and_class_of_the_sdk_is_placed_once():
    assert sorted([*(code for place in PLACES for code in place), *OTHER_ENDPOINTS]) == sorted(STATUS)
    assert {status for status, code in ERROR_CLASSES if not code} == set().union(*BY_STATUS.values())
    # `sdk.py` places the rest: any with a status goes by that, those of connections pass, and all others last.
    plain = {name for name, kind in vars(anthropic._exceptions).items() if isinstance(kind, type)}
    plain = {name for name in plain if name.endswith("Error")} - {kind.__name__ for kind in ERROR_CLASSES.values()}
    assert plain == {
        "AnthropicError", "APIError", "APIStatusError", "InternalServerError", "APIConnectionError", "APITimeoutError",
        "RetryableError", "CredentialsError", "IdentityTokenFileError", "APIResponseValidationError",
        "APIWebhookValidationError", "DeadlineExceededError", "RequestTooLargeError",
    }  # fmt: skip


@pytest.mark.parametrize(("way", "status"), [(way, status) for way in BY_STATUS for status in sorted(BY_STATUS[way])])
def test_a_status_alone(make, api, way, status):
    summary = ["Summary."] if way == "shrinks" else []
    agent = make(call("fetch"), api_error(status), *summary, "Done", tools=fetching("seen"))
    run = agent.run("go")
    assert (run.state, "Summary." in str(run.messages)) == ("failed" if way == "fails" else "finished", bool(summary))
    assert agent.resume(run.id).output == "Done"


@pytest.mark.parametrize("code", sorted(codes.PASSING))
def test_a_passing_error_is_waited_out(make, code):
    assert make(error_of(code), "Done").run("go").output == "Done"


@pytest.mark.parametrize("code", sorted(codes.TOO_LARGE))
def test_a_request_that_is_too_large_is_compacted(make, code):
    run = make(call("fetch"), error_of(code), "Summary.", "Done", tools=fetching("seen")).run("go")
    assert (run.output, "Summary." in str(run.messages[0])) == ("Done", True)


@pytest.mark.parametrize("code", sorted(codes.OUTSIDE))
def test_a_cause_outside_the_run_fails_at_once_and_resumes(make, api, code):
    agent = make(error_of(code), "Done")
    run = agent.run("go")
    assert (run.reason, code in run.detail, "adopt" in run.explain(), len(api.raw)) == ("api-error", True, False, 1)
    assert agent.resume(run.id).output == "Done"


@pytest.mark.parametrize("code", sorted(codes.IN_SETUP | codes.FAULTS.keys() - {"document_text_limit_exceeded"}))
def test_a_cause_in_the_setup_names_adopt_and_that_works(make, api, code):
    api.always(lambda request: error_of(code) if "metadata" in request else "Done")
    run = make(params={"metadata": {"user_id": "u"}}).run("go")
    assert (run.reason, "adopt=True" in run.explain(), len(api.raw)) == ("api-error", True, 1)
    assert make().resume(run.id).reason == "api-error"
    assert make().resume(run.id, adopt=True).output == "Done"


@pytest.mark.parametrize("code", sorted(codes.FAULTS))
def test_what_the_api_refuses_in_the_history_becomes_a_note(make, api, code):
    fault = codes.FAULTS[code]
    compaction = [{"type": "compaction", "content": "So far."}] if fault == "compaction" else []
    first = reply(thinking(), *compaction, call("fetch"))
    agent = make(first, error_of(code), [thinking(), "Done"], tools=fetching(HELD.get(fault, "seen")))
    run = agent.run("go")
    sent = json.dumps(api.requests[-1]["messages"])
    assert (run.output, f"left out, since the API answered {STATUS[code]} {code}" in sent) == ("Done", True)
    assert f'"type": "{HELD.get(fault, {"type": "compaction"})["type"]}"' not in sent
    assert_replays(agent, run.id)


def test_only_the_blocks_in_paths_go_and_the_tool_is_not_run_again(make, api):
    refused = error_of("media_download_failed", paths=["messages.0.content.1", "messages.2.content.0.content.1"])
    agent = make(call("fetch"), call("fetch"), refused, "Done", tools=fetching([picture(), URL], [URL]))
    run = agent.run(["Look.", URL], run_id="r")
    kinds = [[block["type"] for block in content] for content in (run.messages[0]["content"], *contents(run))]
    assert (run.output, kinds) == ("Done", [["text", "text"], ["image", "text"], ["image"]])
    assert "https://example.test/old.png left out" in contents(run)[0][1]["text"]
    assert agent.run(["Look.", URL], run_id="r") == run == Runs().get("r")
    assert Runs().trace("r").calls[0].content[1] == URL
    assert "changed 2 parts of the history" in cli("show", "r").stdout


def test_with_no_paths_the_newest_go_first(make, api):
    refused = error_of("document_text_limit_exceeded")
    agent = make(call("fetch"), call("fetch"), refused, refused, "Done", tools=fetching([PDF], [PDF]))
    assert agent.run("go").output == "Done"
    assert [json.dumps(request).count("application/pdf") for request in api.requests] == [0, 1, 2, 1, 0]


def test_a_repaired_prompt_stays_repaired_after_a_compaction(make, api):
    full = reply(call("fetch"), usage={"input_tokens": 950_000, "output_tokens": 1})
    agent = make(error_of("media_download_failed"), full, "Summary.", "Done", tools=fetching("seen"))
    assert agent.run(["Look.", URL]).output == "Done"
    assert [block["type"] for block in api.requests[-1]["messages"][0]["content"]] == ["text"] * 3


def test_repairs_are_bounded(make, api):
    def refuse_one(request):
        kinds = [block["type"] for block in request["messages"][0]["content"]]
        return error_of("media_download_failed", paths=[f"messages.0.content.{kinds.index('image')}"])

    api.always(refuse_one)
    run = make().run([URL] * 20)
    assert (run.reason, len(api.raw), "has been mended" in run.detail) == ("api-error", 6, True)
    assert_replays(make(), run.id)


@pytest.mark.parametrize(
    ("status", "text", "held"),
    [
        (400, "messages.2.content.0.tool_result.content.0.image.source.base64: image exceeds 5 MB maximum", URL),
        (400, "Unable to download the file. Please verify the URL and try again.", URL),
        (400, "This URL is disallowed by the website's robots.txt file.", URL),
        (400, "A maximum of 100 PDF pages may be provided.", PDF),
        (404, "File not found: file_1", FILE),
        (400, "Tool reference 'fetch' not found in available tools", REFERENCE),
        (500, "image input is not supported - hint: provide the mmproj", URL),
    ],
)
def test_errors_with_no_code_are_known_by_their_text(make, status, text, held):
    run = make(call("fetch"), api_error(status, text), "Done", tools=fetching([held])).run("go")
    assert (run.output, "left out" in str(contents(run))) == ("Done", True)


@pytest.mark.parametrize(
    "text",
    [
        "See the documentation on images.",
        "tools: exceeds the maximum of 20 strict tools",
        "tools.0.input_schema: the compiled grammar is too large",
        "Your credit balance is too low: this request would exceed it.",
    ],
)
def test_an_unrelated_error_removes_nothing(make, text):
    run = make(call("fetch"), api_error(400, text), tools=fetching([URL])).run("go")
    assert (run.reason, contents(run)) == ("api-error", [[URL]])


def test_thinking_that_is_bound_elsewhere_is_dropped_once(make, api):
    bound = api_error(400, "messages.1.content.0: this thinking block is bound to a different conversation")
    agent = make([thinking(), call("fetch")], bound, "Done", tools=fetching("seen", "seen"))
    run = agent.run("go")
    assert (run.output, ["thinking" in str(request["messages"]) for request in api.requests[1:]]) == ("Done", [1, 0])
    assert_replays(agent, run.id)
    api.raw.clear()
    assert (make([thinking(), call("fetch")], bound, bound).run("go").reason, len(api.raw)) == ("api-error", 3)


def test_an_id_that_comes_again_in_a_later_reply_is_changed_if_the_endpoint_refuses_it(make, api):
    def strict(request):
        ids = [b["id"] for m in request["messages"] if m["role"] == "assistant" for b in m["content"]]
        if len(set(ids)) < len(ids):
            return api_error(400, "messages.3.content.0: `tool_use` ids must be unique")
        return call("fetch") | {"id": "call_0"} if len(ids) < 8 else "Done"

    api.always(strict)
    run = make(tools=fetching(*"abcdefgh")).run("go")
    assert (run.output, contents(run)) == ("Done", list("abcdefgh"))


LLAMA = {"error": {"message": "request (710 tokens) is too big", "type": "exceed_context_size_error", "n_ctx": 512}}


@pytest.mark.parametrize(
    "overflow",
    [
        api_error(400, "Input tokens exceeded the configured limit"),
        api_error(400, "The input token count (9) exceeds the maximum number of tokens allowed"),
        api_error(500, "the request exceeds the available context size"),
        api_error(500, "Context size has been exceeded."),
        api_error(400, "This model's maximum prompt length is 500 but the request contains 900 tokens."),
        api_error(400, "Your request exceeded model token limit: 500"),
        api_error(400, "prompt token count of 900 exceeds the limit of 500"),
        api_error(400, "Range of input length should be [1, 500]"),
        Raw(json.dumps(LLAMA), 400),
        sse([{"type": "error", "error": {"type": "api_error", "message": "prompt is too long"}}]),
    ],
)
def test_an_overflow_in_other_words_leads_to_compaction(make, overflow):
    agent = make(call("fetch"), overflow, "Summary.", "Done", tools=fetching("seen"))
    run = [*agent.stream("go")][-1]
    assert (run.output, "Summary." in str(run.messages[0])) == ("Done", True)
    assert run.window.size <= 512


def test_a_rate_limit_or_a_timeout_is_no_overflow(make):
    slow = [api_error(status, "Input tokens exceeded your rate limit per minute") for status in (429, 500)]
    slow.append(api_error(500, "context deadline exceeded"))
    run = make(call("fetch"), *slow, "Done", tools=fetching("seen")).run("go")
    assert (run.output, contents(run)) == ("Done", ["seen"])


def test_a_run_stuck_in_a_server_call_can_be_cancelled_and_moved():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    model = ScriptedModel([reply(search, stop_reason="pause_turn"), api_error(400), "Done"])
    server_tool = {"type": "web_search_20250305", "name": "web_search"}
    run = Agent(tools=[server_tool], client=model, limits=Limits(max_steps=9)).run("go")
    Runs().cancel(run.id)
    assert Agent(client=model).resume(run.id, adopt=True, message="Without it").output == "Done"


def test_a_download_that_fails_leaves_what_is_not_downloaded(make):
    run = make(call("fetch"), error_of("media_download_failed"), "Done", tools=fetching([picture(), PDF])).run([URL])
    assert ([block["type"] for block in contents(run)[0]], run.output) == (["image", "document"], "Done")


@pytest.mark.parametrize(
    "text",
    [
        "input length and `max_tokens` exceed context limit: 100 + 16000 > 8000",
        "This model's maximum context length is 8000 tokens. Got 100 in the messages, 16000 in the completion",
        "max_tokens: 16000 > 8000, which is the maximum allowed number of output tokens",
    ],
)
def test_a_max_tokens_that_the_model_cannot_take_is_named_and_lowering_it_works(make, api, text):
    api.always(lambda request: api_error(400, text) if request["max_tokens"] > 7_000 else "Done")
    run = make().run("go")
    assert (run.reason, "lower max_tokens" in run.explain()) == ("api-error", True)
    assert make().resume(run.id, limits=Limits(max_tokens=1_000)).output == "Done"


def test_a_run_that_did_not_fit_asks_again_when_it_is_resumed(make, api):
    api.window = 100
    agent = make("Done")
    run = agent.run("word " * 2_000)
    api.window = None
    again = agent.resume(run.id)
    assert (run.reason, again.output, again.messages[0]) == ("context", "Done", run.messages[0])
    assert_replays(agent, run.id)


def test_an_export_whose_repair_would_break_the_history_is_refused(make):
    make(call("fetch"), error_of("media_download_failed"), "Done", tools=fetching([URL])).run("go", run_id="r")
    text = b"".join(Runs().export_lines("r")).decode()
    Path("r.jsonl").write_text(text.replace('"2.content.0.content.0":', '"1.content":'), encoding="utf-8")
    with pytest.raises(InvalidRecording, match="malformed"):
        Runs(":memory:").load("r.jsonl")
