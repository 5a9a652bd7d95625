"""Where two features meet: a repair and a summary, a limit and a request, an adoption and a doubt."""

from pathlib import Path

from stories import SETUP, Story, use

from stateloop import Agent, Limits, Runs
from stateloop.engine.journal.reader import moments_near
from stateloop.states.call_rules import may_repeat
from stateloop.testing import ScriptedModel, api_error, call, reply, text

TOO_LONG = api_error(400, "prompt is too long: 300000 tokens > 200000 maximum")
NO_DOWNLOAD = api_error(400, "Unable to download the file. Please verify the URL and try again.")


def ping() -> str:
    """Ping."""
    return "pong"


def image(name):
    return {"type": "image", "source": {"type": "url", "url": f"https://example.invalid/{name}"}}


def agent_for(script, **options):
    return Agent("claude-sonnet-4-5", client=ScriptedModel(script), **{"tools": [ping]} | options)


def exported(agent):
    agent.runs.export("r", "r.jsonl")
    return Path("r.jsonl").read_text(encoding="utf-8")


def test_adopting_an_idempotent_tool_does_not_repeat_a_call_that_began_before():
    safe = SETUP.model_copy(update={"idempotent": ["pay"]})
    before = Story().reply(use("pay")).start().adopt(safe).resume().run
    after = Story().reply(use("pay")).adopt(safe).start().resume().run
    assert [may_repeat(run, run.calls[0]) for run in (before, after)] == [False, True]


def test_a_cut_is_judged_by_the_limit_that_its_request_had(make):
    def cut(request):
        Runs().set_limits("r", limits=Limits(max_tokens=4_000))
        return reply("Half", stop_reason="max_tokens")

    agent = make(cut, "Whole", limits=Limits(max_tokens=600))
    run = agent.run("task " * 400, run_id="r")
    assert (run.reason, run.detail) == ("max-tokens", "the reply was cut at 600 tokens")
    assert agent.resume("r").output == "Whole"


def test_a_quoted_key_is_masked_although_it_began_a_block():
    key = "ghp_" + "A1b2" * 9
    agent = agent_for(["Hi", call("ping"), call("ping"), TOO_LONG, "Summary", "Done"])
    agent.run("Task", run_id="r")
    assert key in str(agent.resume("r", message=[text("Here is my token"), text(key)]).messages[0])
    assert key not in exported(agent)


def test_a_trim_leaves_no_half_of_a_secret():
    agent = agent_for([TOO_LONG, TOO_LONG, "Done"])
    agent.run("x" * 468 + " postgres://admin:hunter2hunter2@db/x" + " y" * 4_000, run_id="r")
    assert agent.resume("r", message="Go on").output == "Done"
    assert "hunter2" not in exported(agent)


def test_a_prompt_is_not_trimmed_to_make_room_for_a_system_prompt_that_cannot_fit():
    prompt = "step " * 1_000 + "Never delete prod."
    agent = agent_for(lambda request: TOO_LONG, system="s" * 900_000)
    agent.run(prompt, run_id="r")
    assert "system prompt" in agent.resume("r", message="Again").detail
    assert agent_for(["Done"], system="Short").resume("r", adopt=True).messages[0]["content"] == prompt


def test_a_repaired_prompt_can_still_be_trimmed():
    agent = agent_for([NO_DOWNLOAD, TOO_LONG, TOO_LONG, "Done"])
    assert agent.run([text("x " * 20_000), image("a")], run_id="r").reason == "context"
    assert agent.resume("r", message="Short").output == "Done"


def test_a_refused_summary_request_repairs_only_what_it_sent():
    agent = agent_for(["Seen", TOO_LONG, NO_DOWNLOAD, "Summary", "Done"])
    agent.run([text("Look"), image("old")], run_id="r")
    assert image("new") in agent.resume("r", message=[text("Now"), image("new")]).messages[-2]["content"]


def test_an_outline_follows_a_repair_during_a_summary():
    agent = agent_for([*[call("ping")] * 27, TOO_LONG, NO_DOWNLOAD, "Done"], limits=Limits(max_steps=100))
    run = agent.run([text("Task"), image("a")], run_id="r")
    *_, (_, outline) = moments_near(agent.runs.store, "r", 28, "outline")
    assert (outline.purpose, outline.text) == (run.purpose, run.text) == ("turn", "Done")


def test_a_last_answer_is_asked_for_again_without_the_server_call_that_it_answered():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    agent = agent_for([[search, call("ping")], [found, call("ping")], "Done"], limits=Limits(max_steps=1))
    assert agent.resume(agent.run("Task").id, last_answer=True).output == "Done"


def test_a_last_answer_cannot_pause_for_ever():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    agent = agent_for([call("ping"), *[reply(search, found, stop_reason="pause_turn")] * 9], limits=Limits(max_steps=1))
    agent.run("Task", run_id="r")
    run = agent.resume("r", last_answer=True)
    assert (run.reason, run.steps) == ("protocol", 4)
