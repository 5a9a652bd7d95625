"""What the model is told of an argument is what is checked, and what the function gets."""

import asyncio
import dataclasses
import datetime
import enum
import ipaddress
import uuid
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from helpers import contents
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    Json,
    RootModel,
    SecretStr,
    StrictInt,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from stateloop import Agent, InvalidTool, Tool, ToolContext, tool
from stateloop.testing import ScriptedModel, call

ABSENT = object()
CONTEXT = ToolContext("run", "call", "key", None)


class Chore(BaseModel):
    title: str
    steps: list["Chore"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, alias="livesLeft")


class Dog(BaseModel):
    kind: Literal["dog"]


class Size(enum.Enum):
    BIG = "big"


class Span(TypedDict):
    days: int


@dataclasses.dataclass
class Spot:
    x: int


def taking(annotation, default=ABSENT, **options):
    def take(value):
        """Take it.

        Args:
            value: The value.
        """
        return value

    take.__annotations__["value"] = annotation
    take.__defaults__ = None if default is ABSENT else (default,)
    return tool(take, **options)


def gets(made, **arguments):
    return made.bind(made.validate(arguments), CONTEXT)()


@pytest.mark.parametrize(
    ("annotation", "good", "received", "bad"),
    [
        (Annotated[int, Field(gt=0, multiple_of=2)], 2, 2, 3),
        (Annotated[str, Field(pattern="^a", max_length=2)], "ab", "ab", "abc"),
        (Annotated[int, Field(alias="other")], 1, 1, "x"),
        (StrictInt, 1, 1, 1.5),
        (SecretStr, "hush", SecretStr("hush"), 1),
        (Size, "big", Size.BIG, "BIG"),
        (Literal[1, "a"], 1, 1, 2),
        (int | str, "1", "1", []),
        (
            Annotated[Cat | Dog, Field(discriminator="kind")],
            {"kind": "cat", "livesLeft": 2},
            Cat(kind="cat", livesLeft=2),
            {},
        ),
        (Chore, {"title": "a", "steps": [{"title": "b"}]}, Chore(title="a", steps=[Chore(title="b")]), {}),
        (Spot, {"x": 1}, Spot(1), {}),
        (Span, {"days": 1}, {"days": 1}, {}),
        (RootModel[list[int]], [1], RootModel[list[int]]([1]), {}),
        (bytes, "é", "é".encode(), 1),
        (Base64Bytes, "aGk=", b"hi", 1),
        (Json[list[int]], "[1]", [1], 1),
        (Decimal, 0.1, Decimal("0.1"), []),
        (Decimal, "0.10", Decimal("0.10"), None),
        (datetime.datetime, "2027-01-02T03:00:00Z", datetime.datetime(2027, 1, 2, 3, tzinfo=datetime.UTC), []),
        (datetime.timedelta, "PT1H", datetime.timedelta(hours=1), []),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1), 1),
        (Path, "a/b", Path("a/b"), 1),
        (HttpUrl, "https://example.com/", HttpUrl("https://example.com/"), 1),
        (ipaddress.IPv4Address, "192.0.2.1", ipaddress.IPv4Address("192.0.2.1"), []),
        (complex, "1+2j", 1 + 2j, []),
        (set[int], [1, 2], {1, 2}, ["a"]),
        (frozenset[int], [1], frozenset({1}), 1),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (dict[int, Size], {"1": "big"}, {1: Size.BIG}, {"1": "x"}),
        (Iterable[int], [1, 2], [1, 2], ["a"]),
        (Iterable[int] | None, [1, 2], [1, 2], ["a"]),
    ],
)
def test_the_schema_and_the_check_agree(annotation, good, received, bad):
    made = taking(annotation)
    schema = jsonschema.Draft202012Validator(made.definition["input_schema"])
    assert (schema.is_valid({"value": good}), schema.is_valid({"value": bad})) == (True, False)
    value = gets(made, value=good)
    assert (value, type(value)) == (received, type(received))
    with pytest.raises(ValueError):
        made.validate({"value": bad})


@pytest.mark.parametrize(
    ("annotation", "default", "received"),
    [
        (int, 3, 3),
        (int, Field(3), 3),
        (list[int], Field(default_factory=list), []),
        (Annotated[list[int], Field(default_factory=list)], ABSENT, []),
        (SecretStr, SecretStr("hush"), SecretStr("hush")),
        (SkipJsonSchema[int], 3, 3),
    ],
)
def test_an_argument_that_may_be_left_out_has_its_default(annotation, default, received):
    made = taking(annotation, default)
    assert "required" not in made.definition["input_schema"]
    assert "hush" not in str(made.definition)
    assert gets(made) == received


@pytest.mark.parametrize(
    "field", [Field(alias="from"), Field(validation_alias="from"), Field(validation_alias=AliasChoices("from", "by"))]
)
def test_an_alias_is_the_models_name_and_the_predicate_uses_the_functions(field):
    made = taking(str, field, approval=lambda value: value == "prod")
    assert made.definition["input_schema"]["properties"] == {"from": {"type": "string", "description": "The value."}}
    assert gets(made, **{"from": "prod"}) == "prod"
    assert asyncio.run(made.needs_approval(made.validate({"from": "prod"}), None)) is True


def test_a_predicate_that_names_the_alias_is_refused_since_it_would_never_see_the_value():
    with pytest.raises(InvalidTool, match="approval predicate"):
        taking(str, Field(alias="env"), approval=lambda env: env == "prod")


def test_what_the_schema_cannot_show_is_not_taken():
    with pytest.raises(InvalidTool, match="alias path"):
        taking(int, Field(validation_alias=AliasPath("a", 0)))
    with pytest.raises(InvalidTool, match="needs a default"):
        taking(SkipJsonSchema[int])
    with pytest.raises(ValueError, match="not permitted"):
        gets(taking(SkipJsonSchema[bool], False), value=True)


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (list[Chore], '[{"title": "sweep"}]', [Chore(title="sweep")]),
        (list[Chore], ['{"title": "null", "steps": "[]"}'], [Chore(title="null")]),
        (int | None, "null", None),
        (Size | None, "null", None),
        (datetime.date | None, "null", None),
        (StrictInt, "3", 3),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (tuple[str, list[int]], '["[1]", "[1]"]', ("[1]", [1])),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind": "dog"}', Dog(kind="dog")),
        (list[str], '["\\u00e9"]', ["é"]),
    ],
)
def test_json_in_a_string_is_decoded(annotation, given, received):
    assert gets(taking(annotation), value=given) == received


@pytest.mark.parametrize("annotation", [str, str | None, str | list[int], Any, Literal["null", "[1]"] | None])
@pytest.mark.parametrize("given", ["null", "[1]"])
def test_a_string_that_may_be_meant_is_left_alone(annotation, given):
    def both(value, other: list[int]):
        return value

    both.__annotations__["value"] = annotation
    assert gets(tool(both), value=given, other="[2]") == given


@pytest.mark.parametrize("given", ["null", "[1]", "{'a': 1}", '{"a": 1, "a": 2}', "[" * 5000, ""])
def test_a_string_that_is_not_plainly_the_value_is_an_error(given):
    with pytest.raises(ValueError, match="value: Input should be an object"):
        gets(taking(dict[str, int]), value=given)


def test_a_validator_that_reads_strings_comes_first():
    assert gets(taking(Annotated[list[str], BeforeValidator(str.split)]), value="[1]") == ["[1]"]


def test_a_hand_written_schema_decodes_too():
    schema = {"type": "object", "properties": {"ids": {"type": ["array", "null"], "items": {"type": "integer"}}}}
    assert gets(Tool({"name": "get", "input_schema": schema}, lambda ids: ids), ids='[1, "2"]') == [1, 2]


def test_approval_sees_what_will_run():
    made = taking(list[str], approval=lambda value: value == ["prod"])
    steps = [call("take", value='["\\u0070rod"]'), call("take", value='["prod"]'), "ok"]
    agent = Agent(tools=[made], client=ScriptedModel(steps), store=":memory:")
    run = agent.run("go")
    (waiting,) = run.pending
    assert waiting.input == {"value": '["prod"]'}
    agent.runs.approve(run.id, waiting.id)
    disguised, approved = contents(agent.resume(run.id))
    assert (disguised.startswith("Invalid arguments"), approved) == (True, '["prod"]')
