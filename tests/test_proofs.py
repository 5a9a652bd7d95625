"""Nothing that `path_to` rules out ever happens, and what it finds can."""

import random
from contextlib import suppress
from functools import cache
from itertools import pairwise, product
from zlib import crc32

import pytest
from desk import Desk, move
from helpers import sized
from histories import History, open_searches

from stateloop import (
    Agent,
    Blocked,
    Data,
    Exit,
    Hooks,
    InvalidInput,
    Limits,
    OutcomeUnknown,
    Phase,
    Runs,
    ToolContext,
    tool,
)
from stateloop.engine.journal import reader, snapshot
from stateloop.states import events as ev
from stateloop.states import fold
from stateloop.testing import ScriptedModel, call, reply

TOOLS = ["t0", "t1", "t2", "t3"]
SEEDS = sized(14, 300)


def coin(*key, one_in=2):
    return crc32(repr(key).encode()) % one_in == 0


def random_phases(rng, tools, guard):
    """They may be such as an agent refuses."""
    names = [f"p{number}" for number in range(rng.randint(2, 5))]
    phases = []
    for name, following in pairwise([*names, names[0]]):
        offered = rng.sample(tools, rng.randint(1, 2))
        exits = []
        for to in [following, *rng.sample(names, rng.randint(0, 1))]:
            after = rng.choice([*offered * 3, None])
            exits.append(Exit(to, after=after, when=rng.choice([None, guard]), approval=rng.random() < 0.2))
        is_final = rng.random() < 0.2
        phases.append(Phase(name, tools=offered, exits=exits, final=is_final, max_steps=rng.choice([None, None, 4])))
    return phases


def random_agent(seed, tools, guard, **options):
    rng = random.Random(seed)
    while True:
        with suppress(InvalidInput):
            return Agent(phases=random_phases(rng, tools, guard), **options)


class PhasedHistory(History):
    """An unruly history on random phases, with a model that calls anything in any order."""

    def __init__(self, seed, store):
        self.seed = seed
        self.effects = []
        """The run, the tool and whether it succeeded, as the tools themselves saw it."""
        super().__init__(seed, store)

    def agent(self, store):
        def make(name):
            def act(ctx: ToolContext, data: Data, n: int = 0):
                data[name] = data.get(name, 0) + 1
                has_failed = coin(self.seed, ctx.call_id, one_in=6)
                self.effects.append((ctx.run_id, name, not has_failed))
                if has_failed:
                    raise ValueError if n else OutcomeUnknown
                return data[name]

            return tool(act, name=name, idempotent=name == "t0", approval=name == "t3")

        def sometimes(it):
            if coin(getattr(it, "input", it), one_in=7):
                raise Blocked("no")

        tools = list(map(make, TOOLS))
        helper = Agent(name="helper", tools=tools[1:2], limits=Limits(max_steps=2)).as_tool()
        return random_agent(
            self.seed,
            [*tools, helper],
            lambda data: coin(dict(data)),
            model="claude-opus-4-8" if self.seed % 2 else "claude-sonnet-5-6",
            hooks=Hooks(message=sometimes, call=sometimes, result=sometimes, answer=sometimes) if self.seed % 3 else (),
            name="main",
            system=self.system,
            store=store,
            client=ScriptedModel(self.answer),
            on_doubt=self.on_doubt,
            limits=Limits(max_steps=8, max_repeats=None),
        )

    def answer(self, request):
        is_free = not ("tool_choice" in request or open_searches(request)) and self.rng.random() < 0.6
        answer = reply(*[call("any") for _ in range(4)]) if is_free else super().answer(request)
        for block in answer["content"] if isinstance(answer, dict) else ():
            if block["type"] == "tool_use" and block["name"] != "helper":
                is_move = self.rng.random() < 0.2
                block |= move(f"p{self.rng.randrange(5)}") if is_move else {"name": self.rng.choice(TOOLS)}
        return answer

    def decide(self, run):
        """A person who says that a call succeeded is believed."""
        super().decide(run)
        for made in self.runs.trace(run.id).calls:
            if made.content and "It did." in str(made.content):
                self.effects.append((run.id, made.name, True))

    def act_on(self, run):
        with suppress(Blocked):
            super().act_on(run)


def in_journal(runs, run_id):
    """Each phase entered and each tool started, with whether it counts as passed."""
    yield "p0", True
    for moment, run in reader.moments(runs.events(run_id)):
        event = moment.event
        if isinstance(event, ev.Moved):
            yield run.phase, False
            yield run.phase, True
        elif isinstance(event, ev.CallDispatched):
            yield moment.call.name, False
        elif moment.call and isinstance(event, ev.Outcome) and event.has_succeeded:
            yield moment.call.name, True
        elif isinstance(event, ev.Forked):
            calls = runs.trace(run_id).calls
            yield from (
                (made.name, True) for made in calls if made.step == run.steps and made.position in (event.results or ())
            )


def check_proofs(agent, happenings):
    """Returns how many of the things that happened were ruled out without something that had come before."""
    names = [*agent.config.setup.phase_table.phases, *agent.config.tools]
    is_ruled_out = cache(lambda target, without: agent.path_to(target, without=without) is None)
    passed = set()
    proved = 0
    for name, has_passed in happenings:
        if has_passed:
            passed.add(name)
            continue
        needed = {other for other in names if other != name and is_ruled_out(name, other)}
        assert needed <= passed, f"{name} happened without {needed - passed}"
        proved += len(needed - {"p0"})
    return proved


def play(seed):
    runs = Runs(":memory:")
    history = PhasedHistory(seed, runs.store)
    for _ in history.play(14):
        assert runs.get(history.ids[-1]) == fold.fold(runs.events(history.ids[-1])), seed
    agent = history.agent(runs.store)
    # Sub-agents' effects count as their root's.
    effects = [(name, ok) for run_id, name, ok in history.effects if run_id.split("/")[0] == history.ids[0]]
    phases = [(name, True) for name in (*runs.trace(history.ids[0]).phases, "move_to", "helper")]
    seen_by_tools = phases + [pair for name, ok in effects for pair in [(name, False), (name, True)][: 1 + ok]]
    proved = sum(check_proofs(agent, in_journal(runs, run_id)) for run_id in history.ids)
    if history.system == "First.":
        assert agent.replay(history.ids[-1]) == runs.get(history.ids[-1]), seed
    return proved + check_proofs(agent, seen_by_tools)


@pytest.mark.timeout(1200)
def test_nothing_that_is_ruled_out_ever_happens(monkeypatch):
    monkeypatch.setattr(
        snapshot, "take_whole", lambda run, *rest: None if run.progress.seq % 3 else snapshot.encode_whole(run)
    )
    assert sum(map(play, range(SEEDS))) > SEEDS


def test_that_test_fails_if_phases_are_not_enforced(monkeypatch):
    monkeypatch.setattr("stateloop.engine.driver.screening.why_refused", lambda run, call: None)
    monkeypatch.setattr(Agent, "replay", lambda agent, run_id: agent.runs.get(run_id))
    with pytest.raises(AssertionError, match="happened without"):
        list(map(play, range(SEEDS)))


@pytest.mark.parametrize("seed", range(sized(10, 100)))
def test_a_path_is_a_shortest_one_and_avoids_what_it_was_asked_to(seed):
    agent = random_agent(seed, [tool(lambda: 1, name=name) for name in TOOLS], lambda: True)
    phases = agent.config.setup.phase_table.phases
    names = [*phases, *set(TOOLS) & set(agent.config.tools)]
    for target, without in product(names, names):

        def fits(path, target=target, without=without):
            joined = all(any(e.to == b and e.after != without for e in phases[a].exits) for a, b in pairwise(path))
            return joined and without not in path and target in (path[-1], *phases[path[-1]].offers)

        every = (["p0", *rest] for length in range(len(phases)) for rest in product(phases, repeat=length))
        shortest, found = next(filter(fits, every), None), agent.path_to(target, without=without)
        assert found is shortest is None or (fits(found) and len(found) == len(shortest))


def test_the_desk_refunds_only_a_verified_customer():
    desk = Desk()
    agent = desk.agent()
    assert agent.path_to(desk.refund, without=desk.verify) is None
    assert agent.path_to("refund") == agent.path_to("resolve", without=desk.refund) == ["identify", "resolve"]
    assert agent.path_to("close", without="verify") == ["identify", "close"]
    assert agent.path_to(desk.lookup, without="resolve") == ["identify"]


def test_a_sub_agent_is_a_way_to_each_of_its_tools():
    desk = Desk()
    inner = Agent(name="inner", phases=desk.phases())
    outer = Agent(name="outer", tools=[inner.as_tool()])
    assert desk.agent(tools=[outer.as_tool()]).path_to(desk.refund, without=desk.verify) == ["identify"]


def test_a_function_stands_for_each_tool_that_is_made_of_it():
    desk = Desk()
    agent = desk.agent(tools=[tool(desk.refund, name="goodwill")])
    assert (agent.path_to(desk.refund, without="verify"), agent.path_to("refund", without="verify")) == (
        ["identify"],
        None,
    )


def test_a_sub_agents_tool_is_not_the_agents_own_of_the_same_name():
    desk = Desk()
    strict = tool(lambda: True, name="verify")
    agent = desk.agent(tools=[Agent(name="inner", tools=[strict]).as_tool()])
    for without in (strict, strict.function):
        assert agent.path_to(desk.refund, without=without) == ["identify", "resolve"]


def test_a_name_that_is_wrong_or_unclear_proves_nothing():
    desk = Desk()
    agent = desk.agent(phases=[Phase("verify", tools=[desk.verify], exits=["pay"]), Phase("pay", tools=[desk.refund])])
    for question in (
        {"target": "refnd"},
        {"target": "refund", "without": print},
        {"target": "pay", "without": "verify"},
    ):
        with pytest.raises(InvalidInput, match="a phase"):
            agent.path_to(**question)
    assert agent.path_to("pay", without=Phase("verify")) is None
    assert agent.path_to("pay", without=desk.verify) == ["verify", "pay"]
    with pytest.raises(InvalidInput, match="an agent with phases"):
        desk.agent(phases=[]).path_to("lookup")


def test_a_thousand_phases_can_be_built_proved_and_run():
    desk = Desk()
    phases = [Phase(f"p{n}", exits=[Exit(f"p{n + 1}", after=desk.lookup), "p0"]) for n in range(999)]
    agent = desk.agent(
        call("lookup"), move("p0"), phases=[*phases, Phase("p999", final=True)], limits=Limits(max_steps=2)
    )
    assert (len(agent.path_to("p999")), agent.path_to("p999", without="p500")) == (1000, None)
    assert agent.runs.trace(agent.run("Go").id).phases == ["p0", "p1", "p0"]
