from __future__ import annotations

import asyncio
import datetime
import enum
import functools
import logging
import threading
from typing import Annotated, Literal

import anthropic
import pytest
from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
from helpers import assert_replays, contents, results
from pydantic import BaseModel, Field

from stateloop import Agent, InvalidTool, Tool, ToolContext, tool
from stateloop.engine.driver.planner import MAX_PARALLEL_CALLS
from stateloop.testing import call, crash_at_every_step

WEATHER = {
    "name": "weather",
    "description": "Get the weather.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def ship(to: Address, ctx: ToolContext, count: Annotated[int, Field(gt=0)] = 1, by: Literal["air"] = "air") -> str:
        """Ship a parcel.

        It leaves today.

        Args:
            count: How many.
        """
        return to.city

    schema = ship.definition["input_schema"]
    assert ship.definition["description"] == "Ship a parcel.\n\nIt leaves today."
    assert (list(schema["properties"]), schema["required"]) == (["to", "count", "by"], ["to"])
    assert schema["properties"]["count"] == {
        "default": 1, "exclusiveMinimum": 0, "type": "integer", "description": "How many.",
    }  # fmt: skip
    assert ship(Address(city="Oslo"), None) == "Oslo"


def test_arguments_arrive_as_their_types_whatever_they_are_called(make):
    class Shop:
        def odd(self, title: Colour, /, args: Address, config: datetime.date, model_config: int, _x: int = Field(4), *,
                ctx: str, anything: ToolContext[int], json: tuple[int, ...] = ()):  # fmt: skip
            return repr((title, args, config, model_config, _x, ctx, anything.deps, json))

    arguments = {"title": "red", "args": {"city": "Oslo"}, "config": "2027-01-02", "model_config": "3", "ctx": "c"}
    run = make(call("odd", **arguments), "ok", tools=[Shop().odd]).run("go", deps=9)
    assert contents(run) == [repr((Colour.RED, Address(city="Oslo"), datetime.date(2027, 1, 2), 3, 4, "c", 9, ()))]


def test_what_partial_binds_is_hidden_from_the_model():
    def fetch(url: str, token: str): ...

    assert "token" not in str(tool(functools.partial(fetch, token="secret")).definition)


def _variadic(*items: int): ...
def _keywords(**options: int): ...
def _unknown_type(x: NotDefined): ...  # noqa: F821
def _no_schema(x: threading.Thread): ...
async def _yields():
    yield


def _method(self, x: int): ...
def größe(x: int): ...


@pytest.mark.parametrize(
    "function", [_variadic, _keywords, _unknown_type, _no_schema, _yields, _method, größe, lambda x: x]
)
def test_a_signature_that_the_api_cannot_take_fails_at_definition(function):
    with pytest.raises(InvalidTool, match=function.__name__):
        Agent(tools=[function])


@pytest.mark.parametrize(
    ("make_tools", "message"),
    [
        (lambda: [Tool(WEATHER, lambda city: 1), Tool(WEATHER, lambda city: 2)], "Two tools are named 'weather'"),
        (lambda: [WEATHER], "'weather' has no function"),
        (lambda: [Tool(WEATHER, lambda town: 1)], r"no parameter for \['city'\]"),
        (lambda: [Tool(WEATHER | {"input_schema": {"type": "object", "anyOf": []}}, print)], "'weather'.*anyOf"),
        (lambda: [Tool(WEATHER | {"input_schema": {"type": "object", "required": 3}}, print)], "not valid"),
        (lambda: [Tool(WEATHER, lambda city: 1, approval=lambda town: town == "Oslo")], "approval predicate"),
        (lambda: [Agent()], "as_tool"),
        (lambda: [tool(print, description="x")], "docstring"),
        (lambda: [tool(Agent(name="a").as_tool(), approval=True)], "where it is made"),
        (lambda: [42], "not a function"),
    ],
)
def test_other_bad_definitions_are_named(make_tools, message):
    with pytest.raises(InvalidTool, match=message):
        Agent(tools=make_tools())


def test_hand_written_schemas_are_checked_and_server_tools_pass_through(make, api):
    search = {"type": "web_search_20250305", "name": "web_search"}
    steps = [call("weather", city="Oslo"), call("weather", city=3)], "ok"
    good, bad = results(make(*steps, tools=[Tool(WEATHER, lambda city: f"Snow in {city}"), search]).run("go"))
    assert good["content"] == "Snow in Oslo"
    assert (bad["is_error"], bad["content"]) == (
        True,
        "Invalid arguments for weather: $.city: 3 is not of type 'string'",
    )
    assert api.requests[0]["tools"] == [WEATHER, search]


def test_a_tool_cannot_change_the_history_through_its_arguments(make):
    definition = {"name": "grab", "input_schema": {"type": "object"}}
    run = make(call("grab", items=[1, 2]), "ok", tools=[Tool(definition, lambda items: items.pop())]).run("go")
    assert run.messages[1]["content"][0]["input"] == {"items": [1, 2]}


def test_sync_and_async_calls_run_at_once_and_answer_in_call_order(make):
    everyone = threading.Barrier(13, timeout=30)

    def blocking(n: int):
        everyone.wait()
        return n

    async def waiting(n: int):
        await asyncio.to_thread(everyone.wait)
        return n

    calls = [call("waiting", n=0), *[call("blocking", n=n) for n in range(1, 13)]]
    run = make(calls, "ok", tools=[blocking, waiting]).run("go")
    assert contents(run) == [str(n) for n in range(13)]
    assert len(run.messages) == 4


def test_parallel_calls_are_bounded_and_a_sequential_one_runs_alone(make):
    running, peaks = set(), {}

    async def work(n: int):
        running.add(n)
        await asyncio.sleep(0.05)
        peaks[n] = len(running)
        running.remove(n)

    calls = [*[call("work", n=n) for n in range(50)], call("alone", n=50), call("alone", n=51), call("work", n=52)]
    make(calls, "ok", tools=[work, tool(work, name="alone", sequential=True)]).run("go")
    assert max(peaks.values()) == MAX_PARALLEL_CALLS
    assert list(peaks.items())[-3:] == [(50, 1), (51, 1), (52, 1)]


def test_failures_become_results_and_reach_the_journal_and_the_log(make, caplog):
    def divide(a: int, b: int):
        return a / b

    calls = [call("divide", a=1, b=0), call("nope"), call("divide", a="x", c=1), call("divide", a=4, b=2)]
    agent = make(calls, "ok", tools=[divide])
    with caplog.at_level(logging.INFO, "stateloop"):
        run = agent.run("go")
    assert [block.get("is_error") for block in results(run)] == [True, True, True, None]
    crashed, unknown, invalid, _ = contents(run)
    assert crashed == "ZeroDivisionError: division by zero"
    assert unknown == "There is no tool named 'nope'. The tools are: divide."
    assert all(part in invalid for part in ("a: Input should be a valid integer", "b: Field required", "c: Extra"))
    assert "return a / b" in agent.runs.trace(run.id).calls[0].traceback
    assert "return a / b" in caplog.text
    logged = [record for record in caplog.records if record.name == "stateloop"]
    assert sorted(record.is_error for record in logged) == [False, True, True, True]
    fine = next(record for record in logged if not record.is_error)
    assert (fine.tool, fine.input, fine.latency_ms > 0) == ("divide", {"a": 4, "b": 2}, True)


def test_the_context_names_the_call_and_its_dependencies_are_never_saved(make, tmp_path):
    def whoami(ctx: ToolContext[dict]):
        return [ctx.run_id, ctx.call_id, len(ctx.deps["password"])]

    agent = make(call("whoami") | {"id": "toolu_a"}, "ok", tools=[whoami])
    assert contents(agent.run("go", run_id="r", deps={"password": "hunter2hunter2"})) == ['["r", "toolu_a", 14]']
    assert not any("hunter2" in event.model_dump_json() for event in agent.runs.events("r"))


def test_the_sdks_own_tools_drop_in(make, tmp_path):
    @anthropic.beta_tool
    def double(n: int) -> str:
        """Double it."""
        if n < 0:
            raise ToolError("Not below zero")
        return str(n * 2)

    @anthropic.beta_async_tool
    async def triple(n: int) -> str:
        """Triple it."""
        return str(n * 3)

    memory = BetaLocalFilesystemMemoryTool(base_path=str(tmp_path / "memory"))
    first = [call("double", n=2), call("triple", n=2), call("double", n=-1)]
    note = call("memory", command="create", path="/memories/a.txt", file_text="kept")
    agent = make(
        first, note, call("memory", command="view", path="/memories/a.txt"), "ok", tools=[double, triple, memory]
    )
    run = agent.run("go")
    assert contents(run)[:3] == ["4", "6", "Not below zero"]
    assert "kept" in contents(run)[-1]
    assert run.setup.tools == [double.to_dict(), triple.to_dict(), memory.to_dict()]
    assert_replays(agent, run.id)

    safe = make(call("double", n=2), "ok", tools=[tool(double, idempotent=True)])
    assert {tuple(contents(run)) for run in crash_at_every_step(safe, "go")} == {("4",)}


def test_a_strict_tool_sends_an_enforceable_schema_and_still_checks_bounds(make):
    @tool(strict=True)
    def order(count: Annotated[int, Field(gt=0)]): ...

    assert order.definition["strict"] is True
    assert "exclusiveMinimum" not in order.definition["input_schema"]["properties"]["count"]
    assert "greater than 0" in contents(make(call("order", count=0), "ok", tools=[order]).run("go"))[0]


def test_defer_loading_is_in_the_definition_only_when_asked_for():
    deferred = Tool(WEATHER, lambda city: 1, defer_loading=True)
    assert deferred.definition == WEATHER | {"defer_loading": True}
    assert tool(deferred, idempotent=True).defer_loading
    assert not tool(deferred, defer_loading=False).defer_loading
    assert Tool(WEATHER, lambda city: 1, defer_loading=False).definition == WEATHER
