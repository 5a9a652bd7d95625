"""Tags, search, earlier messages, async use and JSON."""

import asyncio
import json
import sqlite3
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
from anthropic import beta_tool
from helpers import assert_replays, by_turn, cli, contents, until
from hypothesis import given, settings
from hypothesis import strategies as st

from stateloop import (
    Agent,
    AsyncRuns,
    Blocked,
    Hooks,
    InvalidInput,
    Limits,
    RunBusy,
    RunExists,
    RunNotFinished,
    Runs,
    ToolContext,
    jsonable,
    tool,
)
from stateloop.engine.histories import checked_history
from stateloop.engine.journal.terms import word_terms
from stateloop.testing import ScriptedModel, api_error, call, check_request, reply, thinking
from stateloop.tools import ask_user


def talker(**options):
    return Agent(name="talker", client=ScriptedModel(lambda request: "Zebra"), **options)


def found(**query):
    return [info.id for info in Runs().list(**query)]


def count(table):
    return Runs().store.read(lambda tables: tables.column(f"SELECT count(*) FROM {table}")[0], 0)


def test_tags_are_found_inherited_and_deleted_with_all_that_belongs_to_them(store):
    def whose(ctx: ToolContext):
        return ctx.tags["user"]

    helper = Agent(name="helper", tools=[whose], client=ScriptedModel(by_turn(call("whose"), "ok")))
    agent = Agent(name="a", tools=[helper.as_tool()], client=ScriptedModel(by_turn(call("helper", task="Look"), "ok")))
    runs = agent.runs
    agent.run("secretword", run_id="one", tags={"user": "42", "plan": "a=b"})
    list(agent.stream("go", run_id="two", tags={"user": "42"}))
    agent.submit("go", run_id="other", tags={"user": "4", "plan": "a=b"})
    runs.fork("one", new_id="fork")
    runs.fork("one/1.0", new_id="childs-fork")
    assert contents(runs.get("one/1.0")) == ["42"]
    assert found(tags={"user": "42"}) == ["childs-fork", "fork", "two", "one"]
    assert found(tags={"plan": "a=b", "user": "42"}, limit=2, page=2) == ["one"]
    assert found(tags={"plan": "a=b"}, state="awaiting-model") == ["other"]
    assert runs.info("fork").tags == runs.get("fork").tags == {"user": "42", "plan": "a=b"}
    with pytest.raises(RunExists, match="other tags"):
        agent.run("go", run_id="two", tags={"user": "43"})

    assert runs.reindex() == []
    assert sorted(runs.delete(tags={"user": "42"})) == ["childs-fork", "fork", "one", "two"]
    assert (found(), found(text="secretword"), count("runs"), count("terms")) == (["other"], [], 1, 3)
    if not store.startswith("postgres"):
        assert not any(b"secretword" in file.read_bytes() for file in Path().glob("runs.db*") if file.is_file())


def test_deleting_by_tag_names_what_is_live_and_never_takes_everything():
    gate = threading.Event()
    agent = Agent(client=ScriptedModel(lambda request: gate.wait() and "ok"))
    talker().run("go", run_id="done", tags={"user": "1"})
    live = threading.Thread(target=lambda: agent.run("go", run_id="live", tags={"user": "1"}))
    live.start()
    until(lambda: len(found()) == 2)
    with pytest.raises(RunBusy, match=r"1 runs were deleted.*'live'"):
        Runs().delete(tags={"user": "1"})
    gate.set()
    live.join()
    for bad in ({"tags": {}}, {}, {"run_id": "live", "tags": {"user": "1"}}, {"tags": {"user": None}}):
        with pytest.raises(InvalidInput):
            Runs().delete(**bad)
    assert found() == ["live"]


@pytest.mark.parametrize(
    "tags", [{"user": 42}, {"a=b": "c"}, {"a": ""}, ["user"], dict.fromkeys("abcdefghijklmnopqrstu", "1")]
)
def test_bad_tags_are_refused(tags):
    with pytest.raises(InvalidInput, match="tag"):
        talker().run("go", tags=tags)


def test_search_finds_what_users_said_and_only_that(store):
    agent = talker()
    agent.run("Mein Café in der Straße, order #A-4711", run_id="de", tags={"user": "1"})
    agent.resume("de", message=[{"type": "text", "text": "followup Łódź Đà"}])
    agent.run("東京タワーの注文", run_id="ja", history=[{"role": "user", "content": "earlier order"}])
    agent.runs.send("ja", "मेरा सामान 100% '; DROP TABLE runs; --")
    for text, ids in {
        "CAFE\u0301 strasse": ["de"],
        "a-4711 followup lodz da": ["de"],
        "order": ["ja", "de"],
        "タワー": ["ja"],
        "京": ["ja"],
        "京東": [],
        "सामान": ["ja"],
        "समान": [],
        "'; drop": ["ja"],
        "caf": [],
        "zebra": [],
        "user=1": [],
    }.items():
        assert found(text=text) == ids, text
    assert found(text="order", tags={"user": "1"}) == ["de"]
    with pytest.raises(InvalidInput, match="one or more words"):
        found(text="%")


@given(st.lists(st.text(), min_size=1, max_size=4))
@settings(max_examples=100)
def test_any_part_of_a_message_between_spaces_finds_it(parts):
    assert all(word_terms(part) <= word_terms(" ".join(parts)) for part in parts)
    assert not any("=" in term or "\0" in term for term in word_terms(" ".join(parts)))


def test_a_store_of_format_1_says_that_it_needs_indexing():
    Path("old.db").write_bytes((Path(__file__).parent / "golden/format-1/runs.db").read_bytes())
    runs = Runs("old.db")
    first = runs.list()[0]
    assert (first.tags, runs.list(tags={"user": "1"})) == ({}, [])
    for upgrade in (lambda: runs.signal("k"), runs.reindex):
        with pytest.raises(InvalidInput, match="stateloop reindex"):
            runs.list(text=first.title)
        upgrade()
    assert first.id in [info.id for info in runs.list(text=first.title, limit=500)]


def test_the_verbs_take_tags_and_text(api):
    api.always(lambda request: "ok")
    assert cli("run", "Where is it?", "--id", "r", "--tag", "user=a=b", "--tag", "plan=x").returncode == 0
    (info,) = json.loads(cli("list", "--tag", "user=a=b", "--text", "where", "--json").stdout)
    assert info == jsonable(Runs().info("r"))
    assert "NAME=VALUE" in cli("delete", "--tag", "user").stderr
    assert cli("delete").returncode == 2
    assert (cli("delete", "--tag", "plan=x").stdout, found()) == ("Deleted 1 run.\n", [])


def saved_by_a_loop(api):
    api.script([thinking("Hm."), "Looking.", call("pay", amount=1)], "Paid.")
    client = api.client()
    messages = [{"role": "user", "content": [{"type": "text", "text": "Pay", "cache_control": {"type": "ephemeral"}}]}]
    for _ in range(2):
        message = client.messages.create(model="m", max_tokens=9, messages=messages)
        messages.append({"role": "assistant", "content": message.content})
        if uses := [block for block in message.content if block.type == "tool_use"]:
            result = {"type": "tool_result", "tool_use_id": uses[0].id, "content": "paid"}
            messages.append({"role": "user", "content": [result]})
    return messages, message


def saved_by_the_runner(api):
    @beta_tool
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    api.script([thinking("Hm."), "Looking.", call("pay", amount=1)], "Paid.")
    messages = [{"role": "user", "content": "Pay"}]
    runner = api.client().beta.messages.tool_runner(model="m", max_tokens=9, messages=list(messages), tools=[pay])
    with patch("fake_api.check_request"):  # The runner leaves the history to the server, and sends only what is new.
        for message in runner:
            messages += filter(None, [message, runner.generate_tool_call_response()])
    return messages


@pytest.mark.parametrize("form", ["blocks", "message", "dumped", "runner", "runner dumped"])
def test_a_history_is_taken_as_people_save_it_and_none_of_it_runs(api, make, form):
    if form.startswith("runner"):
        messages = saved_by_the_runner(api)
    else:
        messages, last = saved_by_a_loop(api)
        messages[-1] = last if form == "message" else messages[-1]
    if form.endswith("dumped"):
        messages = json.loads(json.dumps(messages, default=lambda value: value.model_dump()))
    paid = []
    agent = make("Yes.", tools=[tool(lambda amount: paid.append(amount), name="pay")], system="New.")
    run = agent.run("Did you?", run_id="r", history=messages)
    assert (run.steps, run.output, paid, contents(run), agent.runs.trace("r").calls) == (1, "Yes.", [], ["paid"], [])
    assert [message["role"] for message in api.requests[-1]["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert not any(word in json.dumps(run.messages) for word in ("thinking", "cache_control", "null"))
    assert agent.run("Did you?", run_id="r", history=messages) == assert_replays(agent, "r")
    with pytest.raises(RunExists, match="another history"):
        agent.run("Did you?", run_id="r", history=[])


USE = {"type": "tool_use", "id": "a", "name": "pay", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
SEARCH = USE | {"type": "server_tool_use", "id": "s"}


def user(content):
    return {"role": "user", "content": content}


def model(content):
    return {"role": "assistant", "content": content}


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        ([user("a"), model([USE])], r"\[1\].*no result"),
        ([user("a"), model([USE]), user("b"), user([RESULT])], r"\[1\].*no result"),
        ([user("a"), model([SEARCH])], r"\[1\].*no result"),
        ([user("a"), model("b"), user([RESULT])], r"\[2\].*answers no call"),
        ([user("a"), model([USE]), user([{"type": "text", "text": "b"}, RESULT])], r"\[2\].*come before"),
        ([user("a"), *[model([USE]), user([RESULT])] * 2], r"\[3\].*earlier call"),
        ([user("a"), model([USE]), user([RESULT | {"is_error": True, "content": ""}])], r"\[2\].*empty"),
        ([user("a"), model([USE]), user([RESULT | {"content": {"a": 1}}])], r"\[2\].*text or a list"),
        ([model("a")], r"\[0\].*first message"),
        ([{"role": "system", "content": "a"}], r"\[0\].*system prompt"),
        ([user("a"), model([])], r"\[1\].*empty"),
        ([user("a"), model(["TextBlock(text='a')"])], r"\[1\].*not a block"),
        ([user("a"), model(None) | {"tool_calls": []}], r"\[1\].*tool_calls"),
        ([user("a"), model([USE | {"input": "{}"}])], r"\[1\].*object as `input`"),
        ("a", "is a list"),
    ],
)
def test_a_history_that_the_api_would_refuse_is_named_by_message(messages, why):
    with pytest.raises(InvalidInput, match=why):
        talker().run("go", history=messages)
    assert found() == []


BLOCKS = [USE, USE | {"id": "b"}, RESULT, RESULT | {"tool_use_id": "b"}, SEARCH, thinking("a")]
BLOCKS += [{"type": "web_search_tool_result", "tool_use_id": "s", "content": []}]
BLOCKS += [{"type": "text", "text": text} for text in ("", " ", "a", "b")]
CONTENT = st.sampled_from(["a", ""]) | st.lists(st.sampled_from(BLOCKS), max_size=3)


@given(st.lists(st.builds(user, CONTENT) | st.builds(model, CONTENT), max_size=4))
@settings(max_examples=300)
def test_any_history_is_refused_or_keeps_the_apis_rules(messages):
    try:
        checked = checked_history([user("a"), *messages])
    except InvalidInput as error:
        assert str(error).startswith("history[")
    else:
        check_request({"model": "m", "max_tokens": 1, "messages": [*checked, user("go")]})


@pytest.mark.parametrize("tail", [0, 1])
def test_a_history_is_compacted_like_any_other_and_the_prompt_is_kept_once(tail):
    history = [user("First words")] + [model("x" * 3_000), user("more")] * 30 + [model("y")]
    too_long = api_error(400, "prompt is too long: 30000 tokens > 20000 maximum")
    steps = [call("look")] * tail + [too_long]

    def answer(request):
        return steps.pop(0) if steps else "Summary." if "summary" in str(request["messages"][-1]) else "Done"

    agent = Agent(tools=[tool(lambda: "ok", name="look")], client=ScriptedModel(answer))
    run = agent.run("The very task", history=history)
    sent = json.dumps(run.messages)
    assert (run.output, sent.count("The very task"), sent.count("First words")) == ("Done", 1, 1)
    assert len(run.messages) < 40


def test_the_apis_own_summary_takes_the_place_of_what_came_before_it():
    summary = {"type": "compaction", "content": "So far", "signature": "s"}
    for history, roles in (
        ([model([summary]), user("next")], ["user", "user"]),
        ([user("old"), model([summary, USE]), user([RESULT])], ["user", "assistant", "user"]),
    ):
        messages = talker().run("go", history=history).messages[:-2]
        assert [message["role"] for message in messages] == roles
        assert ("So far" in messages[0]["content"], "compaction" in str(messages)) == (True, False)


def test_message_hooks_see_what_the_user_said_in_a_history():
    def hide(text):
        if "attack" in text:
            raise Blocked("no")
        return text.replace("4111", "****")

    agent = talker(hooks=Hooks(message=hide))
    history = [user("4111"), model([USE]), user([RESULT, {"type": "text", "text": "and 4111"}])]
    assert agent.run("go", run_id="r", history=history) == agent.run("go", run_id="r", history=history)
    assert not any("4111" in json.dumps(event.model_dump(include={"history"})) for event in agent.runs.events("r"))
    assert found(text="4111") == []
    with pytest.raises(Blocked):
        agent.run("go", history=[user("attack")])


def test_the_transcript_is_whole_and_has_only_what_the_two_said():
    steps = [
        ["Let me ask.", call("ask_user", question="Which?")],
        reply("Half an", stop_reason="max_tokens"),
        api_error(400, "prompt is too long: 30000 tokens > 20000 maximum"),
        "INTERNAL",
        reply("Cut", stop_reason="max_tokens"),
        "Whole",
    ]
    hooks = Hooks(result=lambda content: content.upper())
    agent = Agent(tools=[ask_user], hooks=hooks, client=ScriptedModel(steps))
    agent.run("First", run_id="r", history=[user("Earlier"), model("Yes")])
    agent.runs.answer("r", None, "that")
    agent.resume("r")
    agent.resume("r", message="Second")
    assert "INTERNAL" in str(agent.resume("r", limits=Limits(max_tokens=20_000)).messages)
    agent.runs.send("r", "Unread")
    transcript = agent.runs.trace("r").transcript
    said = ["Earlier", "Yes", "First", "Let me ask.", "Which?", "THAT", "Half an", "Second", "Whole", "Unread"]
    assert [line.text for line in transcript] == said
    assert "".join(line.role[0] for line in transcript) == "uauaauauau"
    assert [line.text for line in transcript if line.is_cut] == ["Half an"]


@pytest.mark.parametrize(
    ("first", "limits", "state"),
    [
        (call("look"), Limits(max_steps=1), "finished"),
        (reply("Half", stop_reason="max_tokens"), Limits(), "finished"),
        (call("look"), Limits(max_steps=1, max_total_tokens=1), "capped"),
    ],
)
def test_a_message_carries_on_a_capped_chat_unless_its_budget_is_spent(first, limits, state):
    agent = Agent(name="a", tools=[tool(lambda: "ok", name="look")], limits=limits, client=ScriptedModel([first, "ok"]))
    assert agent.resume(agent.submit("go", run_id="r")).state == "capped"
    agent.runs.send("r", "Hello?")
    assert agent.runs.info("r").queued == (state == "finished")
    assert agent.resume("r").state == state
    assert_replays(agent, "r")


def test_a_message_in_mid_answer_divides_the_two_answers():
    agent = Agent(client=ScriptedModel([lambda request: Runs().send("r", "And?") and "One", "Two"]))
    kinds = [type(update).__name__ for update in agent.stream("go", run_id="r")]
    assert kinds == ["TextDelta", "MessageDelivered", "TextDelta", "StateChanged", "Run"]


def test_async_runs_has_each_method_and_never_blocks_the_loop():
    public = {name for name in vars(Runs) if not name.startswith("_")}
    assert public - set(dir(AsyncRuns())) == {"awatch", "follow", "export_lines"}
    agent = talker()
    agent.run("go", run_id="r")
    lock = sqlite3.connect(agent.runs.store.name, isolation_level=None)
    lock.execute("BEGIN IMMEDIATE")

    async def main():
        writes = asyncio.gather(agent.aruns.send("r", "more"), agent.asubmit("go", run_id="queued"))
        await asyncio.sleep(0.2)  # It could never end if either held the loop.
        assert not writes.done()
        lock.close()
        assert (await writes)[0].unread == ["more"]
        with pytest.raises(RunNotFinished, match="Is a worker running"):
            await agent.aruns.wait("queued", timeout=0.05)
        assert (await agent.aruns.events("r"))[-1].type == "noted"

    asyncio.run(main())


def test_every_public_value_has_one_json_form():
    steps = by_turn(reply(thinking("Hm"), "So", call("look")), call("ask_user", question="?", choices=["a"]))
    agent = Agent(tools=[ask_user, tool(lambda: "ok", name="look")], client=ScriptedModel(steps))
    updates = list(agent.stream("go", run_id="r", tags={"user": "1"}))
    runs = agent.runs
    values = [*updates, runs.trace("r"), runs.info("r"), runs.stats(), runs.signal("k"), *runs.events("r")]
    data = json.loads(json.dumps(jsonable(values), allow_nan=False))
    assert [item["type"] for item in data[: len(updates)]] == [type(update).__name__ for update in updates]
    run, trace = data[len(updates) - 1 : len(updates) + 1]
    assert run == trace["run"] == json.loads(cli("show", "r", "--json").stdout)
    assert (run["pending"][0]["choices"], run["tags"], "calls" in run) == (["a"], {"user": "1"}, False)
