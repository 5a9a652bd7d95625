import json
import re
from pathlib import Path

import pytest
from helpers import by_turn, cli, contents, python, results, sized, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stateloop import (
    Agent,
    AgentMismatch,
    InvalidInput,
    InvalidRecording,
    Limits,
    ReplayMismatch,
    RunExists,
    Runs,
    ToolContext,
    tool,
)
from stateloop.engine.runs import recording as recordings
from stateloop.testing import ScriptedModel, api_error, call, crash_at_every_step, reply, thinking

ran = []
KEY = "sk-ant-api03-" + "abcDEF123_-" * 4


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


def lookup(order: int):
    """Look an order up."""
    ran.append("lookup")
    return f"order {order} shipped on 2027-01-02"


def refund(order: int, ctx: ToolContext):
    """Refund an order."""
    ran.append("refund")
    return "refunded"


def like_lookup(function, doc="Look an order up.", **options):
    function.__doc__ = doc
    return tool(function, name="lookup", **{"idempotent": True} | options)


SCRIPT = by_turn([thinking(), call("lookup", order=7)], call("refund", order=7), "Refunded")


def shop(lookup_tool=None, **options):
    tools = [lookup_tool or tool(lookup, idempotent=True), tool(refund, approval=True)]
    return Agent(**{"tools": tools, "system": "Be kind.\nBe brief.", "client": ScriptedModel(SCRIPT)} | options)


@pytest.fixture
def recording():
    agent = shop()
    agent.runs.approve("r", agent.run("Refund 7", run_id="r").pending[0].id)
    agent.resume("r")
    agent.runs.export("r", "run.jsonl")
    ran.clear()
    return Path("run.jsonl")


def test_a_replay_calls_nothing_and_writes_nothing(recording):
    agent = shop(client=ScriptedModel([]), store="untouched.db")
    assert agent.replay(recording) == Runs().get("r")
    assert (ran, Path("untouched.db").exists()) == ([], False)


def typed_order(order: int, verbose: bool = False): ...


class Answer(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"system": "Be kind.\nBe thorough."},
            r"step 1, in the state awaiting-model: system has changed.*-Be brief.\n\+Be thorough",
        ),
        ({"model": "claude-opus-5-6"}, r"model has changed.*\+claude-opus-5-6"),
        ({"params": {"stop_sequences": ["x"]}}, "params.stop_sequences is new"),
        ({"output_type": Answer}, "params.output_config is new"),
        ({"limits": Limits(max_tokens=99)}, "max_tokens has changed"),
        ({"lookup_tool": like_lookup(lambda order: 1, "Find it.")}, r"tools.lookup.description has changed.*\+Find it"),
        ({"lookup_tool": like_lookup(typed_order)}, r"tools.lookup.input_schema.properties.verbose is new"),
        ({"tools": [lookup]}, "tools.refund is gone"),
        ({"tools": [tool(refund, approval=True), lookup]}, "tool order"),
        (
            {"tools": [lookup, refund]},
            r"step 2, in the state dispatching-tools: .* approval of refund .* agent starts refund",
        ),
        ({"limits": Limits(max_steps=1)}, r"step 2.*stops with the reason 'max-steps'. 2 recorded steps are unused"),
    ],
)
def test_each_change_is_caught_and_named(recording, change, message):
    with pytest.raises(ReplayMismatch, match=re.compile(message, re.S)):
        shop(**change).replay(recording)


def test_live_tools_are_compared_and_an_approved_call_runs_only_if_named(recording):
    shop().replay(recording, live_tools=True)
    assert ran == ["lookup"]
    shop().replay(recording, live_tools=["refund"])
    assert ran == ["lookup", "refund"]

    def later(order: int):
        return f"order {order} shipped on 2027-03-04"

    with pytest.raises(
        ReplayMismatch, match=r"(?s)step 1.*the result of lookup \(toolu_\w+\).*\+order 7 shipped on 2027-03"
    ):
        shop(like_lookup(later)).replay(recording, live_tools=True)
    dates = re.compile(r"\d{4}-\d\d-\d\d")
    shop(like_lookup(later)).replay(recording, live_tools=True, normalize=lambda text: dates.sub("DATE", text))


def test_a_lifted_cap_is_a_difference_and_a_raised_one_is_not():
    capped = shop(limits=Limits(max_steps=1))
    run = capped.run("go")
    with pytest.raises(ReplayMismatch, match="recording stops with the reason 'max-steps'"):
        shop().replay(run)
    raised = capped.resume(run.id, limits=Limits(max_steps=5))
    assert capped.replay(raised) == raised


def test_keys_and_tracebacks_stay_out_of_an_export_that_still_replays(make):
    def config(token: str):
        if token == "bad":
            raise KeyError(token)
        return {
            "anthropic": "\n" + KEY,
            "client": "dummy-key-for-tests",
            "db": "postgres://u:hunter2@h/d",
            "mail": "a@b.test",
        }

    steps = [call("config", token=KEY), call("config", token="bad")], call("config", token="ok"), "ok"
    agent = make(*steps, tools=[config], system=f"Use {KEY}.")
    run = agent.run("go", run_id="r")
    agent.runs.export("r", "run.jsonl", redact=[r"\w+@\w+\.test"])
    text = Path("run.jsonl").read_text()
    assert not any(secret in text for secret in ("sk-ant", "dummy-key", "hunter2", "a@b.test", "Traceback"))
    assert agent.replay("run.jsonl", live_tools=True).output == "ok"
    with pytest.raises(ReplayMismatch, match="system"):
        make(tools=[config], system=f"Never use {KEY}.").replay("run.jsonl")

    other = agent.using(store=":memory:")
    other.runs.load("run.jsonl")
    with pytest.raises(AgentMismatch, match="redacted"):
        other.resume("r", message="more")
    agent.runs.export("r", "exact.jsonl", redact=False)
    assert "Traceback" in Path("exact.jsonl").read_text()
    assert Runs(":memory:").load("exact.jsonl").messages == run.messages


def test_loading_refuses_a_taken_id_drops_approvals_and_doubts_open_calls():
    agent = shop()
    agent.runs.approve("r", agent.run("Refund 7", run_id="r").pending[0].id)
    agent.runs.export("r", "run.jsonl")
    with pytest.raises(RunExists):
        agent.runs.load("run.jsonl")
    other = agent.using(store="other.db")
    (doubt,) = other.runs.load("run.jsonl").pending
    assert other.resume("r").reason == doubt.reason == "in-doubt"
    other.runs.resolve("r", doubt.id, retry=True)
    assert (other.resume("r").reason, ran) == ("approval", ["lookup"])
    other.runs.approve("r", doubt.id)
    run = other.resume("r")
    assert (run.output, other.replay(run)) == ("Refunded", run)


def test_a_file_that_an_editor_has_touched_loads_the_same(recording):
    Path("touched.jsonl").write_bytes(
        b"\xef\xbb\xbf\r\n" + recording.read_bytes().replace(b"\n", b" \r\n\r\n").rstrip()
    )
    assert recordings.read_export("touched.jsonl") == recordings.read_export(recording)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: rows[:5], "line 6: the file is cut short"),
        (lambda rows: [*rows[:4], rows[4][:30]], "line 5: it is not one whole JSON value"),
        (lambda rows: [*rows[:2], rows[3], rows[2], *rows[4:]], "line 3: event 2 of run 'r' belongs here"),
        (lambda rows: [*rows[:-2], rows[-1]], "should hold"),
        (lambda rows: rows * 2, "more after the end line"),
        (lambda rows: ['{"role": "user"}'], "line 1: this is not the first line"),
        (lambda rows: [], "line 1"),
        (lambda rows: [rows[0].replace("2", "3"), *rows[1:]], "format 3"),
        (lambda rows: [rows[0], "[" * 100_000], "line 2: .*recursion limit"),
        (
            lambda rows: [
                row.replace('"tool_use","name"', '"tool_use","nom"').replace('"name":"lookup","input"', '"input"')
                for row in rows
            ],
            "line 3",
        ),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_by_line(recording, damage, message):
    recording.write_text("".join(f"{row}\n" for row in damage(recording.read_text().splitlines())))
    runs = Runs("fresh.db")
    with pytest.raises(InvalidRecording, match=message):
        runs.load(recording)
    assert not Path("fresh.db").exists()


def test_sizes_past_the_limits_are_refused(recording, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_LINE_CHARS", 200)
    with pytest.raises(InvalidRecording, match="line 2: it is longer than 200"):
        recordings.read_export(recording)
    monkeypatch.setattr(recordings, "MAX_FILE_BYTES", 200)
    with pytest.raises(InvalidRecording, match="the most that loads"):
        recordings.read_export(recording)


def _places(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _places(item, (*path, key))


ODD = [None, True, -1, 0, 3, 2**70, 1e308, "", "r", "\0", "tool_use", "started", [], [[]], [{}], {}, {"type": "text"}]


def test_the_loader_takes_a_file_whole_or_refuses_it(recording):
    from stateloop.diagrams import sequence
    from stateloop.display.timeline import Timeline

    text = recording.read_text()

    @settings(max_examples=sized(quick=150, full=1000))
    @given(st.data())
    def fuzz(data):
        rows = [json.loads(row) for row in text.splitlines()]
        *parents, last = data.draw(st.sampled_from([*_places(rows)][1:]))
        holder = rows
        for key in parents:
            holder = holder[key]
        if data.draw(st.integers(0, 4)):
            holder[last] = data.draw(st.sampled_from(ODD))
        else:
            del holder[last]
        recording.write_text("".join(json.dumps(row) + "\n" for row in rows))
        runs = Runs(":memory:")
        try:
            run = runs.load(recording)
        except InvalidRecording:
            assert runs.list() == []
            return
        assert runs.get(run.id) == run == Timeline(runs, full=True).print(runs.events(run.id))
        assert sequence.mermaid(runs.events(run.id)) and run._repr_html_() and runs.stats()

    fuzz()


def test_a_fork_keeps_the_first_steps_and_names_later_effects(recording):
    agent, original = shop(), Runs().get("r")
    fork = agent.runs.fork("r", step=1)
    assert fork.messages == original.messages[:3] == agent.runs.get("r", step=1).messages
    assert ([effect["name"] for effect in fork.effects_after_fork], fork.forked_from) == (["refund"], "r")
    resumed = agent.resume(fork.id)
    assert (resumed.reason, ran, Runs().get("r")) == ("approval", [], original)
    assert resumed.calls[0].idempotency_key != f"{original.origin.nonce}-2-0"
    assert agent.replay(resumed) == resumed
    assert [tool.calls for tool in Runs().stats().tools] == [1, 1]
    assert (len(agent.runs.fork("r", step=0).messages), agent.runs.fork("r").output) == (1, "Refunded")
    with pytest.raises(InvalidInput, match="has 3 steps"):
        agent.runs.fork("r", step=4)


def test_a_fork_inherits_no_unspent_approval():
    agent = shop()
    agent.runs.approve("r", agent.run("go", run_id="r").pending[0].id, input={"order": 8})
    fork = agent.runs.fork("r", step=2)
    assert [(pending.reason, pending.input) for pending in agent.resume(fork.id).pending] == [
        ("approval", {"order": 7})
    ]


def test_a_fork_repairs_a_poisoned_run(make, api):
    api.always(
        lambda request: (
            api_error(400) if "shipped" in str(request["messages"]) else by_turn(call("lookup", order=7), "ok")(request)
        )
    )
    agent = make(tools=[lookup])
    poisoned = agent.run("go", run_id="r")
    assert poisoned.reason == "api-error"
    fork = agent.runs.fork("r", step=1, results={results(poisoned)[0]["tool_use_id"]: "clean"})
    run = agent.resume(fork.id)
    assert (run.output, contents(run), ran, agent.replay(run)) == ("ok", ["clean"], ["lookup"], run)
    parted = cli("diff", "r", run.id)
    assert (parted.returncode, "step 1, in the result of lookup" in parted.stdout, "+clean" in parted.stdout) == (
        1,
        True,
        True,
    )
    assert cli("diff", "r", "r").returncode == 0


def test_a_trace_has_the_states_and_the_calls(recording):
    trace = Runs().trace("r")
    assert trace.states == [
        "awaiting-model", "dispatching-tools", "awaiting-model", "dispatching-tools", "paused", "dispatching-tools",
        "awaiting-model", "finished",
    ]  # fmt: skip
    assert [(c.name, c.input, c.ran) for c in trace.calls] == [
        ("lookup", {"order": 7}, True),
        ("refund", {"order": 7}, True),
    ]


def test_the_scripted_model_reports_rules_and_unused_steps():
    with pytest.raises(AssertionError, match="1 steps of the script are unused"), ScriptedModel(["a", "b"]) as model:
        Agent(client=model).run("go")
    with pytest.raises(AssertionError, match="no step for request 2"):
        Agent(client=ScriptedModel([call("x")])).run("go")
    with pytest.raises(AssertionError, match="bound to a different conversation"):
        Agent(client=ScriptedModel([reply(thinking() | {"signature": "bound:other"}, call("x")), "ok"])).run("go")


def test_users_can_crash_their_own_agent():
    agent = Agent(tools=[lookup], client=ScriptedModel([call("lookup", order=7), "ok"]))
    endings = [(run.reason or run.state, len(ran)) for run in crash_at_every_step(agent, "go", reset=ran.clear)]
    assert len(endings) == 8
    assert set(endings) == {("finished", 1), ("in-doubt", 0), ("in-doubt", 1)}


@pytest.mark.slow
def test_the_plugin_records_on_request_and_replays_from_then_on(api):
    source = """
        from stateloop import Agent, tool
        @tool(approval=True)
        def refund(): return "done"
        def approve(agent, run):
            agent.runs.approve(run.id, run.pending[0].id)
            agent.resume(run.id)
        def test_refund(recorded):
            trace = recorded(Agent(tools=[refund]), "Refund it", then=approve)
            assert (trace.run.output, "paused" in trace.states) == ("ok", True)
        """
    write("test_mine.py", source)
    assert "Make it with: pytest --stateloop-record test_mine.py::test_refund" in python("-m", "pytest").stdout
    assert api.raw == []
    api.script(call("refund"), "ok")
    assert python("-m", "pytest", "--stateloop-record").returncode == 0
    assert (python("-m", "pytest").returncode, len(api.raw)) == (0, 2)
    write("test_mine.py", source.replace("Refund it", "Refund all"))
    assert "prompt has changed" in python("-m", "pytest").stdout
    assert not Path(".stateloop").exists()


def test_the_plugin_costs_nothing_when_unused():
    write(
        "test_other.py",
        "import sys\ndef test(): assert 'stateloop.pytest_plugin' in sys.modules "
        "and 'stateloop.states' not in sys.modules",
    )
    assert python("-m", "pytest").returncode == 0


def test_a_fork_that_is_cut_between_two_decisions_replays():
    agent = Agent(client=ScriptedModel(by_turn(call("unknown"), "ok")), limits=Limits(max_steps=1))
    fork = agent.runs.fork(agent.run("go").id, step=1)
    run = agent.resume(fork.id, limits=Limits(max_steps=2))
    assert agent.replay(run) == run


def test_an_argument_named_sum_is_not_taken_for_a_checksum():
    add = tool(lambda note, sum: sum, name="add", approval=True)
    agent = Agent(tools=[add], client=ScriptedModel([call("add", note="", sum="1"), "ok"]))
    agent.runs.approve("r", agent.run("go", run_id="r").pending[0].id, input={"note": "", "sum": "1234567"})
    agent.runs.export(agent.resume("r").id, "r.jsonl")
    assert agent.replay("r.jsonl").output == "ok"
