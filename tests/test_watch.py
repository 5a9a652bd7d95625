"""Watching a run, and stopping its answer."""

import asyncio
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_api import Paced
from helpers import assert_replays, by_turn, cli, start, until, write

from stateloop import Agent, Discard, Hooks, InvalidInput, Run, RunNotFinished, RunNotFound, Runs, TextDelta, tool
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking

ANSWER = "First half, then the second half."


def said(updates):
    text = ""
    for update in updates:
        text = "" if isinstance(update, Discard) else text + update.text if isinstance(update, TextDelta) else text
    return text


def until_text(updates):
    return next(update.text for update in updates if isinstance(update, TextDelta))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def halfway(api, make, pool):
    """A run whose reply has stopped after its first words, and the step that holds the rest."""
    step = Paced(ANSWER, holds_after=2)
    agent = make(step, "Again")
    seen = []
    driving = pool.submit(lambda: [seen.append(update) for update in agent.stream("go", run_id="r")])
    until(lambda: said(seen) == ANSWER[:14])
    yield agent, step
    step.release.set()
    driving.result()


def test_a_reader_joins_leaves_and_rejoins_in_mid_answer(api, store, halfway):
    agent, step = halfway
    for _ in range(2):
        reader = Runs().watch("r")
        assert until_text(reader) == ANSWER[:14]
        reader.close()
    stays, stalls = Runs().watch("r"), Runs().watch("r")
    so_far = until_text(stays)
    until_text(stalls)
    step.release.set()
    *rest, run = stays
    assert (so_far + said(rest), run, len(api.raw)) == (ANSWER, agent.runs.get("r"), 1)
    assert so_far + said(stalls) == run.output


def test_a_stop_keeps_the_partial_answer_and_the_conversation(api, halfway):
    agent, _ = halfway
    reader = Runs().watch("r")
    so_far = until_text(reader)
    Runs().cancel("r")
    *rest, run = reader
    assert (so_far + said(rest), run.text, run.reason) == (ANSWER[:14], ANSWER[:14], "cancelled")
    assert ANSWER[:13] in cli("show", "r").stdout
    with pytest.raises(RunNotFinished):
        _ = run.output
    assert agent.resume("r", message="Shorter").output == "Again"
    assert_replays(agent, "r")


def test_what_an_answer_hook_has_not_passed_is_neither_watched_nor_kept(api, make, pool):
    agent = make(Paced(ANSWER, holds_after=2), hooks=Hooks(answer=lambda text: None))
    driving = pool.submit(lambda: list(agent.stream("go", run_id="r")))
    until(lambda: api.raw)
    watching = pool.submit(lambda: list(Runs().watch("r")))
    time.sleep(0.2)
    Runs().cancel("r")
    assert (said(watching.result()), driving.result()[-1].text) == ("", "")


def test_readers_at_any_pace_get_what_the_stream_got(api, make, pool):
    """From the draft, from the journal, or from both."""
    steps = [
        Paced(reply(thinking("Let me think about it"), "I will look it up now. ", call("look")), seconds=0.003),
        api_error(529),
        Paced(reply("Not this one", stop_reason="schema_enforcement_failed"), seconds=0.003),
        Paced(ANSWER * 3, seconds=0.003),
    ]
    agent = make(*steps, tools=[tool(lambda: "ok", name="look")], name="a")
    before = agent.runs.get(agent.submit("go", run_id="r"))

    def read(seed):
        rng = random.Random(seed)
        return [time.sleep(rng.random() * seed / 200) or update for update in Runs().watch("r", after=before)]

    def joined(updates):
        """Neighbouring deltas are one, and what is discarded need not have been seen."""
        kept = []
        for update in updates:
            if kept and hasattr(update, "text") and type(update) is type(kept[-1]) is not Run:
                update = type(update)(kept.pop().text + update.text)
            if isinstance(update, Discard) and isinstance(kept[-1], TextDelta):
                kept.pop()
            kept.append(update)
        return kept

    readers = [pool.submit(read, seed) for seed in range(6)]
    streamed = joined(agent.stream(run_id="r"))
    assert all(joined(reader.result()) == streamed for reader in readers)
    assert joined(read(0)) == streamed


def test_a_reader_is_told_to_discard_what_a_driver_that_left_had_streamed(api, make):
    agent = make(Paced(ANSWER, holds_after=2), "Again")

    async def main():
        driving = asyncio.create_task(agent.arun("go", run_id="r"))
        updates = []
        async for update in agent.runs.awatch("r"):
            updates.append(update)
            if said(updates) == ANSWER[:14] and driving.cancel():
                await asyncio.wait([driving])
                await agent.aresume("r")
        return updates

    updates = asyncio.run(main())
    assert (said(updates), updates[-1].output) == ("Again", "Again")


@pytest.mark.slow(but="sqlite")
def test_in_another_process_it_gives_each_saved_step(store):
    program = """
        import sys
        from stateloop import Agent, tool
        from stateloop.testing import ScriptedModel, call
        model = ScriptedModel([lambda request: sys.stdin.readline() and ["One. ", call("look")], "Two."])
        Agent(tools=[tool(lambda: "ok", name="look")], client=model).run("go", run_id="r")
    """
    with start(write("app.py", program), stdin=subprocess.PIPE) as driver:
        before = until(lambda: Runs().list() and Runs().get("r"))
        with pytest.raises(RunNotFinished):
            list(Runs().watch("r", timeout=0.1))
        print("go", file=driver.stdin, flush=True)
        updates = list(Runs().watch("r", after=before))
    assert [update.text for update in updates if isinstance(update, TextDelta)] == ["One. ", "Two."]
    assert [type(update).__name__ for update in updates].count("CallEnded") == 1


def test_a_resting_run_is_given_at_once_and_misuse_is_named():
    agent = Agent(client=ScriptedModel(by_turn("ok")))
    run = agent.run("go")
    assert list(agent.runs.watch(run.id)) == [run]
    with pytest.raises(RunNotFound):
        list(agent.runs.watch("other"))
    with pytest.raises(InvalidInput, match="the same run"):
        agent.runs.watch("other", after=run)


@pytest.mark.slow
def test_ctrl_c_in_a_chat_stops_the_answer_and_keeps_the_conversation(api):
    api.script(Paced(ANSWER, holds_after=2), "Again")
    with start("-m", "stateloop", "chat", "r", stdin=subprocess.PIPE) as chat:
        print("go", file=chat.stdin, flush=True)
        until(lambda: api.raw)
        time.sleep(1)
        chat.send_signal(signal.SIGINT)
        until(lambda: Runs().get("r").reason == "cancelled")
        assert Runs().get("r").text == ANSWER[:14]
        printed, _ = chat.communicate("Shorter\n")
    assert (chat.returncode, printed, Runs().get("r").output) == (0, "Again\n", "Again")
