"""Runs that are made by enacting events one by one, with no store, thread, clock or SDK."""

from stateloop.states import events as ev
from stateloop.states import fold, rules
from stateloop.states.call import Pending
from stateloop.states.limits import Limits
from stateloop.states.rulebook import RULEBOOK
from stateloop.states.run_state import Setup
from stateloop.states.usage import Spent, Usage

WORDS = RULEBOOK.words
SCHEMA = {"type": "object", "properties": {"amount": {"type": "number", "default": 1}, "to": {"type": "string"}}}
SETUP = Setup(
    model="model",
    tools=[{"name": name, "input_schema": SCHEMA} for name in ("pay", "read", "helper")],
    idempotent=["read"],
)
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
SERVER_CALL = {"type": "server_tool_use", "id": "server", "name": "web_search", "input": {}}
SERVER_RESULT = {"type": "web_search_tool_result", "tool_use_id": "server", "content": []}
INNER = Pending("inner", "pay", {}, "approval")


def text(words):
    return {"type": "text", "text": words}


def use(name, id=None, **arguments):
    return {"type": "tool_use", "id": id or name, "name": name, "input": arguments}


def user(content):
    return {"role": "user", "content": content}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def spent(tokens, cost=0.0, savings=0.0):
    return Spent(Usage(tokens), cost, savings, 0.0)


class Story:
    """A run, and the events that made it. Each method adds some, and returns the story."""

    def __init__(self, setup=SETUP, started=None, **limits):
        fields = {"run_id": "run", "nonce": "nonce", "window": 10_000, "prompt": "Go."} | (started or {})
        self.events = [ev.Started(setup=setup, limits=Limits(**limits), **fields)]
        self.run = fold.begin(self.events[0])

    @property
    def stands(self):
        return self.run.state, self.run.reason

    @property
    def statuses(self):
        return [call.status for call in self.run.calls]

    @property
    def keys(self):
        return [call.idempotency_key for call in self.run.calls]

    @property
    def results(self):
        """Those of the last reply, once they have joined the history."""
        return [(block["content"], block.get("is_error", False)) for block in self.run.messages[-1]["content"]]

    @property
    def ruling(self):
        return self.events[-1].ruling

    def then(self, *events):
        for event in events:
            self.moment = rules.enact(self.run, event)
            self.events.append(event)
        return self

    def reply(self, *content, stop="auto", usage=None, message=None, cost=0.0, **fields):
        blocks = [text(block) if isinstance(block, str) else block for block in content]
        if stop == "auto":
            stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
        whole = {"content": blocks, "stop_reason": stop, "usage": usage} | (message or {})
        return self.then(ev.Replied(message=whole, seconds=0, cost=cost, **fields))

    def fail(self, kind="lasting", **fields):
        return self.then(ev.RequestFailed(kind=kind, error="No", **fields))

    def call(self, kind, position=0, **fields):
        return self.then(kind(**{"step": self.run.steps, "position": position} | fields))

    def start(self, position=0, **fields):
        return self.call(ev.CallDispatched, position, **fields)

    def end(self, content="ok", position=0, **fields):
        return self.call(ev.CallReturned, position, content=content, **fields)

    def time_out(self, position=0):
        return self.call(ev.CallDoubted, position, doubt="timeout", error="It timed out", seconds=1)

    def gate(self, position=0):
        return self.call(ev.CallGated, position)

    def approve(self, position=0, **fields):
        return self.call(ev.Approved, position, **fields)

    def refuse(self, error="No", position=0):
        return self.call(ev.CallRefused, position, error=error)

    def suspend(self, reason="approval", pending=(INNER,), position=0, **fields):
        return self.call(ev.CallSuspended, position, reason=reason, pending=pending, **fields)

    def step(self, name="pay", error=None):
        """A reply with one call, which runs to its end."""
        return self.reply(use(name)).start().end(error or "ok", is_error=bool(error))

    def delegate(self):
        return self.reply(use("helper")).start(child="child")

    def stop(self, reason, **fields):
        return self.then(ev.Stopped(reason=reason, **fields))

    def resume(self, **fields):
        return self.then(ev.Resumed(**fields))

    def note(self, message="Note.", **fields):
        return self.then(ev.Noted(message=message, **fields))

    def deliver(self, **fields):
        return self.then(ev.Delivered(**fields))

    def plan_summary(self, cut=None, **fields):
        return self.then(ev.SummaryPlanned(cut=cut or len(self.run.messages), **fields))

    def adopt(self, setup=SETUP, window=10_000, dropped_thinking=0):
        return self.then(ev.Adopted(setup=setup, window=window, dropped_thinking=dropped_thinking))

    def fork(self, **fields):
        return self.then(ev.Forked(**{"run_id": "fork", "nonce": "new", "effects": []} | fields))

    def load(self, redacted=False):
        return self.then(ev.Loaded(nonce="new", redacted=redacted))


def a_call(status, name="pay", **options):
    """A story whose one call has come to this status in the usual way."""
    story = Story(**options).reply(use(name))
    ways = {
        "queued": lambda: story,
        "gated": story.gate,
        "started": story.start,
        "in-doubt": lambda: story.start().time_out(),
        "suspended": lambda: story.start(child="child").suspend(),
    }
    return ways[status]()


def owing_a_last_answer(**limits):
    return Story(**limits).step().stop("max-steps").resume(last_answer=True).deliver()
