"""Every block that the SDK knows is carried, refused or named to the model."""

import base64
import io
import json
import typing

import pytest
from anthropic import types
from anthropic.types import beta
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typing_extensions import get_type_hints, is_typeddict

from stateloop import Agent, InvalidInput
from stateloop.testing import ScriptedModel, block_rules, call, check_request
from stateloop.tools import blocks, media
from stateloop.tools.content import Room, to_prompt, to_result

# They belong in a reply or a system message, or the engine makes them.
NOT_THE_USERS = {
    "advisor_tool_result",
    "bash_code_execution_tool_result",
    "code_execution_tool_result",
    "compaction",
    "fallback",
    "mcp_tool_listing",
    "mcp_tool_result",
    "mcp_tool_use",
    "redacted_thinking",
    "server_tool_use",
    "text_editor_code_execution_tool_result",
    "thinking",
    "tool_addition",
    "tool_removal",
    "tool_result",
    "tool_search_tool_result",
    "tool_use",
    "web_fetch_tool_result",
    "web_search_tool_result",
}
SENT_AS_JSON = {"browser_state"}
MARK = {"cache_control": {"type": "ephemeral"}}
CITED = {"citations": {"enabled": True}}


def png(size=(4, 4)):
    out = io.BytesIO()
    Image.new("RGB", size).save(out, "PNG")
    return out.getvalue()


def image(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def text(words):
    return {"type": "text", "text": words}


def document(*inner):
    return {"type": "document", "source": {"type": "content", "content": list(inner)}}


IMAGE = image(base64.b64encode(png()).decode())
FOUND = {"type": "search_result", "source": "https://example.com", "title": "Tides", "content": [text("At noon.")]}
REFERENCE = {"type": "tool_reference", "tool_name": "give"}
NOTES = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Some notes."}}


def members(union):
    """The fields of each typed dict in a union, by its `type`."""
    if not is_typeddict(union):
        return {kind: fields for inner in typing.get_args(union) for kind, fields in members(inner).items()}
    fields = get_type_hints(union)
    return {typing.get_args(fields["type"])[0]: fields}


def request(result, prompt="go", caller="direct"):
    use = call("give") | {"id": "a", "caller": {"type": caller}}
    messages = [
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]},
    ]
    return {"model": "m", "max_tokens": 1, "tools": [{"name": "give"}], "messages": messages}


def accepted(result, **options):
    check_request(request(result, **options))
    block_rules.check_blocks(request(result, **options))
    return result


def sent(value, **room):
    return accepted(to_result(value, Room(**room))[0])


@pytest.mark.parametrize("union", [types.ContentBlockParam, beta.BetaContentBlockParam], ids=["ga", "beta"])
def test_every_block_field_and_source_in_the_sdk_is_placed(union):
    in_messages = members(union)
    in_results = members(in_messages["tool_result"]["content"])
    assert in_messages.keys() - NOT_THE_USERS == set(blocks.IN_PROMPTS)
    assert in_results.keys() - SENT_AS_JSON == set(blocks.IN_RESULTS)
    everything = in_messages | in_results
    for table in (blocks.FIELDS, block_rules.FIELDS):
        for kind, (required, optional) in table.items():
            assert everything[kind].keys() == {"type", "cache_control", *required, *optional}
    for kind in blocks.MEDIA:
        sources = members(everything[kind]["source"])
        assert sources.keys() == block_rules.SOURCES[kind]
        assert all(fields.keys() == media.SOURCE_FIELDS[form] for form, fields in sources.items())


@pytest.mark.parametrize(
    "block",
    [
        IMAGE | {"transformations": {"oversized_image": "downsize"}},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        {"type": "document", "source": {"type": "file", "file_id": "file_1"}, "title": None},
        NOTES | CITED | {"title": "Notes", "context": "From May"},
        document(text("A chart:"), IMAGE),
        FOUND | CITED,
    ],
)
def test_a_block_is_carried_as_it_is(block):
    assert sent(block) == sent(iter([block])) == to_prompt(block) == [block]


def test_the_sdks_objects_and_every_form_of_data_are_carried(tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    assert sent([image(io.BytesIO(png())), image(tmp_path / "a.png")]) == [IMAGE, IMAGE]
    for block in (types.DocumentBlock(**NOTES), beta.BetaDocumentBlock(**NOTES)):
        assert sent(block) == to_prompt(block) == [NOTES]
    assert sent(types.ParsedTextBlock[int](type="text", text="7", parsed_output=7)) == [text("7")]
    upload = {"type": "container_upload", "file_id": "file_1"}
    assert to_prompt([types.ContainerUploadBlock(**upload)]) == [upload]


@pytest.mark.parametrize(
    "block",
    [
        *({"type": kind} for kind in sorted(NOT_THE_USERS | SENT_AS_JSON)),
        {"type": "image_url", "image_url": "https://example.com/a.png"},
        {"type": "container_upload"},
        REFERENCE,
        FOUND | {"content": [text("A chart:"), IMAGE]},
        NOTES | {"title": 7},
        NOTES | {"citations": {"on": True}},
        document(image(b"junk")),
        image(png((3000, 2))) | {"transformations": {"oversized_image": "error"}},
    ],
    ids=lambda block: block["type"],
)
def test_a_prompt_that_cannot_be_carried_is_refused(block):
    with pytest.raises(InvalidInput, match=r"(item|index) 1"):
        Agent(client=ScriptedModel([]), store=":memory:").run(["Look:", block])


def test_citations_are_on_all_blocks_of_a_kind_or_on_none():
    with pytest.raises(ValueError, match="on every document or on none"):
        to_prompt([NOTES, NOTES | CITED])
    assert sent([FOUND, FOUND | CITED]) == [FOUND | CITED] * 2


def test_a_texts_citations_are_spelt_out():
    block = text("At noon.") | {"citations": [{"type": "web_search_result_location", "url": "https://example.com"}]}
    assert sent(block) == to_prompt(block)
    assert "https://example.com" in sent(block)[0]["text"]


def test_text_beside_search_results_becomes_one_of_them():
    note, found = sent(["1 of 9 shown", FOUND | CITED])
    assert (note["content"], note["citations"], found) == ([text("1 of 9 shown")], {"enabled": True}, FOUND | CITED)


def test_search_results_beside_media_become_text():
    found, picture = sent([FOUND, IMAGE])
    assert (json.loads(found["text"]), picture) == (FOUND, IMAGE)


def test_no_passage_of_a_search_result_is_dropped():
    assert sent(FOUND | {"content": ("At noon.",), "citations": None}) == [FOUND]
    assert sent(FOUND | {"content": []}) == [FOUND | {"content": [text("(no text)")]}]
    assert "high water" in sent(FOUND | {"content": [{"note": "high water"}]})[0]["text"]


def test_a_reference_that_the_api_would_refuse_is_named():
    assert sent([REFERENCE], tools={"give"}) == [REFERENCE]
    assert "'give' left out: a tool is loaded only" in sent(["Found:", REFERENCE])[1]["text"]
    assert "'give' left out: there is no such tool" in sent(REFERENCE, tools=())[0]["text"]


def test_data_beside_media_does_not_turn_it_into_json():
    state = {"type": "browser_state", "tabs": []}
    assert sent([IMAGE, state, 3]) == [IMAGE, text(json.dumps(state)), text("3")]
    assert sent(IMAGE | {"alt": "A tide"}) == [IMAGE, text('{"alt": "A tide"}')]


def test_a_cut_keeps_the_images_inside_a_document():
    cut, picture = sent(document(text("x" * 2000), IMAGE), chars=1000)
    assert ("cut from" in cut["text"], picture) == (True, IMAGE)


def test_what_an_image_loses_is_named():
    pages = io.BytesIO()
    Image.new("RGB", (4, 4)).save(pages, "TIFF", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert "only its first frame" in sent(image(pages.getvalue()))[1]["text"]
    picture, note = sent(IMAGE | {"transformations": {"oversized_image": "error"}})
    assert (picture, "may be shown smaller" in note["text"]) == (IMAGE, True)


def test_no_cache_mark_hides_inside_a_result():
    assert "cache_control" not in str(sent([FOUND | {"content": [text("a") | MARK]}, document(IMAGE | MARK)]))


def test_a_call_from_code_gets_the_words_and_the_names_of_the_media():
    result = accepted(to_result([IMAGE, NOTES], Room(text_only=True))[0], caller="code_execution_20260120")
    assert result[0]["text"].startswith("[image left out: a call made from code")
    assert json.loads(result[1]["text"]) == NOTES


def test_an_error_keeps_the_words_of_its_blocks():
    assert json.loads(to_result(FOUND, Room(), text_only=True)[0][0]["text"]) == FOUND


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["hi", " ", 3, IMAGE, FOUND, FOUND | CITED, REFERENCE, NOTES, document(IMAGE)])),
    st.sampled_from([100, 100_000]),
)
def test_any_mix_is_accepted(items, chars):
    assert accepted(sent(items, chars=chars))


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (request([text("a"), FOUND]), "all must be of that type"),
        (request([text("a"), REFERENCE]), "all must be of that type"),
        (request([REFERENCE | {"tool_name": "other"}]), "not found"),
        (request([FOUND | {"content": []}]), "at least one"),
        (request([FOUND | {"content": [IMAGE]}]), "not allowed in search_result"),
        (request([FOUND], prompt=[FOUND | CITED]), "enabled or disabled"),
        (request([IMAGE], caller="code_execution_20260120"), "only text"),
        (request([IMAGE | {"alt": "a"}]), "alt: extra"),
        (request([{"type": "image"}]), "source: field required"),
        (request([NOTES | {"type": "image"}]), "its type must be"),
        (request([{"type": "browser_state", "tabs": []}]), "browser toolset"),
        (request("a", prompt=[REFERENCE]), "not allowed in user"),
        (request("a") | {"system": [IMAGE]}, "not allowed in system"),
        (request("a") | {"tools": [{"name": "a", "defer_loading": True}]}, "at least one tool"),
        (request("a") | {"tools": [{"name": "a"}, {"name": "b", "defer_loading": True} | MARK]}, "cannot have both"),
    ],
)
def test_the_rules_refuse_what_the_api_does(body, rule):
    with pytest.raises(ValueError, match=rule):
        block_rules.check_blocks(body)
