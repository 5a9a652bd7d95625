"""A definition says what its author wrote, and is one that the API takes."""

import functools
import typing

import pytest
from anthropic import types
from anthropic.types import beta
from helpers import assert_replays, contents
from pydantic import BaseModel, Field
from typing_extensions import get_type_hints

from stateloop import Agent, InvalidInput, InvalidTool, Tool, ToolContext, tool
from stateloop.testing import ScriptedModel, call
from stateloop.testing.block_rules import check_blocks

BASH = {"type": "bash_20250124", "name": "bash"}
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
PLAIN = {"name": "plain", "input_schema": {"type": "object"}}


class Tree(BaseModel):
    children: list["Tree"]


class Forest(BaseModel):
    trees: list[Tree]


def described(docstring):
    def price(item: str, ctx: ToolContext, count: int = 1): ...

    price.__doc__ = f"Get a price.\n\n{docstring}"
    definition = tool(price).definition
    return definition["description"], definition["input_schema"]["properties"]["item"].get("description")


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    item: Its name,\n        in full.\n    ctx: Hidden.\n    count (int, optional): How many.",
        "Parameters\n----------\nitem : str\n    Its name,\n    in full.\ncount : int, default 1",
        ":param item: Its name,\n    in full.\n:type item: str\n:param int count: How many.",
        "@param item: Its name,\n    in full.\n@type item: str",
    ],
    ids=["google", "numpy", "rest", "epydoc"],
)
def test_a_docstring_of_only_parameters_leaves_the_opening(parameters):
    assert described(parameters) == ("Get a price.", "Its name,\nin full.")


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    item: Its name.\n\n", "Returns:\n    Cents, not euros.\n\nWarning: never quote it."),
        ("Args:\n    item: Its name.\n\n", "Raises:\n    KeyError: If sold out.\n\nNote:\n    Slow."),
        ("Args:\n    item: Its name.\n\n", "Returns: cents, not euros"),
        ("Args:\n    item: Its name.\n\n", "Example:\n    >>> price('egg')\n    12"),
        ("Args:\n    item: Its name.\n\n", "Returns:\n    item: The same name."),
        (
            "Parameters\n----------\nitem : str\n    Its name.\n\n",
            "Returns\n-------\nint\n    Cents.\n\nNotes\n-----\nSlow.",
        ),
        ("Parameters\n----------\nitem : str\n    Its name.\n\n", "Never quote it."),
        (":param item: Its name.\n", ":returns: Cents.\n:raises KeyError: If sold out.\n\n.. warning:: Slow."),
    ],
)
def test_the_description_says_all_the_rest(parameters, rest):
    assert described(parameters + rest) == (f"Get a price.\n\n{rest}", "Its name.")


def test_an_entry_that_the_schema_does_not_hold_stays_in_the_description():
    description, _ = described("Args:\n    item: Its name.\n    count (int, in dozens): How many.")
    assert description == "Get a price.\n\nArgs:\n    count (int, in dozens): How many."

    def pay(amount: int = Field(description="How much.")):
        """Pay.

        :param amount: In cents.
        """

    assert "In cents." in tool(pay).definition["description"]


def test_a_bound_parameter_stays_hidden_and_an_object_is_described_by_its_class():
    class Fetch:
        """Fetch a page.

        Args:
            token: The secret.
        """

        def __call__(self, url: str, token: str): ...

    assert tool(functools.partial(Fetch(), token="t")).definition["description"] == "Fetch a page."


@pytest.mark.parametrize("output_type", [Tree, Forest, list[Tree]])
def test_a_recursive_output_type_is_refused(output_type):
    with pytest.raises(InvalidInput, match="Tree contains itself"):
        Agent(output_type=output_type)


def test_only_a_strict_tool_cannot_be_recursive():
    def plant(tree: Tree): ...

    tool(plant)
    with pytest.raises(InvalidTool, match="Tree contains itself"):
        tool(plant, strict=True)
    schema = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    with pytest.raises(InvalidTool, match="the schema contains itself"):
        Tool({"name": "chain", "input_schema": schema, "strict": True}, lambda next: 1)


def sdk_tools():
    for union in (types.ToolUnionParam, beta.BetaToolUnionParam):
        for fields in map(get_type_hints, typing.get_args(union)):
            if "input_schema" not in fields:
                name = {"name": typing.get_args(fields["name"])[0]} if "name" in fields else {}
                yield from ({"type": kind} | name for kind in typing.get_args(fields["type"]))


@pytest.mark.parametrize("definition", list(sdk_tools()), ids=lambda definition: definition["type"])
def test_every_tool_in_the_sdk_is_placed(definition):
    if definition["type"].startswith(("browser_toolset", "computer_toolset")):
        with pytest.raises(InvalidTool, match="client toolset"):
            Agent(tools=[definition])
    elif definition["type"].startswith(("bash", "computer", "memory", "text_editor", "wait")):
        with pytest.raises(InvalidTool, match=r"Use Tool\(\{'type'"):
            Agent(tools=[definition])
        assert Tool(definition, lambda **arguments: 1).definition == definition
    else:
        Agent(tools=[definition])
        with pytest.raises(InvalidTool, match="the API runs it"):
            Tool(definition, lambda **arguments: 1)


def test_a_client_tool_takes_a_function_and_a_predicate():
    def shell(command: str = "", restart: bool = False):
        return "restarted" if restart else f"ran {command}"

    bash = Tool(BASH, shell, approval=lambda command: command.startswith("rm"))
    model = ScriptedModel([call("bash", command="ls"), call("bash", restart=True), call("bash", command="rm a")])
    run = Agent(tools=[bash], client=model, store=":memory:").run("go")
    assert model.requests[0]["tools"] == [BASH]
    assert contents(run) == ["ran ls", "restarted"]
    assert run.pending[0].input == {"command": "rm a"}


def test_a_client_tools_arguments_are_checked_against_its_signature():
    def shell(command: str = ""):
        return "ran"

    bash = Tool(BASH, shell, approval=lambda command: "rm " in command)
    model = ScriptedModel([call("bash", command=["rm x"]), "ok"])
    assert "Invalid arguments for bash" in contents(Agent(tools=[bash], client=model, store=":memory:").run("go"))[0]


def test_a_client_tools_arguments_are_decoded_and_the_rest_passed_on():
    def edit(view_range: list[int] | None = None, **rest): ...

    editor = Tool({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, edit)
    for made in (editor, tool(editor, idempotent=True)):
        assert made.validate({"view_range": "[1,2]", "file_text": "[1]"}) == {"view_range": [1, 2], "file_text": "[1]"}


def test_hundreds_of_deferred_tools_work_with_tool_search(make, api):
    def stock(number: int, item: str):
        return f"{item} in shop {number}"

    shops = [tool(functools.partial(stock, number=n), name=f"shop_{n}", defer_loading=True) for n in range(300)]
    references = [{"type": "tool_reference", "tool_name": "shop_217"}]
    found = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": SEARCH["name"], "input": {"pattern": "217"}},
        {
            "type": "tool_search_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": {"type": "tool_search_tool_search_result", "tool_references": references},
        },
    ]
    agent = make([*found, call("shop_217", item="eggs")], "ok", tools=[SEARCH, shops])
    run = agent.run("go")
    assert contents(run) == ["eggs in shop 217"]
    last = api.requests[-1]
    check_blocks(last)
    assert [entry.get("defer_loading") for entry in last["tools"]] == [None, *[True] * 300]
    assert last["messages"][1]["content"][:2] == found
    assert_replays(agent, run.id)


@pytest.mark.parametrize(
    ("make_tools", "message"),
    [
        (lambda: [Tool(PLAIN, lambda: 1, defer_loading=True)], "Add a tool search"),
        (lambda: [SEARCH | {"defer_loading": True}], "Add a tool search"),
        (
            lambda: [Tool(PLAIN | {"cache_control": {"type": "ephemeral"}}, lambda: 1, defer_loading=True)],
            "cache_control",
        ),
        (lambda: [Tool(PLAIN, lambda: 1, defer_loading="yes")], "True or False"),
        (lambda: [Tool(BASH | {"name": "shell"}, lambda: 1)], "only under the name 'bash'"),
    ],
)
def test_what_the_api_would_refuse_is_refused_at_definition(make_tools, message):
    with pytest.raises(InvalidTool, match=message):
        Agent(tools=make_tools())
