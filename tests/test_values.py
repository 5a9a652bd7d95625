"""No value crashes the engine, or leaves a history that the API refuses."""

import base64
import dataclasses
import datetime
import decimal
import io
import itertools
import json
import zoneinfo

import pytest
from fake_api import Raw
from helpers import assert_replays, contents, results, sized
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

from stateloop import Agent, InvalidInput, Limits, Tool, read_result
from stateloop.testing import ScriptedModel, call, reply
from stateloop.testing.block_rules import check_blocks

ANYTHING = {"name": "give", "input_schema": {"type": "object"}}


class Point(BaseModel):
    x: float


@dataclasses.dataclass
class Pair:
    a: int


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def picture(size=(4, 4), form="PNG"):
    out = io.BytesIO()
    Image.new("RGB", size, "red").save(out, form)
    return out.getvalue()


def media(kind, data, media_type="image/png"):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def give(make, value):
    def function():
        if isinstance(value, BaseException):
            raise value
        return value

    agent = make(call("give"), "ok", tools=[Tool(ANYTHING, function)])
    run = agent.run("go")
    assert run.output == "ok"
    assert agent.runs.get(run.id) == run
    return results(run)[0]


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, "(no output)"),
        (" \n", "(no output)"),
        ({"type": "text", "text": ""}, "(no output)"),
        ([], "[]"),
        (["a", "b"], '["a", "b"]'),
        (False, "false"),
        ("a\0b", "a\0b"),
        ("lone \ud800 😀", "lone \ufffd 😀"),
        ({"x": float("nan"), "y": [float("-inf")]}, '{"x": "NaN", "y": ["-Infinity"]}'),
        (Point(x=1.5), '{"x": 1.5}'),
        (Point(x=float("inf")), '{"x": "Infinity"}'),
        ({1: Pair(2), (3, 4): {6, 5}}, '{"1": {"a": 2}, "[3,4]": [5, 6]}'),
        (decimal.Decimal("0.10"), "0.10"),
        (datetime.datetime(2027, 3, 27, 12, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")), "2027-03-27T12:00:00+01:00"),
        (b"plain", "plain"),
        (
            {"type": "started", "v": 9, "__class__": "os.system"},
            '{"type": "started", "v": 9, "__class__": "os.system"}',
        ),
        ({"type": "text", "text": "a row", "id": 5}, '{"type": "text", "text": "a row", "id": 5}'),
        ({"type": ["text"]}, '{"type": ["text"]}'),
    ],
)
def test_results_become_content(make, store, value, content):
    block = give(make, value)
    assert (block["content"], "is_error" in block) == (content, False)


def _cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("value", [b"\xff\xfe", object(), _cycle(), 10**5000, itertools.count()], ids=type)
def test_a_result_that_cannot_be_encoded_still_counts_as_having_run(make, value):
    assert give(make, value)["content"].startswith("The tool ran, so do not repeat it")


@pytest.mark.parametrize(
    ("error", "content"),
    [
        (ValueError(), "ValueError"),
        (Unprintable(), "Unprintable"),
        (SystemExit(2), "SystemExit: 2"),
        (StopIteration(), "StopIteration"),
        (ConnectionRefusedError("shut"), "ConnectionRefusedError: shut"),
        (OSError("a\0\udc80"), "OSError: a\0\ufffd"),
    ],
)
def test_an_error_always_has_text(make, store, error, content):
    block = give(make, error)
    assert (block["content"], block["is_error"]) == (content, True)


def test_images_and_documents_are_made_to_fit(make):
    small = base64.b64encode(picture()).decode()
    blocks = give(
        make,
        [
            "Here:",
            media("image", small),
            media("image", picture(form="JPEG")),
            media("image", picture((9000, 30))),
            media("document", b"%PDF-1.4 ..."),
            media("image", picture()[:40]),
            media("document", b"PK zip"),
            media("document", b"%PDF-" + bytes(16_000_000)),
        ],
    )["content"]
    assert blocks[:2] == [{"type": "text", "text": "Here:"}, media("image", small)]
    assert blocks[2]["source"]["media_type"] == "image/jpeg"
    assert Image.open(io.BytesIO(base64.b64decode(blocks[3]["source"]["data"]))).width == 2000
    assert "scaled down from 9000x30 to 2000x7 pixels" in blocks.pop(4)["text"]
    assert blocks[4] == media("document", base64.b64encode(b"%PDF-1.4 ...").decode(), "application/pdf")
    assert [block["text"].partition(":")[0] for block in blocks[5:]] == ["[image left out", *["[document left out"] * 2]


def test_results_are_bounded_and_their_originals_kept(make):
    def dump(size: int):
        return "".join(f"{n:9}\n" for n in range(size // 10))

    page = call("read_result", result="1.0", offset=150_000, length=20)
    agent = make(call("dump", size=300_000), page, [call("dump", size=90_000)] * 10, "ok", tools=[dump, read_result])
    run = agent.run("go")
    cut, paged, *many = contents(run)
    assert len(cut) == 100_000
    assert "cut from 300,000 characters; the original is kept as result 1.0" in cut
    assert cut.endswith("    29999\n")
    assert paged.startswith("    15000\n    15001\n")
    assert sum(map(len, many)) == 400_000
    assert agent.runs.original(run.id, results(run)[0]["tool_use_id"]) == dump(300_000)
    assert_replays(agent, run.id)
    assert agent.replay("replayed.jsonl", live_tools=True) == run


def test_the_bound_on_results_can_be_changed(make):
    agent = make(call("give"), "ok", tools=[Tool(ANYTHING, lambda: "x" * 5000)], limits=Limits(max_result_chars=1000))
    assert len(contents(agent.run("go"))[0]) == 1000


@pytest.mark.parametrize(
    "prompt", ["", " \n", [], None, 3, [{"text": "x"}], [{"type": "tool_result"}], [media("image", b"junk")], b"x"]
)
def test_a_bad_prompt_is_refused_before_anything_is_saved(make, prompt):
    agent = make()
    with pytest.raises(InvalidInput, match="The prompt cannot be used"):
        agent.run(prompt)
    assert agent.runs.list() == []


def test_a_prompt_may_hold_bytes_and_odd_characters(make, api, store):
    agent = make("ok", params={"metadata": {"user_id": "a\0b"}})
    run = agent.run([media("document", b"%PDF-1.4"), "a\0b\ud800", " "])
    assert api.requests[0]["messages"][0]["content"][1:] == [{"type": "text", "text": "a\0b\ufffd"}]
    assert agent.runs.get(run.id) == run
    assert agent.runs.list()[0].title == "a b\ufffd"


def test_what_the_model_sends_is_cleaned_too(make):
    odd = json.dumps(reply(call("give", text="\ud800", n=float("nan")) | {"id": "a"}))
    deep = json.dumps(reply(call("give", x="HERE") | {"id": "b"})).replace('"HERE"', "[" * 5000 + "]" * 5000)
    agent = make(Raw(odd), Raw(deep), "ok", tools=[Tool(ANYTHING, lambda **arguments: arguments)])
    assert contents(agent.run("go")) == ['{"text": "\ufffd", "n": "NaN"}']


texts = st.text(st.characters(), max_size=8) | st.sampled_from(["type", "text", "image", "source", "\ud800", "content"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | texts | st.binary(max_size=4) | st.datetimes()
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3))
near_blocks = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "image", "document", "search_result"])},
    optional=dict.fromkeys(("text", "source", "title", "content"), values),
)


@settings(max_examples=sized(quick=75, full=300))
@given(values | near_blocks | st.lists(near_blocks | texts, max_size=3))
def test_any_result_leaves_a_valid_history_that_reloads(value):
    model = ScriptedModel([call("give"), "ok"])
    agent = Agent(tools=[Tool(ANYTHING, lambda: value)], client=model, store=":memory:")
    run = agent.run("go")
    assert run.output == "ok"
    assert agent.runs.get(run.id) == run
    check_blocks(model.requests[-1])


@settings(max_examples=sized(quick=75, full=300))
@given(st.sampled_from(["content", "stop_reason", "usage", "container", "stop_details", "model"]), values)
def test_any_reply_is_folded_or_refused(field, value):
    from stateloop.engine.model.replies import checked_reply

    odd = reply("hi") | {field: value}
    try:
        checked_reply(odd)
    except ValueError:
        return
    agent = Agent(client=ScriptedModel(lambda request: checked_reply(odd)), store=":memory:")
    run = agent.run("go")
    assert agent.runs.get(run.id) == run
