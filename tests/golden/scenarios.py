"""The agents behind the golden files, and the histories that they were put through. Public API only.

The agents' prompts and tools are saved in the files, so changing them breaks the replays.
"""

import asyncio
import os
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta

from pydantic import BaseModel

from stateloop import Agent, Limits, OutcomeUnknown, ToolContext, tool
from stateloop.testing import ScriptedModel, api_error, call, reply, thinking

MODEL = "claude-sonnet-5-6"
SECRET = "swordfish"


def act(ctx, result):
    """`deps` is a function that each call runs, to watch the call or to break it."""
    return (ctx.deps and ctx.deps(ctx)) or result


def look(order: int, ctx: ToolContext) -> str:
    """Look."""
    return act(ctx, "Seen.")


def charge(order: int, ctx: ToolContext) -> str:
    """Charge."""
    return act(ctx, "Charged.")


def refund(order: int, ctx: ToolContext) -> str:
    """Refund."""
    return act(ctx, "Refunded.")


class Total(BaseModel):
    total: int


def agents(store, client=None, system="Be brief.", timeout=60):
    """Each agent by its name. The director gives tasks to the manager, and the manager to the clerk."""
    found = {}
    client = client or ScriptedModel([])

    def add(name, *tools, **options):
        tools = [tool(look, idempotent=True), *tools]
        found[name] = Agent(MODEL, name=name, tools=tools, system=system, store=store, client=client, **options)

    add("reader")
    add("typist", output_type=Total)
    add("clerk", tool(charge, timeout=timeout), tool(refund, approval=True))
    add("teller", tool(charge), on_doubt="tell-model")
    add("manager", found["clerk"].as_tool("clerk", "Ask."))
    add("director", found["manager"].as_tool("manager", "Ask."))
    return found


LOOK = call("look", order=1)
CHARGE = call("charge", order=1)
REFUND = call("refund", order=1)
ASK_CLERK = call("clerk", task="Refund it.")
ASK_MANAGER = call("manager", task="See to it.")
SAME_ID = [call("refund", order=order) | {"id": "call_0"} for order in (1, 2)]
# The usage that it reports fills the window.
FILLING = reply(thinking("Again."), LOOK, usage={"input_tokens": 950_000, "output_tokens": 9})
TOO_LONG = api_error(400, "prompt is too long: 160000 tokens > 150000 maximum")
REJECTED = api_error(400)


class Stage:
    """Plays histories on one store. Each request takes the next step, whichever agent makes it."""

    def __init__(self, store):
        self.store = store
        self.runs = agents(store)["clerk"].runs

    def agent(self, name, *steps, **options):
        return agents(self.store, ScriptedModel(steps), **options)[name]

    def run(self, name, run_id, *steps, deps=None, **limits):
        return self.agent(name, *steps).run("Order 1.", run_id=run_id, deps=deps, limits=Limits(**limits))

    def resume(self, run_id, *steps, **options):
        return self.agent(self.runs.get(run_id).agent, *steps).resume(run_id, **options)

    def submit(self, run_id, **limits):
        self.agent("reader").submit("Order 1.", run_id=run_id, limits=Limits(**limits))

    def decide(self, verb, run_id, **options):
        verb(run_id, self.runs.get(run_id).pending[0].id, **options)


def fail(ctx):
    raise ValueError("no such order")


def lose_track(ctx):
    raise OutcomeUnknown("the line dropped")


def die(anything):
    os.kill(os.getpid(), signal.SIGKILL)


def pruned(s):
    """It comes first, since it takes every finished run."""
    s.run("reader", "pruned", "Done.")
    s.runs.prune(older_than=timedelta(0))


def finished(s):
    text = 'Zoë said "¥5" \\ \u2028 \0 🙂'
    refused = [call("nothing"), call("look", order="one")]
    steps = [[thinking("Hm."), text, LOOK, CHARGE], api_error(529), refused, "Done."]
    s.run("clerk", "finished", *steps, deps=lambda ctx: {"text": text, "share": 1e-7})
    s.run("reader", "cut-result", LOOK, "Done.", deps=lambda ctx: "long " * 220, max_result_chars=1000)
    s.run("typist", "typed", "Seven.", '{"total": 7}')
    s.run("reader", "long", *[LOOK] * 26, "Done.", max_steps=30)
    s.run("reader", "secret", LOOK, "Done.", deps=lambda ctx: f"The word is {SECRET}.")
    s.run("reader", "unread-note", "Done.")
    s.runs.send("unread-note", "One more thing.")
    s.agent("reader", [thinking("Hm."), "Done."], system="Be slow.").run("Order 1.", run_id="adopted")
    s.resume("adopted", "Done.", message="Again.", adopt=True)


def capped(s):
    s.run("reader", "max-steps", LOOK, max_steps=1)
    s.run("reader", "max-tokens", reply("It is", stop_reason="max_tokens"), max_tokens=100)
    s.run("reader", "max-total-tokens", LOOK, max_total_tokens=1)
    s.run("reader", "max-cost", LOOK, max_cost=1e-6)
    s.run("reader", "max-seconds", LOOK, deps=lambda ctx: time.sleep(0.6), max_seconds=0.5)
    s.run("reader", "max-repeats", LOOK, LOOK, deps=fail, max_repeats=2)
    s.run("reader", "context", TOO_LONG)


def failed(s):
    s.run("reader", "api-error", *[api_error(529)] * 6)
    s.run("reader", "refusal", reply(stop_reason="refusal", stop_details={"type": "refusal", "explanation": "No."}))
    s.run("reader", "protocol", reply("Hm.", stop_reason="tool_use"))
    s.run("typist", "invalid-output", "One.", "Two.", "Three.")
    s.run("clerk", "cancelled", REFUND)
    s.runs.cancel("cancelled")


def paused(s):
    s.run("clerk", "approval", [CHARGE, REFUND])
    s.run("clerk", "decided", [REFUND, call("refund", order=2)])
    s.decide(s.runs.approve, "decided", input={"order": 3})
    s.decide(s.runs.deny, "decided", reason="Too late.")
    s.run("reader", "requested", LOOK, deps=lambda ctx: s.runs.pause("requested") and None)


def doubted(s):
    s.run("clerk", "in-doubt", CHARGE, deps=lose_track)
    s.run("clerk", "resolved", CHARGE, deps=lose_track)
    s.decide(s.runs.resolve, "resolved", result="It went through.")
    s.run("clerk", "retry-allowed", CHARGE, deps=lose_track)
    s.decide(s.runs.resolve, "retry-allowed", retry=True)
    # The model's repeat of the call is still open, and must keep the first one's key.
    s.run("teller", "told-model", CHARGE, deps=lose_track, max_steps=1)
    s.resume("told-model", lambda request: s.runs.pause("told-model") and CHARGE, limits=Limits(max_steps=9))


def ended_late(s):
    release = threading.Event()
    hurried = s.agent("clerk", CHARGE, timeout=0.05)
    hurried.run("Order 1.", run_id="ended-late", deps=lambda ctx: release.wait() and None)
    release.set()
    while s.runs.get("ended-late").pending:
        time.sleep(0.01)


def withdrawn(s):
    """The interrupt has to land while the call's start is being saved, so ever later moments are tried."""

    async def interrupt(turns):
        replied = asyncio.Event()
        agent = s.agent("clerk", lambda request: replied.set() or CHARGE, "Done.")
        task = asyncio.create_task(agent.arun("Order 1.", run_id="withdrawn"))
        await replied.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    for turns in range(20):
        asyncio.run(interrupt(turns))
        if any(event.type == "call-withdrawn" for event in s.runs.events("withdrawn")):
            return
        s.runs.delete("withdrawn")


def sub_agents(s):
    s.run("manager", "delegated", ASK_CLERK, CHARGE, "Charged.", "Done.")
    s.run("director", "two-deep", ASK_MANAGER, ASK_CLERK, REFUND)
    s.run("manager", "decided-inside", ASK_CLERK, REFUND)
    s.decide(s.runs.approve, "decided-inside")


def compacted(s):
    first = [thinking("Hm. " * 500), LOOK]  # So long that the next turn is kept, without its thinking.
    s.run("reader", "compacted", first, FILLING, "I looked.", [thinking("So."), "Done."])
    s.run("reader", "mid-summary", first, FILLING, REJECTED)
    s.run("reader", "overflowed", LOOK, LOOK, TOO_LONG, "I looked.", "Done.")


def queued(s):
    s.submit("submitted")
    s.run("reader", "requeued", REJECTED)
    s.runs.requeue("requeued")
    for run_id in ("paused-then-limit", "paused-then-note"):
        s.submit(run_id)
        s.runs.pause(run_id)
    # These two are at rest when they are queued, so the pause only holds them back from the workers.
    for run_id in ("held-then-limit", "held-then-note"):
        s.submit(run_id, max_steps=1)
        s.resume(run_id, LOOK)
        s.runs.set_limits(run_id, Limits(max_steps=5))
        s.runs.pause(run_id)
    for start in ("paused", "held"):
        s.runs.set_limits(f"{start}-then-limit", Limits(max_steps=9))
        s.runs.send(f"{start}-then-note", "One more thing.")


def messages(s):
    for run_id in ("note-cancel", "note-cancel-message"):
        s.run("clerk", run_id, REFUND)
        s.runs.send(run_id, "Refund twice.")
        s.runs.cancel(run_id)
    s.resume("note-cancel-message", "Done.", message="Just look.")
    # Notes do not start the count of steps again, so the third meets the cap.
    s.run("reader", "chat", "Hello.", max_steps=3)
    for words in ("One.", "Two.", "Three."):
        s.runs.send("chat", words)
        s.resume("chat", "Yes.")


def last_answers(s):
    for run_id in ("last-answer-error", "last-answer-message", "last-answer-message-error"):
        s.run("reader", run_id, LOOK, max_steps=1)
        s.resume(run_id, REJECTED, last_answer=True)
    s.resume("last-answer-message", "Done.", message="Look again.", limits=Limits(max_steps=9))
    s.resume("last-answer-message-error", REJECTED, message="Look again.")


def same_ids(s):
    s.run("clerk", "same-id", SAME_ID[0])
    s.run("manager", "same-id-inside", ASK_CLERK, SAME_ID[0])
    for run_id in ("same-id", "same-id-inside"):
        s.decide(s.runs.approve, run_id)
        s.resume(run_id, SAME_ID[1])


def forked(s):
    first = s.runs.trace("finished").calls[0]
    s.runs.fork("finished", step=1, new_id="fork-repaired", results={first.id: "Mended."})
    s.runs.fork("finished", step=0, new_id="fork-before-effect")
    s.runs.fork("decided", new_id="fork-of-decided")


def loaded(s):
    def move(run_id, redact):
        s.runs.export(run_id, "moved.jsonl", redact=redact)
        s.runs.delete(run_id)
        s.runs.load("moved.jsonl")

    s.run("clerk", "loaded", [LOOK, REFUND])
    s.decide(s.runs.approve, "loaded")
    move("loaded", redact=False)
    s.run("reader", "loaded-redacted", f"The word is {SECRET}.")
    move("loaded-redacted", redact=[SECRET])


def killed_in_look(s):
    s.run("clerk", "killed-in-look", LOOK, deps=die)


def killed_in_charge(s):
    s.run("clerk", "killed-in-charge", CHARGE, deps=die)


def killed_in_request(s):
    s.run("clerk", "killed-in-request", CHARGE, die)


def killed_inside(s):
    s.run("manager", "killed-inside", ASK_CLERK, CHARGE, deps=die)


HISTORIES = [
    pruned, finished, capped, failed, paused, doubted, ended_late, withdrawn, sub_agents, compacted, queued,
    messages, last_answers, same_ids, forked, loaded,
]  # fmt: skip
# Each of these ends its process.
KILLS = [killed_in_look, killed_in_charge, killed_in_request, killed_inside]
