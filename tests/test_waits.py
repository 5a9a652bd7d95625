"""Waits, answers, signals and deadlines."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Annotated, Literal

import pytest
from helpers import assert_replays, by_turn, cli, contents, results, until, write
from pydantic import BaseModel, Field

from stateloop import (
    Agent,
    Blocked,
    CallEnded,
    Data,
    Exit,
    Hooks,
    InvalidDecision,
    InvalidInput,
    InvalidTool,
    OutcomeUnknown,
    Phase,
    ReplayMismatch,
    Runs,
    StateChanged,
    Wait,
    read_result,
    tool,
)
from stateloop.engine.runs import waits
from stateloop.states.readiness import due_at
from stateloop.testing import ScriptedModel, call, crash_at_every_step
from stateloop.tools import ask_user, sleep


class Shop:
    """An agent whose `build` waits on the key that it is given."""

    def __init__(self, *steps, tools=(), hooks=(), during=None, **terms):
        self.builds = []

        def build(key: str = "k"):
            self.builds.append(key)
            if during:
                during()
            return Wait(key=key, **terms)

        model = ScriptedModel(by_turn(*(steps or [call("build")]), "Done"))
        self.agent = Agent(name="shop", tools=[build, ask_user, sleep, *tools], hooks=hooks, client=model)
        self.runs = self.agent.runs

    def start(self, run_id="r"):
        return self.agent.run("go", run_id=run_id)

    def finish(self, run_id="r"):
        run = self.agent.resume(run_id)
        assert run.state == "finished", run.explain()
        assert_replays(self.agent, run_id)
        return run


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def test_a_wait_is_a_rest_and_no_error_doubt_or_work(store, later):
    shop = Shop(timeout=timedelta(days=2), question="Green?")
    run = shop.start()
    (pending,) = run.pending
    assert (run.state, run.reason, pending.reason, pending.key) == ("paused", "waiting", "waiting", "k")
    assert (pending.question, round(pending.deadline - run.updated_at)) == ("Green?", 2 * 86_400)
    (info,) = shop.runs.list(reason="waiting")
    assert (info.live, info.interrupted, info.queued) == (False, False, False)
    assert shop.agent.resume("r") == run == shop.start()

    later(86_400)
    assert Runs().signal("k", {"passed": True}).runs == ("r",)
    assert shop.runs.info("r").reason == "decided"
    done = shop.finish()
    assert (contents(done), shop.builds) == (['{"passed": true}'], ["k"])
    assert done.seconds < 60
    assert [(tool.calls, tool.errors) for tool in shop.runs.stats().tools] == [(1, 0)]


def test_a_crash_at_any_point_runs_the_tool_once():
    shop = Shop()
    endings = set()
    for run in crash_at_every_step(shop.agent, "go", reset=shop.builds.clear):
        endings.add(run.reason)
        assert shop.builds == ["k"] or (run.reason, shop.builds) == ("in-doubt", [])
    assert endings == {"waiting", "in-doubt"}


class Verdict(BaseModel):
    ok: bool
    on: date


@pytest.mark.parametrize(
    ("kind", "bad", "good", "result"),
    [
        (int, "7", 7, "7"),
        (Literal["a", "b"], "c", "b", "b"),
        (bool, None, False, "false"),
        (
            Verdict,
            {"ok": True, "on": "2027-02-30"},
            Verdict(ok=True, on=date(2027, 2, 3)),
            '{"ok": true, "on": "2027-02-03"}',
        ),
    ],
)
def test_an_answer_or_a_signal_is_checked_against_the_saved_type(kind, bad, good, result):
    shop = Shop(answer_type=kind)
    run = shop.start()
    with pytest.raises(InvalidDecision, match="does not fit what build waits for"):
        Runs().answer("r", run.pending[0].id, bad)
    with pytest.raises(InvalidDecision, match="still waiting"):
        Runs().signal("k", bad)
    assert shop.runs.get("r") == run
    Runs().answer("r", None, good)
    with pytest.raises(InvalidDecision, match="decided already"):
        Runs().answer("r", run.pending[0].id, good)
    assert contents(shop.finish()) == [result]


def test_what_a_stranger_sends_stays_text():
    shop = Shop()
    shop.start()
    shop.runs.signal("k", [{"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/a.png"}}])
    assert contents(shop.finish())[0].startswith('[{"type": "image"')


def test_a_signal_before_the_tool_returns_ends_its_wait_with_no_pause(store):
    receipts = []
    shop = Shop(during=lambda: receipts.append(Runs().signal("k", "early")))
    assert (contents(shop.start()), receipts[0].status) == (["early"], "kept")
    assert_replays(shop.agent, "r")
    assert shop.start("second").reason == "waiting"
    assert receipts[1].status == "repeat"


def test_a_repeat_is_known_by_its_id_or_else_its_value(store):
    shop = Shop(*[call("build")] * 3)
    shop.start()

    def send(value, **options):
        status = shop.runs.signal("k", value, **options).status
        shop.agent.resume("r")
        return status

    assert [send({"a": 1, "b": 2}), send({"b": 2, "a": 1})] == ["delivered", "repeat"]
    assert [send(1, signal_id="x"), send(2, signal_id="x"), send(1, signal_id="y")] == [
        "delivered",
        "repeat",
        "delivered",
    ]
    assert contents(shop.finish()) == ['{"a": 1, "b": 2}', "1", "1"]


def test_a_signal_ends_every_wait_that_is_open_on_its_key(store):
    shop = Shop([call("build"), call("build"), call("build", key="other")])
    shop.start("a")
    shop.start("b")
    assert shop.runs.signal("k", "go").runs == ("a", "b")
    assert [call.key for call in shop.agent.resume("a").pending] == ["other"]
    shop.runs.signal("other")
    assert contents(shop.finish("b")) == ["go", "go", "(no output)"]


def test_the_deadline_decides_between_a_signal_and_a_timeout(store, later):
    shop = Shop(call("build"), call("build"), timeout=60)
    shop.start()
    later(61)
    with pytest.raises(InvalidDecision, match="timed out"):
        shop.runs.answer("r", None, "late")
    assert shop.runs.signal("k", "late").status == "kept"
    first, second = results(shop.finish())
    assert (first["is_error"], first["content"]) == (
        True,
        "This call ran, but its result did not come within 60 seconds.",
    )
    assert second["content"] == "late"

    shop.start("in-time")
    shop.runs.signal("k", "just")
    later(200)
    assert contents(shop.agent.resume("in-time")) == ["just"]


def test_a_cancel_loses_no_signal_whichever_comes_first(store):
    shop = Shop([call("build"), call("build", key="other")])
    shop.start()
    shop.runs.signal("k", "before")
    cancelled = shop.runs.cancel("r")
    assert contents(cancelled) == [
        "before",
        "This call ran, and was still waiting for its result: the run was cancelled.",
    ]
    assert shop.runs.signal("other", "after").status == "kept"
    assert [call.key for call in shop.start("next").pending] == ["k"]


def test_racing_signals_are_each_taken_exactly_once(store):
    """Each is sent twice, at about the time that its tool returns and its deadline passes."""
    rng = random.Random(1)

    def race(number):
        key = f"k{number}"
        delays = [rng.uniform(0, 0.06) for _ in range(2)]
        sent = []
        senders = [threading.Timer(d, lambda: sent.append(Runs().signal(key, "hit").status)) for d in delays]
        shop = Shop(
            call("build", key=key),
            during=lambda: [sender.start() for sender in senders] and time.sleep(0.02),
            timeout=0.02 if number % 2 else None,
        )
        shop.start(key)
        for sender in senders:
            sender.join()
        run = until(lambda: (run := shop.agent.resume(key)).state == "finished" and run)
        again = Shop(call("build", key=key)).start(f"{key}-again")
        assert sent.count("repeat") == 1
        assert [*contents(run), *contents(again)].count("hit") == 1
        assert number % 2 or contents(run) == ["hit"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(24)))


def test_kept_signals_are_bounded_and_a_refusal_drops_nothing(store, monkeypatch, later):
    monkeypatch.setattr(waits, "MAX_KEPT", 2)
    monkeypatch.setattr(waits, "MAX_WAITERS", 1)
    shop = Shop()
    runs = shop.runs
    with pytest.raises(InvalidInput, match="256 KB"):
        runs.signal("k", "x" * 256_000)
    with pytest.raises(InvalidInput, match="its key must be text"):
        runs.signal("a\nb")
    assert [runs.signal("k", number).status for number in (1, 2)] == ["kept", "kept"]
    with pytest.raises(InvalidInput, match="2 such signals are kept already"):
        runs.signal("k", 3)
    assert contents(shop.start()) == ["1"]
    later(7 * 86_400 + 1)
    assert shop.start("expired").reason == "waiting"
    shop.start("another")
    with pytest.raises(InvalidInput, match="Over 1 runs wait"):
        runs.signal("k", 1)
    runs.cancel("another")
    assert runs.signal("k", 1).runs == ("expired",)


def test_an_early_signal_of_another_type_is_passed_over():
    shop = Shop(answer_type=int)
    shop.runs.signal("k", "wrong")
    shop.runs.signal("k", 5)
    assert contents(shop.start()) == ["5"]


def test_ask_user_and_sleep(later):
    shop = Shop(
        call("ask_user", question="Size?", choices=["S", "M"]), call("sleep", seconds=90), call("sleep", seconds=0)
    )
    (pending,) = shop.start().pending
    assert (pending.question, pending.choices, pending.deadline) == ("Size?", ["S", "M"], None)
    with pytest.raises(InvalidDecision, match="not one of"):
        shop.runs.answer("r", pending.id, "XL")
    shop.runs.answer("r", pending.id, "M")
    assert shop.agent.resume("r").pending[0].name == "sleep"
    later(89)
    assert shop.agent.resume("r").reason == "waiting"
    later(91)
    done = shop.finish()
    assert [(block["content"], "is_error" in block) for block in results(done)] == [
        ("M", False),
        *[("The time has passed.", False)] * 2,
    ]


@pytest.mark.parametrize("terms", [{"timeout": -1}, {"timeout": float("nan")}, {"question": 5}, {"answer_type": Shop}])
def test_a_wait_that_cannot_be_saved_is_an_error_that_takes_no_exit(terms):
    build = tool(lambda: Wait(**terms), name="build")
    phases = [Phase("a", tools=[build], exits=[Exit("b", after=build)]), Phase("b")]
    run = Agent(phases=phases, client=ScriptedModel([call("build"), "Oh"])).run("go")
    assert run.phase == "a"
    assert "do not repeat it, but the Wait that it returned is unusable" in contents(run)[0]


def test_other_calls_run_beside_a_wait_and_sequential_ones_after_it():
    done = []
    note = tool(lambda text: done.append(text), name="note")
    alone = tool(note, name="alone", sequential=True)
    shop = Shop([call("build"), call("note", text="beside"), call("alone", text="after")], tools=[note, alone])
    assert (shop.start().reason, done) == ("waiting", ["beside"])
    shop.runs.signal("k")
    shop.finish()
    assert done == ["beside", "after"]


def test_a_retry_need_not_outlast_a_wait_beside_it():
    tries = []

    def pay():
        tries.append(1)
        if len(tries) == 1:
            time.sleep(0.05)
            raise OutcomeUnknown

    shop = Shop([call("build"), call("pay")], tools=[pay])
    assert shop.start().reason == "in-doubt"
    shop.runs.resolve("r", retry=True)
    assert shop.runs.info("r").reason == "decided"
    assert (shop.agent.resume("r").reason, len(tries)) == ("waiting", 2)


def test_a_wait_that_a_timed_out_tool_returns_settles_its_doubt():
    gate = threading.Event()
    slow = tool(lambda: gate.wait() and Wait(key="k"), name="slow", timeout=0.05)
    shop = Shop(call("slow"), tools=[slow])
    assert shop.start().reason == "in-doubt"
    shop.runs.signal("k", "early")
    gate.set()
    until(lambda: shop.runs.info("r").reason == "decided")
    assert contents(shop.finish()) == ["early"]


@pytest.mark.parametrize("how", ["answer", "signal", "timeout", "approval"])
def test_a_wait_two_sub_agents_down(store, how, later):
    gated = tool(lambda: "paid", name="pay", approval=True, approval_timeout=60)
    shop = Shop(call("pay" if how == "approval" else "build"), tools=[gated], timeout=60, answer_type=int)
    agent = shop.agent
    for name in ("middle", "top"):
        steps = by_turn(call(agent.name, task="go"), "Done")
        agent = Agent(name=name, tools=[agent.as_tool()], client=ScriptedModel(steps))
    (pending,) = agent.run("go", run_id="r").pending
    assert (pending.id.count("/"), bool(pending.deadline)) == (2, True)
    if how == "answer":
        with pytest.raises(InvalidDecision, match="does not fit"):
            Runs().answer("r", pending.id, "five")
        assert Runs().answer("r", None, 5).pending == []
    elif how == "signal":
        assert Runs().signal("k", 5).runs == ("r/1.0/1.0",)
        assert agent.runs.info("r").reason == "decided"
    else:
        later(61)
    assert agent.resume("r").output == "Done"
    (result,) = results(agent.runs.get("r/1.0/1.0"))
    assert result.get("is_error", False) == (how in ("timeout", "approval"))
    assert len(shop.builds) == (how != "approval")
    assert_replays(agent, "r")


def test_result_hooks_see_an_answer_before_the_model_and_the_guards_do():
    def hide(content):
        if "attack" in content:
            raise Blocked("no")
        return content.replace("4111", "****")

    shop = Shop([call("build"), call("ask_user", question="Card?")], hooks=Hooks(result=hide))
    shop.start()
    shop.runs.signal("k", "attack")
    shop.runs.answer("r", None, "It is 4111")
    blocked, hidden = contents(shop.finish())
    assert ("withheld: no" in blocked, hidden) == (True, "It is ****")
    with pytest.raises(ReplayMismatch, match="what a hook gave"):
        Shop().agent.replay("replayed.jsonl")


def test_a_replay_shows_an_answer_to_a_new_hook_and_compares_a_live_tools_wait():
    shop = Shop()
    shop.start()
    shop.runs.signal("k", "4111")
    shop.finish()
    assert Shop().agent.replay("replayed.jsonl", live_tools=True).output == "Done"
    with pytest.raises(ReplayMismatch, match="as the hooks leave it"):
        Shop(hooks=Hooks(result=lambda content: "****")).agent.replay("replayed.jsonl")
    with pytest.raises(ReplayMismatch, match="timeout"):
        Shop(timeout=5).agent.replay("replayed.jsonl", live_tools=True)


@pytest.mark.parametrize("hooks", [(), Hooks(result=lambda content: None)])
@pytest.mark.parametrize(("answer", "phase"), [(True, "ship"), (False, "check"), (None, "check")])
def test_an_exit_follows_the_answer_and_the_data_is_saved_with_the_wait(answer, phase, hooks, later):
    def confirm(data: Data):
        data["asked"] = True
        return Wait(question="Ship?", answer_type=bool, timeout=5)

    phases = [Phase("check", tools=[confirm], exits=[Exit("ship", after=confirm, when=lambda result: result)])]
    agent = Agent(phases=[*phases, Phase("ship")], hooks=hooks, client=ScriptedModel(by_turn(call("confirm"), "ok")))
    run = agent.run("go", run_id="r")
    assert (run.phase, run.data) == ("check", {"asked": True})
    later(6) if answer is None else agent.runs.answer("r", None, answer)
    assert agent.resume("r").phase == phase
    assert_replays(agent, "r")


@pytest.mark.parametrize("kind", ["tool", "after", "move_to"])
def test_an_approvals_deadline_denies(kind, later):
    done = []
    timed = {"approval": True, "approval_timeout": timedelta(minutes=1)}
    pay = tool(lambda: done.append(1), name="pay", **timed if kind == "tool" else {})
    exit = Exit("b", after=None if kind == "move_to" else pay, **{} if kind == "tool" else timed)
    model = ScriptedModel(by_turn(call("move_to", phase="b") if kind == "move_to" else call("pay"), "ok"))
    agent = Agent(phases=[Phase("a", tools=[pay], exits=[exit]), Phase("b")], client=model)
    for run_id in ("late", "in-time"):
        assert agent.run("go", run_id=run_id).reason == "approval"
    agent.runs.approve("in-time")
    later(61)
    with pytest.raises(InvalidDecision, match="passed its deadline"):
        agent.runs.approve("late")
    done.clear()
    late = agent.resume("late")
    assert (late.state, late.phase, done) == ("finished", "a", [])
    assert "in time, so it was denied" in str(late.messages)
    assert agent.resume("in-time").phase == "b"
    assert_replays(agent, "late")


def test_an_approval_timeout_needs_an_approval():
    with pytest.raises(InvalidTool, match="needs no approval"):
        tool(lambda: None, name="pay", approval_timeout=5)
    with pytest.raises(InvalidInput, match="needs no approval"):
        Agent(phases=[Phase("a", exits=[Exit("b", approval_timeout=5)]), Phase("b")])


def test_a_copy_of_a_waiting_run_waits_and_does_not_run_its_tool():
    shop = Shop()
    shop.start()
    shop.runs.export("r", "r.jsonl")
    assert shop.runs.fork("r", new_id="f").pending[0].reason == "waiting"
    shop.runs.fork("r", new_id="idle")
    assert shop.agent.resume("f").reason == "waiting"
    assert shop.runs.signal("k", "both").runs == ("f", "r")
    assert contents(shop.finish("f")) == ["both"]
    assert shop.runs.signal("k", "next").status == "kept"
    assert contents(shop.finish("idle")) == ["next"]
    elsewhere = shop.agent.using(store=":memory:")
    elsewhere.runs.signal("k", "moved")
    elsewhere.runs.load("r.jsonl")
    assert (contents(elsewhere.resume("r")), shop.builds) == (["moved"], ["k"])


def test_a_decision_needs_an_id_only_when_several_calls_wait():
    shop = Shop([call("build"), call("build", key="other")])
    shop.start()
    with pytest.raises(InvalidDecision, match="several calls waiting"):
        shop.runs.answer("r", None, "x")
    with pytest.raises(InvalidDecision, match=r"No call of run 'r' needs approval.*answer or signal it"):
        shop.runs.approve("r")
    with pytest.raises(InvalidDecision, match="answer or signal it"):
        shop.runs.approve("r", shop.runs.get("r").pending[0].id)


def test_a_kept_signal_is_not_overtaken():
    def during():
        Runs().signal("k", "first")
        Runs().pause("r")
        time.sleep(0.4)

    shop = Shop(during=during)
    assert shop.start().reason == "requested"
    assert shop.runs.signal("k", "second").status == "kept"
    assert contents(shop.finish()) == ["first"]


def test_the_same_timeout_again_and_again_is_capped():
    agent = Agent(tools=[tool(lambda: Wait(timeout=0), name="poll")], client=ScriptedModel(lambda _: call("poll")))
    assert agent.run("go").reason == "max-repeats"


def test_a_sub_agents_sleep_ends_while_a_sibling_runs():
    woke = threading.Event()
    helper = Shop(call("sleep", seconds=0.1), call("build"), during=woke.set).agent
    tools = [helper.as_tool(), tool(lambda: woke.wait(10), name="slow")]
    agent = Agent(tools=tools, client=ScriptedModel([[call("shop", task="go"), call("slow")]]))
    run = agent.run("go", run_id="r")
    assert agent.runs.trace("r").calls[1].content == "true"
    assert assert_replays(agent, "r") == run


def test_a_stream_tells_of_a_wait_that_ends_while_it_runs():
    shop = Shop()
    shop.runs.signal("k", "early")
    updates = list(shop.agent.stream("go"))
    assert [update.content for update in updates if isinstance(update, CallEnded)] == ["early"]
    assert [update.trigger for update in updates if isinstance(update, StateChanged)][1] == "calls_done"


def test_an_answer_that_no_hook_has_passed_cannot_be_read_and_hooks_get_checked_arguments():
    seen = []

    def ask(secret: bool):
        return Wait(key="k")

    hooks = Hooks(result=lambda content, call: seen.append(call.input))
    shop = Shop(call("ask", secret="true"), call("read_result", result="1.0"), tools=[ask, read_result], hooks=hooks)
    shop.start()
    shop.runs.signal("k", "4111")
    shop.runs.cancel("r")
    assert "4111" not in str(shop.agent.resume("r", message="Go on").messages)
    seen.clear()
    shop.runs.signal("k", "other")
    shop.start("next")
    assert seen[0] == {"secret": True}


def test_a_fork_that_needs_approval_again_has_a_deadline_and_is_due_once_resumed():
    pay = tool(lambda: None, name="pay", approval=True, approval_timeout=60)
    shop = Shop(call("pay"), tools=[pay])
    shop.start()
    shop.runs.approve("r")
    fork = shop.runs.fork("r")
    assert (due_at(fork), round(fork.pending[0].deadline - fork.created_at)) == (None, 60)
    assert due_at(shop.agent.resume(fork.id)) == fork.pending[0].deadline


def test_a_fork_with_a_finished_sub_agent_beside_a_wait_can_be_exported():
    helper = Agent(name="helper", client=ScriptedModel(["ok"]))
    shop = Shop([call("helper", task="go"), call("build")], tools=[helper.as_tool()])
    shop.start()
    assert_replays(shop.agent, shop.runs.fork("r").id)


def test_an_export_masks_a_waits_terms():
    key = "sk-ant-abcdefgh"
    shop = Shop(question=key, answer_type=Annotated[dict, Field(examples=[{"name": key}])])
    shop.agent.run("go", run_id="r", tags={"name": key})
    assert key.encode() not in b"".join(shop.runs.export_lines("r"))


APP = """
    from stateloop import Agent, Wait, tool
    from stateloop.testing import ScriptedModel, call, tool_results
    from stateloop.tools import ask_user

    steps = [call("count"), call("ask_user", question="Why\\x1b[2J?"), call("build"), call("pay")]
    agent = Agent(
        name="shop",
        tools=[
            tool(lambda: Wait(question="How many?", answer_type=int), name="count"),
            ask_user,
            tool(lambda: Wait(key="k", timeout=600), name="build"),
            tool(lambda: "paid", name="pay", approval=True),
        ],
        client=ScriptedModel(lambda request: [*steps, repr(tool_results(request))][len(tool_results(request))]),
    )
"""


@pytest.mark.slow
def test_the_verbs(store):
    write("app.py", APP)
    paused = cli("run", "go", "--app", "app.py", "--id", "r")
    assert (paused.returncode, "│ How many?" in paused.stderr, "stateloop answer r " in paused.stderr) == (
        3,
        True,
        True,
    )
    assert "does not fit" in cli("answer", "r", "many").stderr
    assert "count({})" in cli("answer", "r", "3").stdout
    assert "\x1b" not in cli("resume", "r", "--app", "app.py").stderr
    call_id = Runs().get("r").pending[0].id
    assert cli("answer", "r", call_id).returncode == 2
    assert cli("answer", "r", call_id, "007").returncode == 0
    assert "stateloop signal k VALUE" in cli("resume", "r", "--app", "app.py").stderr
    assert cli("list", "--reason", "waiting").stdout.count("paused") == 1
    assert [cli("signal", "k", '{"a":1}').stdout[:12] for _ in range(2)] == ["Delivered to", "That signal "]
    assert cli("resume", "--all", "--app", "app.py").returncode == 3
    assert "pay({})" in cli("approve", "r").stdout
    assert cli("resume", "--all", "--app", "app.py").stdout == """['3', '007', '{"a": 1}', 'paid']\n"""
    shown = cli("show", "r").stdout
    assert all(part in shown for part in ("count waits, and asks: How many?", "signalled build", "✓ count"))


def test_a_chat_asks_inline_and_keeps_its_commands_from_the_model():
    write("app.py", APP)
    done = cli("chat", "r", "--app", "app.py", "--tag", "user=7", input="/help\n/nope\n//tmp\nmany\n3\nSo\n")
    run = Runs().get("r")
    assert (run.prompt, contents(run), run.reason, run.tags) == ("/tmp", ["3", "So"], "waiting", {"user": "7"})
    assert all(part in done.stderr for part in ("Ctrl-C stops", "no command /nope", "does not fit"))
