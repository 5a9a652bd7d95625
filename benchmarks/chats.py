"""A chat that has gone on for a long time, and what the next thing done to it costs. `wide.py long_chat` prints it."""

import itertools
import json
import time
from collections import defaultdict
from contextlib import contextmanager

from contenders import PAGES, lookup

from stateloop import Agent, Limits, tool
from stateloop.testing import ScriptedModel, call, reply

RUN = "chat"
# A chat's length must be a multiple of the cycle, so that all chats stand at the same point of it.
STEPS_A_TURN, STEPS_A_CYCLE, FULL_AT = 25, 100, 60
NEARLY_THE_WINDOW = {"input_tokens": 170_000}
# A summary is followed by the latest 20,000 characters of what the user said. Even the shorter chat must have as many.
MESSAGE = PAGES[0]


class Chat:
    """Every message has an id, and the history is compacted once a cycle."""

    def __init__(self, store, steps):
        self.times = defaultdict(list)
        """The ms that each operation took, in each round."""
        self._steps = 0
        self._ids = (f"id-{number:06}" for number in itertools.count())
        tools = [lookup, tool(lookup, name="gated", approval=True), tool(self._send_a_note, name="send_a_note")]
        self._agent = Agent("claude-haiku-4-5", tools=tools, store=store, limits=Limits(max_steps=None))
        self._runs = self._agent.runs
        run = self._playing(self._work).run(MESSAGE, run_id=RUN)
        while run.state == "finished" and run.steps < steps:
            run = self._say(self._work)
        if (run.state, run.steps) != ("finished", steps):
            raise SystemExit(f"The chat is {run.state} after {run.steps} steps: {run.detail}")
        self.context_kb = len(json.dumps(run.messages)) / 1000

    def time_a_round(self):
        """Does each operation once, and leaves the chat answered."""
        agent = self._playing(["Done.", "Done."])
        with self._timing("`get`"):
            self._runs.get(RUN)
        with self._timing("`send`"):
            self._send()
        with self._timing("`resume`, for one step"):
            agent.resume(RUN)
        with self._timing("Those three together"):
            self._runs.get(RUN)
            self._send()
            agent.resume(RUN)

        (waiting,) = self._say([self._call("gated", key=0)]).pending
        with self._timing("`approve`"):
            self._runs.approve(RUN, waiting.id)
        run = self._playing([self._call("send_a_note"), self._read_the_note]).resume(RUN)
        if run.output != "Noted.":
            raise SystemExit("The note did not reach the next request.")

    def _playing(self, script):
        """A new model each time, since one keeps every request."""
        return self._agent.using(client=ScriptedModel(script))

    def _say(self, script):
        return self._playing(script).resume(RUN, message=MESSAGE, message_id=next(self._ids))

    def _send(self, message=MESSAGE):
        self._runs.send(RUN, message, message_id=next(self._ids))

    def _call(self, name, **arguments):
        return call(name, **arguments) | {"id": next(self._ids)}

    def _work(self, request):
        self._steps += 1
        if request.get("tool_choice") == {"type": "none"}:
            return "So far, so good."
        if self._steps % STEPS_A_TURN == 0:
            return "Done."
        place = self._steps % STEPS_A_CYCLE
        block = self._call("lookup", key=place)
        return reply(block, usage=NEARLY_THE_WINDOW) if place == FULL_AT else block

    def _send_a_note(self) -> str:
        """Write to the run while it is being driven, so that its driver's next commit is refused."""
        self._send("One more thing.")
        self._noted_at = time.perf_counter()
        return "Sent."

    def _read_the_note(self, request):
        self._record("A write conflict, from the tool's end to the next request", self._noted_at)
        return "Noted." if "One more thing." in json.dumps(request["messages"][-1]) else "Missed."

    @contextmanager
    def _timing(self, label):
        began = time.perf_counter()
        yield
        self._record(label, began)

    def _record(self, label, began):
        self.times[label].append((time.perf_counter() - began) * 1000)
