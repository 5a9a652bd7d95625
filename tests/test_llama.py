"""An endpoint that we did not write: llama.cpp's server with a small model. `.ci/llama FOLDER` installs both."""

import os
import subprocess
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import httpx
import pytest
from anthropic import Anthropic
from helpers import assert_replays, contents, missing, until
from pydantic import BaseModel
from servers import free_port

from stateloop import Agent, Limits, TextDelta
from stateloop.testing import ScriptedModel

MODEL = "smollm2"
WINDOW = 512
QUESTION = "What is the capital of France?"
CALL = "Call the weather tool."
FORCED = {"tool_choice": {"type": "any"}}

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def is_up(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not os.environ.get("STATELOOP_LLAMA"):
        missing("llama.cpp is not installed: run `.ci/llama FOLDER` and set STATELOOP_LLAMA to that folder")
    folder = Path(os.environ["STATELOOP_LLAMA"])
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [folder / "conda/bin/llama-server", "--model", folder / "model.gguf", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("llama_chat.jinja")]
    command += ["--ctx-size", str(WINDOW), "--parallel", "1", "--threads", "1"]
    command += ["--seed", "1", "--temp", "0"]
    # The model rambles, so every reply ends with its first sentence.
    command += ["--reverse-prompt", "."]
    log = tmp_path_factory.mktemp("llama") / "log"
    with log.open("wb") as out:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    try:
        until(lambda: server.poll() is not None or is_up(url))
        assert server.poll() is None, log.read_text(errors="replace")
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def client(url):
    with Anthropic(base_url=url, api_key="unused") as client:
        yield client


def go(agent, prompt, stream):
    return list(agent.stream(prompt))[-1] if stream else agent.run(prompt)


def follow_up(agent, run, message, stream):
    if stream:
        return list(agent.stream(run_id=run.id, message=message))[-1]
    return agent.resume(run.id, message=message)


def events(agent, run, kind):
    return [event for event in agent.runs.events(run.id) if event.type == kind]


def replies(agent, run):
    return [event.message for event in events(agent, run, "replied")]


def stops(agent, run):
    return [reply["stop_reason"] for reply in replies(agent, run)]


def tokens_in(client, *turns):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return client.messages.count_tokens(model=MODEL, messages=messages).input_tokens


def padding(tokens):
    """Exactly this many tokens. It has full stops, so a model that copies it soon ends."""
    pieces = cycle([" the", " old", " man", " walked", " by", " the", " river", ".", " Then"])
    return "".join(islice(pieces, tokens))


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    def weather(city: Literal["Paris", "Rome"]):
        """The weather in a city."""
        asked.append(city)
        return "sunny"

    return weather


def test_a_plain_answer(client):
    agent = Agent(MODEL, client=client)
    run = agent.run(QUESTION)
    assert (run.state, stops(agent, run)) == ("finished", ["end_turn"])
    assert run.output.strip()
    assert run.usage.output_tokens > 0
    assert_replays(agent, run.id)


def test_a_streamed_answer_is_the_sum_of_its_pieces(client):
    agent = Agent(MODEL, client=client)
    *updates, run = agent.stream(QUESTION)
    pieces = [update.text for update in updates if isinstance(update, TextDelta)]
    assert len(pieces) > 1
    assert "".join(pieces) == run.output
    assert run.usage.output_tokens >= len(pieces)
    assert_replays(agent, run.id)


def test_the_template_leaves_out_no_text(client):
    """Otherwise the tests below would send less than they think."""
    messages = [{"role": "user", "content": [{"type": "text", "text": QUESTION}]}]
    assert client.messages.count_tokens(model=MODEL, messages=messages).input_tokens == tokens_in(client, QUESTION)


@streamed_or_not
def test_cached_tokens_are_counted_once(client, stream):
    agent = Agent(MODEL, client=client)
    agent.run(QUESTION)
    run = go(agent, QUESTION, stream)
    assert run.usage.cache_read_input_tokens > 0
    assert run.usage.total_input_tokens == tokens_in(client, QUESTION)
    assert_replays(agent, run.id)


@streamed_or_not
def test_a_forced_call_runs_and_its_result_goes_back(client, weather, asked, stream):
    agent = Agent(MODEL, client=client, tools=[weather], params=FORCED, limits=Limits(max_steps=1))
    run = go(agent, CALL, stream)
    assert (run.reason, stops(agent, run)) == ("max-steps", ["tool_use"])
    assert (len(asked), contents(run)) == (1, ["sunny"])

    # The choice forces a call at every step, so the next reply is cut short. The server has still read the result.
    run = agent.resume(run.id, limits=Limits(max_steps=2, max_tokens=1))
    first, second = (reply["usage"] for reply in replies(agent, run))
    assert sum(second.values()) > sum(first.values())
    assert_replays(agent, run.id)


@streamed_or_not
def test_a_call_that_was_cut_never_runs(client, weather, asked, stream):
    agent = Agent(MODEL, client=client, tools=[weather], params=FORCED, limits=Limits(max_tokens=20))
    run = go(agent, CALL, stream)
    assert replies(agent, run)[0]["content"][-1]["type"] == "tool_use"
    assert (run.state, run.reason, asked) == ("capped", "max-tokens", [])
    assert_replays(agent, run.id)


class Capital(BaseModel):
    city: str


def test_a_typed_answer(client):
    agent = Agent(MODEL, client=client, output_type=Capital)
    # The server ignores `output_config.format`, so a scripted first turn shows the model what to copy.
    example = agent.using(client=ScriptedModel('{"city": "Rome"}')).run("Capital of Italy?")
    run = agent.resume(example.id, message="Capital of France?")
    assert stops(agent, run) == ["end_turn", "end_turn"]
    assert isinstance(run.output, Capital)
    assert assert_replays(agent, run.id).output == run.output


def test_the_correction_of_a_typed_answer_shows_the_schema(client):
    class Answer(BaseModel):
        seat_of_government: str

    agent = Agent(MODEL, client=client, output_type=Answer, limits=Limits(max_steps=1))
    run = agent.run(QUESTION)
    assert events(agent, run, "replied")[0].invalid
    assert_replays(agent, run.id)
    # The answer was prose, so only the schema can have named the field.
    assert run.messages[-1]["role"] == "user"
    assert "seat_of_government" in str(run.messages[-1]["content"])


@streamed_or_not
def test_a_first_prompt_that_is_too_long_is_capped(client, stream):
    agent = Agent(MODEL, client=client)
    prompt = padding(WINDOW)
    run = go(agent, prompt, stream)
    assert (run.state, run.reason) == ("capped", "context")
    assert_replays(agent, run.id)
    (refusal,) = events(agent, run, "request-failed")
    assert (refusal.kind, refusal.tokens, refusal.window) == ("too-long", tokens_in(client, prompt), WINDOW)


def with_history(client, room):
    """A finished run, in which asking `QUESTION` leaves this many tokens of the window free."""
    task, answer = "Tell me a story.", "One day"
    answer += padding(WINDOW - room - tokens_in(client, task, answer, QUESTION))
    agent = Agent(MODEL, client=client)
    # Scripted, because the model cannot be made to answer at an exact length.
    return agent, agent.using(client=ScriptedModel(answer)).run(task)


def assert_compacted(agent, run):
    assert run.state == "finished", run.explain()
    assert "<summary>" in str(run.messages[0])
    assert QUESTION in str(run.messages)
    assert_replays(agent, run.id)


@streamed_or_not
def test_a_history_that_is_too_long_is_summarised(client, stream):
    agent, run = with_history(client, room=-50)
    run = follow_up(agent, run, QUESTION, stream)
    assert_compacted(agent, run)
    assert events(agent, run, "request-failed")[0].window == WINDOW


@streamed_or_not
def test_a_window_that_fills_in_the_first_reply_is_capped(client, stream):
    agent = Agent(MODEL, client=client)
    start = "One day"
    ending = f" he went home.\n\n{QUESTION}"
    prompt = start + padding(WINDOW - 2 - tokens_in(client, start + ending)) + ending
    run = go(agent, prompt, stream)
    # The server blames `max_tokens`, though raising that would not help.
    assert (stops(agent, run), run.usage.total_tokens) == (["max_tokens"], WINDOW)
    assert_replays(agent, run.id)
    assert (run.state, run.reason) == ("capped", "context")


@streamed_or_not
def test_a_window_that_fills_in_a_later_reply_is_summarised(client, stream):
    agent, run = with_history(client, room=2)
    run = follow_up(agent, run, QUESTION, stream)
    assert stops(agent, run)[1] == "max_tokens"
    assert_compacted(agent, run)
