"""A seeded conversation, driven through the real engine by an operator whose process dies at a chosen point."""

import asyncio
import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from helpers import turn

from stateloop import (
    Agent,
    Blocked,
    Data,
    Exit,
    Hooks,
    InvalidDecision,
    Limits,
    NotStarted,
    Phase,
    RunBusy,
    ToolContext,
    Wait,
    tool,
)
from stateloop.engine.driver import sync
from stateloop.engine.driver.session import Session
from stateloop.engine.driver.start import Order
from stateloop.engine.model.errors import ApiError
from stateloop.states import events
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking
from stateloop.testing.crashes import Crashed, DyingStore

TOOLS = ("pay", "pay", "gated", "look", "look", "boom", "alone", "unknown", "misused", "count", "blocked", "wait")
UNSAFE = ("pay", "gated", "boom", "alone", "wait")
SECRET = "hush"
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}


def dice(*key):
    return random.Random(repr(key))


def conversation(seed):
    """Replies by turn. Past the last one, the model just answers."""
    rng, steps = dice(seed), []
    for step in range(rng.randint(1, 4)):
        names = rng.choices(TOOLS, k=rng.randint(1, 4))
        blocks = [thinking()] * rng.randint(0, 1)
        if rng.random() < 0.15:
            steps.append(reply(SEARCH, stop_reason="pause_turn"))
            blocks.append({"type": "web_search_tool_result", "tool_use_id": SEARCH["id"], "content": []})
        for position, name in enumerate(names):
            tag = f"{name}-{step}-{position}"
            made = call("pay", wrong=tag) if name == "misused" else call(name, tag=tag)
            blocks.append(made | {"id": tag})
        if seed % 2 and rng.random() < 0.3:
            blocks.insert(len(blocks) - 1, call("move_to", phase=rng.choice(["open", "shut"])) | {"id": f"move-{step}"})
        steps.append(reply(*blocks))
    return steps


def hooks():
    def check_call(call):
        if call.name == "blocked":
            raise Blocked("never")
        # Asked twice, this would show.
        return {"tag": call.input["tag"] + "+"} if call.name == "look" else None

    return Hooks(
        message=lambda text: text.replace(SECRET, "") or None,
        call=check_call,
        result=lambda content: content.replace(SECRET, ""),
        answer=lambda text: text.replace(SECRET, ""),
    )


def phases(seed, pay, look):
    """`pay` shuts the till, and only a look or a move opens it again."""
    reopens = Exit("open", after=look, when=lambda result, data: len(result) % 2 == len(data["counted"]) % 2)
    return [
        Phase("open", tools=[pay], exits=[Exit("shut", after=pay), "shut"]),
        Phase("shut", exits=[replace(reopens, approval=seed % 4 == 1), Exit("open", approval=seed % 4 == 3)]),
    ]


class Simulation:
    """With an odd seed, the agent has phases and hooks."""

    def __init__(self, seed, store, point):
        self.seed, self.store, self.run_id = seed, store, f"sim-{seed}-{point}"
        self.steps = conversation(seed)
        self.first = self.process = DyingStore(store, point)
        self.lock = threading.RLock()
        self.effects, self.keys, self.happened = Counter(), {}, set()
        self.saved_turns, self.asked_again, self.doubted = set(), [], False
        self.out_of_phase = False

    def once(self, *key, chance):
        """A seeded event that happens at most once, however often the process restarts."""
        if key in self.happened or dice(self.seed, *key).random() >= chance:
            return False
        self.happened.add(key)
        return True

    def signals(self, *place):
        if self.once("pause", *place, chance=0.08):
            self.agent.runs.pause(self.run_id)
        if self.once("interrupt", *place, chance=0.08):
            self.loop.call_soon_threadsafe(self.session.stop, 60)

    def make_agent(self):
        process = self.process
        secret = SECRET * (self.seed % 2)

        def act(tag: str, ctx: ToolContext):
            with self.lock:
                process.chance()
                self.effects[tag] += 1
                assert self.keys.setdefault(tag, ctx.idempotency_key) == ctx.idempotency_key
                process.chance()
            self.out_of_phase |= tag.startswith("pay") and ctx.phase == "shut"
            self.signals(tag)
            if tag.startswith("boom"):
                raise ValueError(tag)
            return f"did {tag}{secret}"

        def count(tag: str, data: Data, ctx: ToolContext):
            data["counted"].append(tag)
            return act(tag, ctx)

        def wait(tag: str, ctx: ToolContext):
            act(tag, ctx)
            return Wait(key=tag)

        def reconcile(tag):
            process.chance()
            if not self.effects[tag]:
                raise NotStarted
            return Wait(key=tag)

        def model(request):
            at = turn(request)
            try:
                process.chance()
                if at in self.saved_turns:
                    self.asked_again.append(at)
                self.signals(at)
                process.chance()
            except Crashed:
                raise ApiError("lasting", "the process is dead") from None
            if self.once("overload", at, chance=0.15):
                return api_error(529)
            if self.once("outage", at, chance=0.05):
                return api_error(401)
            if self.once("garble", at, chance=0.05):
                return reply("{", stop_reason="schema_enforcement_failed")
            return (self.steps[at] if at < len(self.steps) else reply(f"answer {at}{secret}")) | {"id": f"turn-{at}"}

        pay, look = tool(act, name="pay"), tool(act, name="look", idempotent=True)
        tools = [
            tool(count, idempotent=True),
            tool(wait, reconcile=reconcile),
            tool(act, name="blocked"),
            tool(act, name="boom"),
            tool(act, name="gated", approval=True),
            look,
            tool(act, name="alone", sequential=True),
        ]
        limits = Limits(max_steps=dice(self.seed, "limit").choice([2, 25]), max_repeats=None)
        if self.seed % 2:
            options = {"tools": tools, "phases": phases(self.seed, pay, look), "hooks": hooks()}
        else:
            options = {"tools": [*tools, pay]}
        self.agent = Agent(**options, client=ScriptedModel(model), store=process, limits=limits)

    def drive(self, **order):
        self.session = Session(self.agent.config, self.process, Order(self.run_id, **order))

        async def run():
            self.loop = asyncio.get_running_loop()
            return await self.session.run()

        return sync.call(run())

    def operate(self):
        runs = self.agent.runs
        # Some signals come before their waits, and each comes again after a crash.
        for block in (block for step in self.steps for block in step["content"]):
            if block.get("name") == "wait" and dice(self.seed, block["id"]).random() < 0.5:
                self.signal(block["id"])
        run = self.drive(prompt="go", data={"counted": []})
        for _ in range(100):
            for pending in run.pending:
                self.decide(runs, run, pending)
            if run.state != "finished":
                run = self.drive(limits={"max_steps": 50})
            elif self.seed % 3 or any(message["content"] == "follow-up" for message in run.messages):
                return run
            else:
                run = self.drive(message="follow-up")
        raise AssertionError(run.explain())

    def signal(self, tag):
        self.agent.runs.signal(tag, f"did {tag}", signal_id=self.run_id)

    def decide(self, runs, run, pending):
        if pending.reason == "waiting":
            self.signal(pending.key)
            return
        tag, rng = pending.id, dice(self.seed, "decide", pending.id)
        if pending.reason == "in-doubt":
            self.doubted = True
            given = pending.input["tag"]
            # A person's result brings no changes to the data, so a tool that makes some has to run again.
            is_done = self.effects[given] and pending.name != "count"
            with suppress(InvalidDecision):  # An idempotent call needs no one.
                runs.resolve(run.id, tag, **{"result": f"did {given}"} if is_done else {"retry": True})
            return
        if rng.random() < 0.3 and f"note {tag}" not in run.unread:
            runs.send(run.id, f"note {tag}")
        choice = rng.random()
        if pending.name == "move_to":
            (runs.deny if choice < 0.25 else runs.approve)(run.id, tag)
        elif choice < 0.25:
            runs.deny(run.id, tag, reason="no")
        else:
            runs.approve(run.id, tag, input={"tag": tag + "-edited"} if choice < 0.4 else None)

    def play(self):
        while True:
            self.make_agent()
            try:
                return self.operate()
            except Crashed:
                self.restart()
            except RunBusy:  # Postgres takes a moment to see that a connection has closed.
                continue

    def restart(self):
        with self.lock:
            self.process.dead = True
        self.process.bury()
        self.process = DyingStore(self.store, None)
        with suppress(LookupError):
            for event in self.agent.using(store=self.store).runs.events(self.run_id):
                if isinstance(event, events.Replied) and event.message["id"].startswith("turn-"):
                    self.saved_turns.add(int(event.message["id"][5:]))

    def check(self, run, uncrashed):
        where = f"seed {self.seed}, {self.run_id}"
        repeated = [tag for tag, count in self.effects.items() if count > 1 and tag.startswith(UNSAFE)]
        assert not repeated, f"an effect was repeated: {repeated} ({where})"
        assert not self.asked_again, f"a saved reply was asked for again ({where})"
        assert set(self.effects) == set(uncrashed.effects), where
        assert self.doubted or run.messages == uncrashed.run.messages, where
        assert (run.phase, run.data) == (uncrashed.run.phase, uncrashed.run.data), where
        assert not self.out_of_phase, where
        if self.seed % 2:
            assert not any(SECRET in event.model_dump_json() for event in self.agent.runs.events(run.id)), where
        assert self.agent.runs.get(run.id) == run == self.agent.replay(run), where


def crash_everywhere(seed, new_store):
    """Crash one conversation at every point in turn. Returns how many crashes there were, and how many doubts."""
    uncrashed = Simulation(seed, new_store(), None)
    uncrashed.run = uncrashed.play()
    uncrashed.check(uncrashed.run, uncrashed)
    uncrashed.process.bury()
    crashes = doubts = 0
    for point in range(uncrashed.first.chances):
        simulation = Simulation(seed, new_store(), point)
        simulation.check(simulation.play(), uncrashed)
        crashes, doubts = crashes + simulation.first.dead, doubts + simulation.doubted
        simulation.process.bury()
    return crashes, doubts
