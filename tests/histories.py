"""Seeded, unruly histories: a model that may say anything, tools that fail, people who interfere, and crashes.

It uses only what release 0.1.0 has, so that each release can write golden files with it.
"""

import random
from contextlib import suppress

from pydantic import BaseModel

from stateloop import Agent, AgentMismatch, InvalidDecision, InvalidInput, Limits, OutcomeUnknown, tool
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking
from stateloop.testing.crashes import Crashed, DyingStore

TOOLS = ("pay", "pay", "look", "gated", "gated", "fail", "lose", "nothing", "helper")
ODD_STOPS = (
    "max_tokens", "refusal", "schema_enforcement_failed", "schema_enforcement_failed", "server_timeout",
    "model_context_window_exceeded", "brand_new", "tool_use", "end_turn",
)  # fmt: skip
SEARCH = {"type": "server_tool_use", "name": "web_search", "input": {}}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}


class Total(BaseModel):
    total: int


def act(n: int = 0):
    return f"did {n}"


def fail(n: int = 0):
    raise ValueError("no such order")


def lose(n: int = 0):
    raise OutcomeUnknown("the line dropped")


def open_searches(request):
    blocks = [b for message in request["messages"] if isinstance(message["content"], list) for b in message["content"]]
    answered = {block.get("tool_use_id") for block in blocks}
    return [block["id"] for block in blocks if block["type"] == "server_tool_use" and block["id"] not in answered]


class History:
    """One run, with its forks and sub-agents. `ids` are the top-level runs, and `play` yields after each change."""

    def __init__(self, seed, store):
        self.rng = random.Random(seed)
        self.store = store
        self.ids = [f"h{seed}"]
        self.on_doubt = self.rng.choice(["pause", "tell-model"])
        self.output_type = Total if self.rng.random() < 0.15 else None
        self.system = "First."
        self.runs = self.agent(store).runs

    def agent(self, store):
        tools = [
            tool(act, name="pay"),
            tool(act, name="look", idempotent=True),
            tool(act, name="gated", approval=True),
            tool(fail),
            tool(lose),
        ]
        helper = Agent(name="helper", tools=tools, on_doubt=self.on_doubt, limits=Limits(max_steps=3))
        return Agent(
            name="main",
            tools=[*tools, helper.as_tool()],
            system=self.system,
            store=store,
            client=ScriptedModel(self.answer),
            on_doubt=self.on_doubt,
            output_type=self.output_type,
            limits=Limits(max_steps=4, max_repeats=2),
        )

    def answer(self, request):
        rng = self.rng
        if rng.random() < 0.1:
            too_long = api_error(400, "prompt is too long: 160000 tokens > 150000 maximum")
            return rng.choice([api_error(529), api_error(401), too_long])
        blocks = [{"type": "web_search_tool_result", "tool_use_id": i, "content": []} for i in open_searches(request)]
        blocks += rng.choice([[], [], [thinking("Hm.")], ["Well. "], ["", thinking()], [call("pay"), FALLBACK]])
        usage = {"input_tokens": rng.choice([100, 100, 100, 100, 950_000]), "output_tokens": 5}
        roll = rng.random()
        if roll < 0.1:
            return reply(*blocks, *[call("pay")] * rng.randint(0, 1), stop_reason=rng.choice(ODD_STOPS), usage=usage)
        if roll < 0.16:
            search = SEARCH | {"id": f"srvtoolu_{rng.getrandbits(32)}"}
            return reply(*blocks, search, rng.choice(["", "So. "]), stop_reason="pause_turn", usage=usage)
        if roll < 0.35 or "tool_choice" in request:
            return reply(*blocks, rng.choice(['{"total": 1}', "Größe {0}.", " "]), stop_reason="end_turn", usage=usage)
        for name in rng.choices(TOOLS, k=rng.randint(1, 3)):
            made = call(name, task="Help.") if name == "helper" else call(name, n=rng.randint(0, 1))
            blocks.append(made | {"id": "call_0"} if rng.random() < 0.2 else made)
        return reply(*blocks, usage=usage)

    def drive(self, action):
        """One time in five, the process dies on the way."""
        process = DyingStore(self.store, self.rng.randint(2, 12) if self.rng.random() < 0.2 else None)
        with suppress(Crashed):
            action(self.agent(process))
        process.bury()

    def decide(self, run):
        pending = self.rng.choice(run.pending)
        if pending.reason == "in-doubt":
            outcome = self.rng.choice([{"result": "It did."}, {"error": "It did not."}, {"retry": True}])
            self.runs.resolve(run.id, pending.id, **outcome)
        elif self.rng.random() < 0.3:
            self.runs.deny(run.id, pending.id, reason=self.rng.choice([None, "No {way}."]))
        else:
            self.runs.approve(run.id, pending.id, input=self.rng.choice([None, {"n": 7}]))

    def fork(self, run):
        step = self.rng.randint(0, run.steps)
        calls = [made for made in self.runs.trace(run.id).calls if made.step == step]
        results = {made.id: "Mended." for made in calls if self.rng.random() < 0.4}
        self.ids.append(self.runs.fork(run.id, step=step, new_id=f"{self.ids[0]}f{len(self.ids)}", results=results).id)

    def reload(self, run):
        self.runs.export(run.id, "moved.jsonl", redact=False)
        self.runs.delete(run.id)
        self.runs.load("moved.jsonl")

    def adopt(self, run):
        self.system += " More."
        self.drive(lambda agent: agent.resume(run.id, adopt=True))

    def act_on(self, run):
        rng = self.rng
        words = rng.choice(["Yes.", "And this.", "Long. " * 1500])
        if run.pending and rng.random() < 0.7:
            return self.decide(run)
        choices = [
            lambda: self.drive(lambda agent: agent.resume(run.id, limits=Limits(max_steps=rng.randint(2, 30)))),
            lambda: self.drive(lambda agent: agent.resume(run.id, message=words)),
            lambda: self.drive(lambda agent: agent.resume(run.id, last_answer=True)),
            lambda: self.runs.send(run.id, words),
            lambda: self.runs.pause(run.id),
            lambda: self.runs.cancel(run.id),
            lambda: self.runs.requeue(run.id),
            lambda: self.runs.set_limits(run.id, Limits(max_tokens=rng.randint(1000, 20_000), max_repeats=9)),
            lambda: self.fork(run),
            lambda: self.reload(run),
            lambda: self.adopt(run),
        ]
        return rng.choices(choices, [10, 6, 3, 3, 1, 1, 1, 2, 1, 1, 1])[0]()

    def play(self, changes):
        self.agent(self.store).run("Go.", run_id=self.ids[0])
        for _ in range(changes):
            yield
            with suppress(InvalidDecision, InvalidInput, AgentMismatch):  # It was not possible just then.
                self.act_on(self.runs.get(self.ids[-1]))
        yield
