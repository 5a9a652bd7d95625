"""A run keeps to the user's phases, whatever the model sends."""

import json
import pickle
import threading
from pathlib import Path

import pytest
from desk import REFUND, VERIFY, WRONG, Desk, move
from helpers import assert_replays, cli, contents, results, until

from stateloop import (
    Agent,
    AgentMismatch,
    Blocked,
    Exit,
    InvalidDecision,
    InvalidInput,
    Limits,
    OutcomeUnknown,
    Phase,
    PhaseChanged,
    ReplayMismatch,
    Runs,
    tool,
)
from stateloop.diagrams import sequence
from stateloop.testing import ScriptedModel, call, crash_at_every_step


@pytest.fixture
def desk():
    return Desk()


def phases_of(agent, run):
    return agent.runs.trace(run.id).phases


# Building


def ping() -> str:
    """Ping."""
    return "pong"


@pytest.mark.parametrize(
    ("phases", "why"),
    [
        ([Phase("a", exits=["b"])], "no such phase"),
        ([Phase("a"), Phase("b")], "'b' cannot be reached"),
        ([Phase("a", exits=["b", "c"]), Phase("b", exits=["b"]), Phase("c", final=True)], "'b', no final phase"),
        (
            [Phase("a", exits=[Exit("b", after=ping)]), Phase("b", tools=[ping])],
            "'ping', which is not a tool that runs",
        ),
        ([Phase("a"), Phase("a")], "same name"),
        (
            [Phase("a", tools=[ping], exits=[Exit("a", after=ping), Exit("b", after=ping)]), Phase("b")],
            "never be taken",
        ),
        ([Phase("a", exits=[Exit("a", when=lambda result: True)])], r"asks for \['result'\]"),
        ([Phase("a", tools=[ping], exits=[Exit("a", after=ping, when=lambda r: r)])], r"asks for \['r'\]"),
        ([Phase("a", exits=[Exit("a", when=True)])], "must be a function"),
        ([Phase("a", exits=[Exit("a", approval=lambda: True)])], "True or False"),
        ([Phase("a", tools=[{"type": "web_search_20250305", "name": "web_search"}])], "give it to the agent"),
        ([Phase("a", tools=[tool(ping, name="move_to")], exits=["a"])], "Rename yours"),
        ([Phase("a", tools=[ping], exits=["b"]), Phase("b", tools=[tool(ping, approval=True)])], "Two tools"),
        ([Phase("a", tools=ping)], "must be a list"),
        ([Phase("a", exits="a")], "must be a list"),
        ([Phase("a", max_steps=0)], "max_steps"),
        ([Phase("a\nb")], "printable"),
        (["a"], "list of Phase"),
        ({Phase("a")}, "list of Phase"),
        ([Phase("a", tools=["ping"])], "itself, not its name"),
        (Phase("a"), "list of Phase"),
    ],
)
def test_phases_that_cannot_work_are_refused(phases, why):
    with pytest.raises(InvalidInput, match=why):
        Agent(phases=phases)


def test_a_tool_may_be_in_several_phases_and_an_exit_may_follow_one_of_the_agents(desk):
    first = Phase("a", tools=[desk.refund], exits=[Exit("b", after=ping)])
    agent = desk.agent(
        REFUND, call("ping"), REFUND, "Done", tools=[ping], phases=[first, Phase("b", tools=[desk.refund])]
    )
    run = agent.run("Go")
    assert (run.phase, desk.effects) == ("b", ["refund", "refund"])
    assert [definition["name"] for definition in run.setup.tools] == ["ping", "refund"]


def test_a_tool_of_the_agents_that_a_phase_lists_too_is_pointed_out():
    with pytest.warns(UserWarning, match="ping is also one of the agent's tools") as warned:
        Agent(tools=[ping], phases=[Phase("a", tools=[ping])])
    assert warned[0].filename == __file__


def test_an_agent_without_phases_may_have_its_own_move_to():
    agent = Agent(tools=[tool(ping, name="move_to")], client=ScriptedModel([call("move_to"), "Done"]))
    run = agent.run("Go")
    assert (contents(run), run.phase, phases_of(agent, run)) == (["pong"], None, [])


# Enforcing


def test_a_call_outside_its_phase_never_runs_and_is_told_what_is_possible(desk, make, store):
    steps = [REFUND, WRONG, REFUND, move("resolve"), VERIFY, REFUND, REFUND, "Done"]
    agent = make(*steps, tools=[desk.lookup], phases=desk.phases(), store=store)
    run = agent.run("Refund me")
    assert (run.output, run.phase, desk.effects) == ("Done", "close", ["verify", "verify", "refund"])
    assert phases_of(agent, run) == ["identify", "resolve", "close"]
    assert contents(run)[0] == (
        "refund is not possible in the phase 'identify'. It was not run. The tools here are: lookup, verify, move_to. "
        "The ways on are: to 'resolve' once verify succeeds, if a check holds; to 'close' by calling move_to."
    )
    assert [bool(result.get("is_error")) for result in results(run)] == [True, False, True, True, False, False, True]
    assert [agent.runs.get(run.id, step=step).phase for step in (4, 5, 6)] == ["identify", "resolve", "close"]
    assert [info.phase for info in agent.runs.list(phase="close")] == ["close"]
    assert agent.runs.list(phase="resolve") == []
    assert {figures.name: figures.errors for figures in agent.runs.stats().tools} == {"verify": 0, "refund": 0}
    assert pickle.loads(pickle.dumps(agent.runs.get(run.id))) == assert_replays(agent, run.id)


@pytest.mark.parametrize(
    ("replies", "effects", "phase"),
    [
        ([[VERIFY, REFUND]], ["verify"], "resolve"),
        ([[VERIFY, VERIFY, call("lookup")]], ["verify", "lookup"], "resolve"),
        ([[WRONG, VERIFY]], ["verify", "verify"], "resolve"),
        ([[VERIFY, move("close")]], ["verify"], "resolve"),
        ([[move("close"), VERIFY]], [], "close"),
        ([VERIFY, [REFUND] * 5], ["verify", "refund"], "close"),
        ([call("verify", code="crash")], ["verify"], "identify"),
        ([call("verify")], [], "identify"),
        ([move("nowhere"), call("move_to"), call("move_to", phase=["close"])], [], "identify"),
    ],
)
def test_the_calls_of_one_reply(desk, replies, effects, phase):
    agent = desk.agent(*replies, limits=Limits(max_steps=len(replies)))
    run = agent.run("Go")
    assert (desk.effects, run.phase) == (effects, phase)
    assert_replays(agent, run.id)


@pytest.mark.parametrize("how", ["broken guard", "denied", "unknown"])
def test_a_second_refund_does_not_run_while_the_first_ones_exit_is_not_taken(desk, how):
    def refund(amount: int):
        desk.refund(amount)
        if how == "unknown":
            raise OutcomeUnknown

    exit = Exit("b", after=refund, when=lambda: 1 / (how != "broken guard"), approval=how == "denied")
    phases = [Phase("a", tools=[refund], exits=[exit]), Phase("b")]
    agent = desk.agent([REFUND, REFUND, call("lookup")], "Done", phases=phases, on_doubt="tell-model")
    run = agent.run("Go")
    for pending in run.pending:
        agent.runs.deny(run.id, pending.id)
    assert (agent.resume(run.id).phase, desk.effects) == ("a", ["refund", "lookup"])


def test_a_later_call_that_would_take_a_second_exit_is_refused(desk):
    phases = [Phase(a, exits=[Exit(b, after=desk.refund)]) for a, b in ("ab", "bc")] + [Phase("c")]
    run = desk.agent([REFUND] * 3, "Done", tools=[desk.refund], phases=phases).run("Go")
    assert (run.phase, desk.effects) == ("b", ["refund"])
    assert "make it again" in contents(run)[1]


@pytest.mark.parametrize(
    ("value", "seen"),
    [({"ok": 1}, {"ok": 1}), ("text", "text"), (None, None), (2.5, 2.5), ([1] * 60_000, [1] * 60_000)],
    ids=lambda value: str(value)[:10],
)
def test_a_guard_gets_the_whole_result_the_data_and_the_context(value, seen):
    asked = []

    async def guard(result, data, ctx):
        asked.append((result, dict(data), ctx.deps, ctx.phase, ctx.run_id))

    phases = [
        Phase("a", tools=[tool(lambda: value, name="get")], exits=[Exit("b", after="get", when=guard)]),
        Phase("b"),
    ]
    agent = Agent(phases=phases, client=ScriptedModel([call("get"), "Done"]))
    assert agent.run("Go", run_id="r", data={"n": 1}, deps="db").phase == "a"
    assert asked == [(seen, {"n": 1}, "db", "a", "r")]


def test_the_first_exit_whose_guard_holds_is_taken(desk):
    exits = [Exit(to, after=desk.lookup, when=lambda data, to=to: data["to"] == to) for to in "bc"]
    phases = [Phase("a", exits=[*exits, Exit("d", after=desk.lookup)]), *map(Phase, "bcd")]
    ends = [desk.agent(call("lookup"), "Done", phases=phases).run("Go", data={"to": to}).phase for to in "bcx"]
    assert ends == ["b", "c", "d"]


def test_a_guard_that_breaks_takes_no_exit_not_even_a_later_one(desk):
    exits = [Exit("b", after=desk.lookup, when=lambda result: result["ok"]), Exit("c", after=desk.lookup)]
    agent = desk.agent(call("lookup"), "Done", phases=[Phase("a", exits=exits), *map(Phase, "bc")])
    assert agent.run("Go", run_id="r").phase == "a"
    assert "since the guard of the exit to 'b' failed: TypeError" in cli("show", "r").stdout


def test_the_guard_of_a_move_is_asked_before_it(desk):
    def is_ready(data):
        if data["ready"] is None:
            raise Blocked("ask for the order number first")
        return data["ready"]

    phases = [Phase("a", exits=[Exit("b", when=is_ready)]), Phase("b")]
    runs = [desk.agent(move("b"), "Done", phases=phases).run("Go", data={"ready": r}) for r in (True, False, None)]
    assert [run.phase for run in runs] == ["b", "a", "a"]
    assert "does not hold yet" in contents(runs[1])[0]
    assert "order number" in contents(runs[2])[0]


def test_an_early_answer_goes_back_twice_and_then_fails_with_a_way_on(desk):
    agent = desk.agent("One", "Two", "Three", move("close"), "Done")
    run = agent.run("Go")
    assert (run.state, run.reason, run.text, run.steps) == ("failed", "early-answer", "Three", 3)
    assert "You cannot finish in the phase 'identify'" in run.messages[-1]["content"]
    assert agent.resume(run.id, message="Just close it").output == "Done"
    assert_replays(agent, run.id)


def test_a_last_answer_may_finish_in_any_phase(desk):
    agent = desk.agent(WRONG, "So far", limits=Limits(max_steps=1))
    run = agent.resume(agent.run("Go").id, last_answer=True)
    assert (run.output, run.phase) == ("So far", "identify")


def test_a_phase_has_its_own_count_of_steps(desk):
    agent = desk.agent(WRONG, WRONG, VERIFY, *[call("lookup")] * 3, REFUND, "Done", phases=desk.phases(max_steps=2))
    run = agent.run("Go")
    assert (run.reason, run.steps, run.phase) == ("max-steps", 5, "resolve")
    assert "with a message" in run.explain()
    assert "--message" in cli("show", run.id).stdout
    assert agent.resume(run.id, limits=Limits(max_steps=99)).steps == 5
    assert agent.resume(run.id, message="Go on").output == "Done"


def test_streams_and_statistics_give_the_phase(desk, store):
    agent = desk.agent(VERIFY, REFUND, "Done", store=store, name="desk")
    moves = [update for update in agent.stream("Go") if isinstance(update, PhaseChanged)]
    assert moves == [PhaseChanged("identify", "resolve", "verify"), PhaseChanged("resolve", "close", "refund")]
    (figures,) = agent.runs.stats().agents
    found = {name: (phase.steps, dict(phase.exits), dict(phase.runs)) for name, phase in figures.phases.items()}
    assert found == {
        "identify": (1, {"resolve": 1}, {}),
        "resolve": (1, {"close": 1}, {}),
        "close": (1, {}, {"finished": 1}),
    }
    assert sum(phase.cost for phase in figures.phases.values()) == pytest.approx(figures.cost)


def test_a_phases_cost_includes_its_sub_agents(desk):
    child = Agent(name="child", client=ScriptedModel(["Looked"]))
    agent = desk.agent(call("child", task="Look"), move("close"), "Done", tools=[child.as_tool()], name="desk")
    run = agent.run("Go")
    (figures,) = agent.runs.stats(agent="desk").agents
    assert figures.cost < sum(phase.cost for phase in figures.phases.values()) == pytest.approx(run.cost)


def test_a_sequence_does_not_show_as_delivered_or_run_what_was_not(desk, caplog):
    caplog.set_level("INFO")
    phases = [Phase("asking", exits=[Exit("end", approval=True)]), Phase("end", tools=[desk.refund], final=True)]
    agent = desk.agent("I have paid you.", REFUND, move("end"), phases=phases)
    arrows = sequence.arrows(agent.runs.events(agent.run("Go").id))
    assert [arrow.sender for arrow in arrows] == ["Person", None, None, None, None]
    assert [arrow.label[:25] for arrow in arrows[1:4]] == [
        "that answer was sent back",
        "refund was refused: refun",
        "the move to end needs app",
    ]
    assert {record.name for record in caplog.records} == {"stateloop"}


def test_the_verbs_give_the_phase(desk):
    desk.agent(VERIFY, REFUND, "Done").run("Go", run_id="r")
    assert "close" in cli("list", "--phase", "close").stdout
    assert "phase identify → resolve, after verify" in cli("show", "r").stdout
    assert "1 to resolve" in cli("stats").stdout
    assert json.loads(cli("show", "r", "--json").stdout)["phase"] == "close"


# People


@pytest.mark.parametrize("approves", [True, False])
def test_an_exit_after_a_tool_waits_for_approval_once_its_guard_holds(desk, approves):
    agent = desk.agent(
        WRONG, [VERIFY, call("lookup")], REFUND, phases=desk.phases(approval=True), limits=Limits(max_steps=3)
    )
    run = agent.run("Go")
    (pending,) = run.pending
    assert (run.reason, run.phase, pending.name, pending.input) == (
        "approval",
        "identify",
        "move_to",
        {"phase": "resolve"},
    )
    assert (agent.resume(run.id), desk.effects) == (run, ["verify", "verify"])
    with pytest.raises(InvalidDecision, match="not changed"):
        Runs().approve(run.id, pending.id, input={"phase": "close"})
    with pytest.raises(InvalidDecision, match="approve or deny"):
        Runs().resolve(run.id, pending.id, retry=True)
    assert cli(*(["approve"] if approves else ["deny", "--reason", "Not them"]), run.id, pending.id).returncode == 0
    with pytest.raises(InvalidDecision):
        Runs().approve(run.id, pending.id)
    run = agent.resume(run.id)
    assert (run.phase, "refund" in desk.effects) == ("close" if approves else "identify", approves)
    assert ("denied the move to the phase 'resolve'. Not them" in str(run.messages)) != approves
    assert_replays(agent, run.id)


def test_a_move_waits_for_approval_and_an_edit_cannot_leave_the_table(desk):
    phases = [Phase("a", exits=[Exit("b", approval=True)]), Phase("b", exits=["c"]), Phase("c")]
    agent = desk.agent(move("b"), move("b"), "Done", phases=phases)
    run = agent.run("Go")
    agent.runs.approve(run.id, run.pending[0].id, input={"phase": "c"})
    run = agent.resume(run.id)
    assert run.phase == "a"
    agent.runs.approve(run.id, run.pending[0].id)
    assert agent.resume(run.id).phase == "b"


def test_a_sub_agents_exit_is_approved_through_its_parent(desk):
    child = desk.agent(VERIFY, REFUND, "Paid", phases=desk.phases(approval=True), name="desk")
    parent = Agent(tools=[child.as_tool()], client=ScriptedModel([call("desk", task="Refund"), "Done"]))
    run = parent.run("Go")
    parent.runs.approve(run.id, run.pending[0].id)
    assert (contents(parent.resume(run.id)), desk.effects) == (["Paid"], ["verify", "refund"])
    assert_replays(parent, run.id)


def test_a_copy_holds_no_approval_of_an_exit(desk):
    agent = desk.agent(VERIFY, phases=desk.phases(approval=True))
    run = agent.run("Go")
    agent.runs.approve(run.id, run.pending[0].id)
    agent.runs.export(run.id, "r.jsonl")
    for copy in (agent.runs.fork(run.id), Runs(":memory:").load("r.jsonl")):
        assert (copy.reason, copy.phase, len(copy.pending)) == ("approval", "identify", 1)


@pytest.mark.parametrize(("outcome", "phase"), [({"result": "paid"}, "close"), ({"error": "no"}, "resolve")])
def test_a_persons_resolve_counts_as_the_tools_own_outcome(desk, outcome, phase):
    def refund(amount: int):
        raise OutcomeUnknown

    agent = desk.agent(VERIFY, REFUND, phases=desk.phases(refund=refund), limits=Limits(max_steps=2))
    run = agent.run("Go")
    agent.runs.resolve(run.id, run.pending[0].id, **outcome)
    assert agent.resume(run.id).phase == phase


def test_a_late_result_takes_its_exit(desk):
    go = threading.Event()
    slow = tool(lambda amount: go.wait(30), name="refund", timeout=0.05)
    agent = desk.agent(VERIFY, REFUND, "Done", phases=desk.phases(refund=slow))
    run = agent.run("Go")
    go.set()
    until(lambda: not agent.runs.get(run.id).pending)
    assert agent.resume(run.id).phase == "close"


def test_a_cancel_between_a_success_and_its_move_does_not_lose_the_move(desk):
    def refund(amount: int):
        Runs().cancel("r")
        return desk.refund(amount)

    agent = desk.agent(VERIFY, REFUND, REFUND, "Done", phases=desk.phases(refund=refund))
    assert agent.run("Go", run_id="r").reason == "cancelled"
    assert (agent.resume("r", message="Again").phase, desk.effects) == ("close", ["verify", "refund"])


@pytest.mark.parametrize(("sent", "result", "phase"), [(VERIFY, False, "identify"), (WRONG, True, "resolve")])
def test_a_fork_moves_by_the_result_that_it_was_given(desk, sent, result, phase):
    agent = desk.agent([sent, call("lookup")], limits=Limits(max_steps=1))
    run = agent.run("Go")
    fork = agent.runs.fork(run.id, step=1, results={agent.runs.trace(run.id).calls[0].id: result})
    assert (agent.resume(fork.id).phase, desk.effects.count("verify")) == (phase, 1)
    assert_replays(agent, fork.id)


def test_a_fork_refuses_results_whose_exits_it_could_not_decide(desk):
    agent = desk.agent([WRONG, WRONG], limits=Limits(max_steps=1))
    first, second = (made.id for made in agent.runs.trace(agent.run("Go", run_id="r").id).calls)
    with pytest.raises(InvalidInput, match="one in each fork"):
        agent.runs.fork("r", step=1, results={first: False, second: True})
    fork = agent.resume(agent.runs.fork("r", step=1, results={second: True}).id)
    with pytest.raises(InvalidInput, match="Fork the original"):
        agent.runs.fork(fork.id, step=1, results={second: False})


def test_a_fork_does_not_open_the_calls_before_a_gated_one_again(desk):
    phases = desk.phases(refund=tool(desk.refund, approval=True))
    agent = desk.agent(VERIFY, [call("lookup"), REFUND], "Done", phases=phases)
    run = agent.run("Go")
    fork = agent.runs.fork(run.id, step=2, results={run.pending[0].id: "paid"})
    assert (agent.resume(fork.id).phase, desk.effects) == ("close", ["verify", "lookup"])


def test_the_guard_of_a_move_sees_what_the_calls_before_it_did(desk):
    phases = [Phase("a", exits=[Exit("b", when=lambda: not desk.effects)]), Phase("b")]
    assert desk.agent([call("lookup"), move("b")], "Done", phases=phases).run("Go").phase == "a"


def test_no_crash_refunds_twice_or_out_of_phase(desk):
    agent = desk.agent(REFUND, VERIFY, [REFUND, REFUND], "Done")
    ends = set()
    for run in crash_at_every_step(agent, "Go", reset=desk.effects.clear):
        assert desk.effects in ([], ["verify"], ["verify", "refund"])
        ends.add((run.state, run.phase))
    assert ends == {("paused", "identify"), ("paused", "resolve"), ("finished", "close")}


# Deploys


def started(desk, *steps, **options):
    return desk.agent(*steps, **options).run("Go", run_id="r", limits=Limits(max_steps=len(steps)))


def test_a_run_resumes_on_the_phases_that_it_saved(desk):
    started(desk, VERIFY)
    lawless = desk.agent(VERIFY, REFUND, REFUND, "Done", tools=[desk.verify, desk.refund], phases=[])
    run = lawless.resume("r", limits=Limits(max_steps=9))
    assert (run.phase, desk.effects) == ("close", ["verify", "refund"])


def test_a_run_does_not_go_on_towards_a_guard_that_is_gone(desk):
    before = started(desk, WRONG)
    today = desk.agent(WRONG, REFUND, "Done", phases=desk.phases(when=None))
    with pytest.raises(AgentMismatch, match="from 'identify' to 'resolve' whose `when`"):
        today.resume("r", limits=Limits(max_steps=9))
    assert today.runs.get("r") == before
    assert today.resume("r", adopt=True, limits=Limits(max_steps=9)).phase == "close"


def test_a_guard_stays_with_its_exit_when_a_deploy_reorders_them(desk):
    exits = [
        Exit("b", after=desk.verify, when=lambda result: result),
        Exit("b", after=desk.verify, when=lambda result: not result, approval=True),
    ]
    started(desk, call("lookup"), phases=[Phase("a", tools=[desk.verify], exits=exits), Phase("b")])
    today = desk.agent(WRONG, phases=[Phase("a", tools=[desk.verify], exits=exits[::-1]), Phase("b")])
    assert today.resume("r", limits=Limits(max_steps=9)).reason == "approval"


def test_the_guard_of_a_move_is_asked_again_after_its_approval(desk):
    phases = [Phase("a", exits=[Exit("b", when=lambda: not desk.effects, approval=True)]), Phase("b")]
    agent = desk.agent(move("b"), "Done", phases=phases)
    run = agent.run("Go")
    agent.runs.approve(run.id, run.pending[0].id)
    desk.lookup()
    assert agent.resume(run.id).phase == "a"


def test_adopt_names_the_phase_that_today_lacks(desk):
    before = started(desk, VERIFY)
    with pytest.raises(AgentMismatch, match="in the phase 'resolve', which this agent does not have"):
        desk.agent(phases=[Phase("identify")]).resume("r", adopt=True)
    assert Runs().get("r") == before


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-opus-4-8"])
def test_a_run_adopts_phases_and_then_gives_them_up(desk, model):
    plain = desk.agent(call("lookup"), phases=[], model=model)
    plain.run("Go", run_id="r", limits=Limits(max_steps=1))
    phased = desk.agent(VERIFY, model=model)
    assert phased.resume("r", adopt=True, limits=Limits(max_steps=2)).phase == "resolve"
    last = desk.agent("Done", phases=[], model=model)
    run = last.resume("r", adopt=True, limits=Limits(max_steps=3))
    assert (run.output, run.phase, phases_of(last, run)) == ("Done", None, ["identify", "resolve"])
    assert "no phases now" in str(run.messages[-2])
    assert last.replay("r", earlier=[plain, phased]) == last.replay("r") == run


# Replay


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"when": lambda result: False}, "the recording moves to 'resolve', but today's agent stays"),
        ({"approval": True}, "phases.identify.exits"),
        ({"max_steps": 9}, "phases.resolve.max_steps is new"),
    ],
)
def test_a_replay_checks_every_phase_and_asks_each_guard_again(desk, change, why):
    run = desk.agent(VERIFY, REFUND, "Done").run("Go")
    with pytest.raises(ReplayMismatch, match=why):
        desk.agent(phases=desk.phases(**change)).replay(run)


def test_a_replay_fails_for_a_guard_that_now_breaks_and_despite_masked_data(desk):
    agent = desk.agent(WRONG, limits=Limits(max_steps=1))
    agent.runs.export(agent.run("Go", data={"key": "sk-ant-12345678"}).id, "r.jsonl", redact=["identify|resolve"])
    assert agent.replay("r.jsonl").phase == "identify"
    for when in (lambda: 1 / 0, lambda: True):
        with pytest.raises(ReplayMismatch, match="the recording stays"):
            desk.agent(phases=desk.phases(when), limits=Limits(max_steps=1)).replay("r.jsonl")


def test_a_replay_checks_both_sides_of_an_adoption(desk):
    started(desk, VERIFY, system="Old")
    today = desk.agent(REFUND, "Done", system="New")
    run = today.resume("r", adopt=True, limits=Limits(max_steps=9))
    assert today.replay(run, earlier=[desk.agent(system="Old")]) == run
    for earlier in (desk.agent(system="Older"), desk.agent(system="Old", phases=desk.phases(when=lambda: False))):
        with pytest.raises(ReplayMismatch, match="phase 'identify'"):
            today.replay(run, earlier=[earlier])
    with pytest.raises(InvalidInput, match="one agent for each"):
        today.replay(run, earlier=[today, today])
    today.runs.export("r", "r.jsonl")
    Path("r.jsonl").write_text(Path("r.jsonl").read_text().replace('"offers":["verify",', '"offers":[', 1))
    with pytest.raises(ReplayMismatch, match="starts verify, which its phase does not allow"):
        today.replay("r.jsonl")
