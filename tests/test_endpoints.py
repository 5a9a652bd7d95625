"""Replies as gateways, local servers and the API's newer features really give them."""

import json
import typing
from datetime import timedelta

import pytest
from anthropic.types import ContentBlock, RawContentBlockDelta
from anthropic.types.beta import BetaContentBlock, BetaRawContentBlockDelta
from fake_api import events_of, sse
from helpers import assert_replays, cli, contents, missing
from pydantic import BaseModel
from test_clients import client_of
from test_error_codes import fetching, picture
from test_recordings import FOLDER, RECORDINGS, served

from stateloop import Agent, Limits, Runs, tool
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking

FULL = {"input_tokens": 950_000, "output_tokens": 1}
NEVER = "Never email the customer."


def types_of(*unions):
    kinds = [kind for union in unions for kind in typing.get_args(typing.get_args(union)[0])]
    return {typing.get_args(kind.model_fields["type"].annotation)[0] for kind in kinds}


# Blocks

# These need no word from us: they are the API's own, and go back as they came.
PASSED_THROUGH = {
    "redacted_thinking", "server_tool_use", "web_search_tool_result", "web_fetch_tool_result", "advisor_tool_result",
    "code_execution_tool_result", "bash_code_execution_tool_result", "text_editor_code_execution_tool_result",
    "tool_search_tool_result", "mcp_tool_use", "mcp_tool_result", "mcp_tool_listing", "container_upload", "compaction",
}  # fmt: skip


def test_every_block_and_delta_of_a_reply_is_placed():
    assert types_of(ContentBlock, BetaContentBlock) == PASSED_THROUGH | {"text", "thinking", "tool_use", "fallback"}
    deltas = {"text", "thinking", "input_json", "citations", "signature", "compaction"}
    assert types_of(RawContentBlockDelta, BetaRawContentBlockDelta) == {f"{name}_delta" for name in deltas}


@pytest.mark.parametrize("streamed", [False, True])
def test_the_apis_own_blocks_go_back_whole(make, api, streamed):
    blocks = [{"type": kind, "id": "own", "tool_use_id": "own", "new": [1]} for kind in sorted(PASSED_THROUGH)]
    agent = make(reply(*blocks, {"type": "not_invented_yet"}, call("fetch")), "Done", tools=fetching("seen"))
    run = [*agent.stream("go")][-1] if streamed else agent.run("go")
    assert (run.output, api.requests[1]["messages"][1]["content"][:-1]) == (
        "Done",
        [*blocks, {"type": "not_invented_yet"}],
    )


# Calls


def test_whole_calls_under_end_turn_run(make):
    agent = make(reply("First.", call("fetch"), stop_reason="end_turn"), "Done", tools=fetching("seen"))
    run = agent.run("go")
    assert (run.output, contents(run)) == ("Done", ["seen"])
    assert_replays(agent, run.id)


def test_but_not_if_the_reply_may_have_been_cut(make):
    ran = []
    tools = [tool(lambda path="", body="": ran.append(path), name="write")]
    writing = reply(call("write", path="a", body="all of it") | {"id": "1"}, stop_reason="end_turn", usage={})
    events = [e for e in events_of(writing, piece=14) if "it" not in e.get("delta", {}).get("partial_json", "")]
    at_limit = writing | {"usage": {"output_tokens": 16_000}}
    endings = [
        [*make(cut, tools=tools).stream("go")][-1].reason
        for cut in (sse(events), at_limit, at_limit | {"stop_reason": "tool_use"})
    ]
    endings += [make(writing | {"stop_sequence": "END"}, tools=tools).run("go").reason]
    assert (endings, ran) == (["max-tokens"] * 3 + ["protocol"], [])


def test_calls_that_share_an_id_go_back_with_their_own(make, api):
    calls = [call("fetch") | {"id": call_id} for call_id in ("same", "same_2", "same", "same")]
    run = make(calls, "Done", tools=[tool(lambda: "seen", name="fetch")]).run("go")
    assert (run.output, len({block["id"] for block in api.requests[1]["messages"][1]["content"]})) == ("Done", 4)


def test_a_toolsets_call_does_not_run_the_agents_tool_of_that_name(make):
    run = make(call("fetch") | {"toolset_name": "browser"}, "Done", tools=fetching()).run("go")
    assert "no tool named 'browser.fetch'" in contents(run)[0]


def test_the_notice_of_an_edit_goes_beside_search_results_as_one_of_them(make):
    found = {"type": "search_result", "source": "s", "title": "t", "citations": {"enabled": True}}
    found["content"] = [{"type": "text", "text": "Found."}]
    agent = make(call("search", query="a"), "Done", tools=[tool(lambda query: [found], name="search", approval=True)])
    run = agent.run("go")
    agent.runs.approve(run.id, run.pending[0].id, input={"query": "b"})
    [[notice, result]] = contents(agent.resume(run.id))
    assert (notice["type"], notice["citations"], result) == ("search_result", found["citations"], found)
    assert '{"query": "b"}' in notice["content"][0]["text"]


def test_our_cache_mark_does_not_clash_with_an_hour_long_one(make, api):
    prompt = [{"type": "text", "text": "go", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert make(call("fetch"), "Done", tools=fetching("seen")).run(prompt).output == "Done"
    assert ["cache_control" in request for request in api.requests] == [False, True]


# Answers


@pytest.mark.parametrize("unusable", [reply(), reply(call("fetch"))])
def test_a_last_answer_with_nothing_in_it_is_asked_for_again_twice(make, api, unusable):
    agent = make(call("fetch"), unusable, unusable, "Done", tools=fetching("seen", "seen"), limits=Limits(max_steps=1))
    run = agent.resume(agent.run("go").id, last_answer=True)
    assert (run.output, contents(run), "no answer" in api.requests[-1]["messages"][-1]["content"]) == (
        "Done",
        ["seen"],
        1,
    )
    assert_replays(agent, run.id)
    api.script(call("fetch"), unusable, unusable, unusable)
    assert agent.resume(agent.run("go").id, last_answer=True).reason == "protocol"


def test_a_correction_shows_the_schema(make, api):
    class Total(BaseModel):
        cents: int

    assert make("Seven.", '{"cents": 7}', output_type=Total).run("go").output.cents == 7
    assert (
        json.dumps(api.requests[0]["output_config"]["format"]["schema"]) in api.requests[1]["messages"][-1]["content"]
    )


def test_a_cut_far_below_the_limit_is_a_full_window(make):
    def cut(output):
        return reply("Hal", stop_reason="max_tokens", usage={"input_tokens": 4096 - output, "output_tokens": output})

    agent = make(call("fetch"), cut(96), "Summary.", "Done", tools=fetching("seen"))
    run = agent.run("go")
    assert (run.output, run.window.size) == ("Done", 4096)
    assert_replays(agent, run.id)
    assert [make(cut(output)).run("go").reason for output in (96, 1024)] == ["context", "max-tokens"]


# Compaction


@pytest.mark.parametrize("unusable", [reply(), reply("Next:", call("fetch"))])
def test_a_summary_with_nothing_in_it_is_asked_for_again_in_other_words(make, api, unusable):
    full = reply(call("fetch"), usage=FULL)
    agent = make(full, unusable, unusable, "Summary.", "Done", tools=fetching([picture()], "seen"))
    run = agent.run("go")
    asked = api.requests[1:4]
    assert (run.output, len({json.dumps(request["messages"]) for request in asked})) == ("Done", 3)
    assert [("tools" in request, "image/png" in str(request)) for request in asked] == [(1, 1), (1, 1), (0, 1)]
    assert_replays(agent, run.id)
    api.script(full, unusable, unusable, unusable)
    assert agent.run("go").reason == "protocol"


def test_the_summariser_sees_every_image_that_it_replaces(make, api):
    steps = iter(range(99))
    api.always(lambda r: "Summary." if "tool_choice" in r else call("fetch") if next(steps) < 19 else "Done")
    run = make(tools=[tool(lambda: [picture()] * 5, name="fetch")]).run("go")
    [summarised] = [str(request).count("image/png") for request in api.requests if "tool_choice" in request]
    assert (run.output, summarised + str(run.messages).count("image/png"), summarised <= 90) == ("Done", 95, True)


def test_a_short_order_outlives_a_long_paste(make, api):
    agent = make("Hello", "Noted", "Read", "Read", reply("Fine", usage=FULL), "Summary.", "Done")
    agent.run("go", run_id="r")
    for message in (NEVER, "paste " * 3_500, "again " * 3_500, "Go on", "The next thing"):
        run = agent.resume("r", message=message)
    sent = str(run.messages)
    assert (NEVER in str(run.messages[0]), "paste paste" in sent, sent.count("The next thing")) == (True, False, 1)
    assert "order or rule" in api.requests[-2]["messages"][-1]["content"]


@pytest.mark.parametrize("huge_one", ["prompt", "follow-up"])
def test_a_chat_goes_on_after_a_message_larger_than_the_window(make, api, huge_one):
    api.window = 5_000
    api.always(lambda request: "Summary." if "summary" in str(request["messages"][-1]) else "Fine")
    agent = make()
    huge = "The start. " + "word " * 10_000
    run = agent.run(huge if huge_one == "prompt" else "go", run_id="r")
    run = run if huge_one == "prompt" else agent.resume("r", message=huge)
    assert (run.reason, "shorter message" in run.explain()) == ("context", True)
    assert agent.resume("r", message="Never mind").output == "Fine"
    assert all(words in str(api.requests[-1]) for words in ("The start.", "was left out", "Never mind"))
    for _ in range(12):  # Through later compactions too.
        assert agent.resume("r", message="more " * 500).state == "finished"
    assert_replays(agent, "r")


def test_the_summed_usage_of_searches_is_not_taken_for_the_context(make, api):
    if not FOLDER:
        missing("set STATELOOP_RECORDINGS to the folder of recorded API traffic")
    first = RECORDINGS["pydantic-ai--pause-turn-web-search-vcr"]["exchanges"][0]
    assert first["response"]["usage"]["input_tokens"] > 200_000
    agent = make(served(first), "Done", model="claude-haiku-4-5")
    run = agent.run("go")
    assert (run.steps, len(run.messages), run.window.size) == (2, 3, 200_000)
    api.script(served(first))
    capped = agent.run("go", limits=Limits(max_steps=1))
    assert 0 < capped.window.measured_tokens < 160_000 < capped.usage.input_tokens


# Other models and providers


@pytest.mark.parametrize(
    ("output", "category", "billed"), [(100, "cyber", True), (0, "bio", True), (0, "cyber", False)]
)
def test_an_attempt_before_a_fallback_is_counted_if_billed_and_the_answering_model_named(
    make, output, category, billed
):
    served_by = {"type": "fallback_message", "model": "claude-haiku-4-5", "input_tokens": 1000, "output_tokens": 10}
    declined = {"type": "message", "model": "claude-sonnet-5-6", "input_tokens": 1000, "output_tokens": output}
    switch = {"type": "fallback", "from": {"model": declined["model"]}, "to": {"model": served_by["model"]}}
    usage = {"input_tokens": 1000, "output_tokens": 10, "iterations": [declined, served_by]}
    run = make(reply(switch | {"trigger": {"category": category}}, "Done", usage=usage, model=served_by["model"])).run(
        "go"
    )
    assert run.cost == pytest.approx((1000 + 50 + billed * (2000 + 10 * output)) / 1e6)
    assert run.usage.total_tokens == 1010 + billed * (1000 + output) == Runs().stats().agents[0].tokens
    if output:
        assert "1 step on claude-haiku-4-5" in cli("show", run.id).stdout


def test_legacy_bedrock_gets_its_version_a_model_that_it_knows_and_requests_that_fit():
    seen = []
    agent = Agent(client=client_of("AnthropicBedrock", False, seen))
    assert agent.run("go").cost > 0
    assert seen[0].url.path == "/model/global.anthropic.claude-sonnet-5-6/invoke"
    assert json.loads(seen[0].content)["anthropic_version"] == "bedrock-2023-05-31"

    model = ScriptedModel([call("fetch"), call("fetch"), "Summary.", "Done"])
    model.max_request_bytes = agent.config.model.max_request_bytes
    pdf = {"type": "base64", "media_type": "application/pdf", "data": b"%PDF-" + bytes(7_900_000)}
    tools = fetching(*[{"type": "document", "source": pdf}] * 2)
    model.unused[:2] = [reply(step, usage={"input_tokens": 9}) for step in model.unused[:2]]
    Agent(tools=tools, client=model, store=":memory:").run("go")
    assert max(len(json.dumps(request)) for request in model.requests) < 20_000_000


def test_an_old_chat_that_is_active_is_recent(monkeypatch):
    agent = Agent(client=ScriptedModel(["Hello", "Hello", api_error(400)]))
    with monkeypatch.context() as past:
        past.setattr("time.time", lambda: 1_700_000_000.0)
        for run_id in ("idle", "active"):
            agent.run("go", run_id=run_id)
    agent.resume("active", message="Again")
    day = timedelta(days=1)
    assert [[info.id for info in Runs().list(**{name: day})] for name in ("since", "before")] == [["active"], ["idle"]]


def test_citations_follow_the_first_block_of_their_kind_and_thinking_survives(make, api):
    def document(**fields):
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Words."}} | fields

    agent = make([thinking(), call("fetch")], "Done", tools=fetching([document()]))
    run = agent.run(["Read.", document(citations={"enabled": True})])
    assert (run.output, contents(run)) == ("Done", [[document(citations={"enabled": True})]])
    assert api.requests[1]["messages"][1]["content"][0]["type"] == "thinking"
    assert_replays(agent, run.id)


def test_a_call_from_code_execution_gets_its_media_named(make):
    from_code = call("fetch") | {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}
    run = make(from_code, "Done", tools=fetching(["Chart:", picture()])).run("go")
    assert [block["text"][:15] for block in contents(run)[0]] == ["Chart:", "[image left out"]


def test_a_step_that_is_too_large_is_read_as_far_as_it_fits_and_the_model_is_told(make, api):
    api.window = 16_000
    api.script([call("fetch"), call("fetch")], "Summary.", "Done")
    results = iter(["small " * 400 + "END", "large " * 12_000])
    run = make(tools=[tool(lambda: next(results), name="fetch", sequential=True)]).run("go")
    summarised = str(api.requests[-2]["messages"])
    assert (run.output, "END" in summarised, summarised.count("large") > 7_000) == ("Done", True, True)
    assert "too long to read whole" in str(api.requests[-1]["messages"])
    assert "cut to" in cli("show", run.id).stdout
