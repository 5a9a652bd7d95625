"""A run's own data is committed with a tool's result, or dropped with its failure."""

from __future__ import annotations

import copy
import threading
from pathlib import Path

import pytest
from helpers import assert_replays, cli, contents, until, write
from hypothesis import given
from hypothesis import strategies as st

from stateloop import Agent, Data, InvalidInput, ReplayMismatch, RunExists, Runs, ToolContext, tool
from stateloop.states.data import changed, changes_between
from stateloop.testing import ScriptedModel, call, crash_at_every_step

KEY = "sk-ant-" + "a" * 30
leaves = st.sampled_from([None, True, 1, 1.0, "a"])
keys = st.sampled_from(["a", "b", "0", "a.b"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=8)


@tool(idempotent=True)
def add(item: str, data: Data) -> int:
    """Add to the cart."""
    data.setdefault("cart", []).append(item)
    if item == "bad":
        raise ValueError("not for sale")
    return len(data["cart"])


def agent_for(*steps, **options):
    return Agent(**{"tools": [add], "client": ScriptedModel(steps)} | options)


@given(st.dictionaries(keys, values), st.dictionaries(keys, values))
def test_changes_lead_from_one_value_to_the_other_and_leave_the_first_alone(old, new):
    before = copy.deepcopy(old)
    result = changed(old, list(changes_between(old, new)))
    assert (result, repr(old), list(changes_between(result, new))) == (new, repr(before), [])


def test_calls_see_each_others_changes_in_order_and_a_failure_leaves_none(store):
    seed = {"cart": ["seed"], "hidden": "from the model"}
    agent = agent_for([call("add", item=item) for item in ("a", "bad", "b")], "Done", store=store)
    run = agent.run("Go", data=seed)
    assert run.data == agent.runs.get(run.id).data == seed | {"cart": ["seed", "a", "b"]}
    assert (contents(run)[::2], seed["cart"], agent.runs.get(run.id, step=0).data) == (["2", "3"], ["seed"], seed)
    assert "from the model" not in str(agent.config.model.requests)
    assert list(add.definition["input_schema"]["properties"]) == ["item"]
    assert agent.runs.fork(run.id, step=1).data == assert_replays(agent, run.id).data


def test_the_model_cannot_supply_the_data():
    run = agent_for(call("add", item="a", data={"cart": ["forged"]}), "Done").run("Go")
    assert "forged" not in str(run.data)


def test_no_crash_loses_or_doubles_a_change():
    agent = agent_for([call("add", item="a"), call("add", item="b")], "Done")
    assert {tuple(run.data["cart"]) for run in crash_at_every_step(agent, "Go", data={"cart": []})} == {("a", "b")}


def test_a_late_result_brings_its_changes():
    go = threading.Event()

    @tool(timeout=0.05)
    def slow(data: Data) -> None:
        data["done"] = go.wait(30)

    agent = agent_for(call("slow"), tools=[slow])
    run = agent.run("Go")
    assert run.data == {}
    go.set()
    assert until(lambda: agent.runs.get(run.id).data) == {"done": True}


def test_a_journal_grows_with_the_changes_and_not_with_the_whole():
    agent = agent_for(*[call("add", item="x")] * 5, "Done")
    run = agent.run("Go", data={"cart": ["first"], "notes": "long " * 100})
    assert sum("first" in event.model_dump_json() for event in agent.runs.events(run.id)) == 1


def test_the_context_gives_a_copy_to_read():
    def peek(ctx: ToolContext) -> str:
        ctx.data["cart"].clear()
        ctx.data["new"] = 1

    run = agent_for([call("add", item="a"), call("peek")], "Done", tools=[add, peek]).run("Go")
    assert (run.data, contents(run)[1][:9]) == ({"cart": ["a"]}, "TypeError")


@pytest.mark.parametrize(
    ("data", "why"), [([1], "not a dict"), ({"a": "x" * 10**6}, "over 1 MB"), ({"a": object()}, "")]
)
def test_data_that_cannot_be_saved_is_refused(data, why):
    with pytest.raises(InvalidInput, match=f"data cannot be saved.*{why}"):
        agent_for().run("Go", data=data)
    assert Runs().list() == []


def test_a_change_that_cannot_be_saved_is_an_error_that_says_the_tool_ran():
    run = agent_for(call("add", item="x" * 10**6), "Done").run("Go")
    assert run.data == {}
    assert "The tool ran" in contents(run)[0]


def test_a_rerun_keeps_the_data_and_other_data_is_another_run():
    agent = agent_for(call("add", item="a"), "Done")
    assert agent.run("Go", run_id="r", data={"user": 1}) == agent.run("Go", run_id="r", data={"user": 1})
    for other in ({"user": 2}, {}):
        with pytest.raises(RunExists, match="other data"):
            agent.run("Go", run_id="r", data=other)


def test_an_export_masks_the_data_under_any_key():
    def keep(data: Data) -> None:
        data["more"] = {"id": KEY, KEY: 1}

    agent = agent_for(call("keep"), "Done", tools=[keep])
    run_id = agent.run("Go", data={"name": KEY}).id
    agent.runs.export(run_id, "r.jsonl")
    assert KEY not in Path("r.jsonl").read_text()
    assert agent.replay("r.jsonl").data["name"] == "[redacted]"


def test_keys_that_are_masked_alike_stay_apart():
    def drop(data: Data) -> None:
        data["a@x.com"].append(1)
        del data["b@x.com"]

    agent = agent_for(call("drop"), "Done", tools=[drop])
    agent.runs.export(agent.run("Go", data={"a@x.com": [], "b@x.com": 2}).id, "r.jsonl", redact=r"\w@x.com")
    assert Runs(":memory:").load("r.jsonl").data == {"[redacted]": [1]}


@pytest.mark.parametrize("new", [[*range(50), -1, *range(51, 99)], [*range(1, 99)], [-1, *range(99)]])
def test_one_change_to_a_long_list_is_saved_as_one(new):
    assert len(list(changes_between({"a": [*range(99)]}, {"a": new}))) == 1


def test_a_replay_with_live_tools_compares_the_changes():
    run = agent_for(call("add", item="a"), "Done").run("Go")

    def other(item: str, data: Data) -> int:
        """Add to the cart."""
        data["cart"] = [item.upper()]
        return 1

    assert agent_for().replay(run, live_tools=True) == run
    with pytest.raises(ReplayMismatch, match=r"data.cart\[0\] has changed"):
        agent_for(tools=[tool(other, name="add")]).replay(run, live_tools=True)


def test_the_command_line_seeds_the_data():
    write("app.py", "from stateloop import Agent\nagent = Agent(name='a')")
    assert cli("submit", "Go", "--app", "app.py", "--id", "r", "--data", '{"n": 1}').returncode == 0
    assert Runs().get("r").data == {"n": 1}
    assert "not valid JSON" in cli("run", "Go", "--app", "app.py", "--data", "n=1").stderr
