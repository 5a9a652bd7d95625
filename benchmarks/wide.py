"""Everything but the step: `wide.py [SECTION ...]`. Each public operation at an ordinary size and at a larger one."""

import asyncio
import io
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
import tracemalloc
from datetime import timedelta
from functools import partial
from pathlib import Path

import anthropic
import httpx2
import model
from chats import Chat
from contenders import KEY, lookup, make_agent
from PIL import Image
from steps import HERE, row, scratch

from stateloop import Agent, Data, Exit, Hooks, Limits, Phase, Runs, tool
from stateloop.engine.model.client import Model
from stateloop.engine.model.replies import checked_reply
from stateloop.testing import ScriptedModel, call, reply
from stateloop.tools.threads import in_thread

sys.path.append(str(HERE.parent / "tests"))


def ms(function, repeats=5, clock=time.perf_counter):
    """The best of several tries."""
    best = float("inf")
    for _ in range(repeats):
        began = clock()
        function()
        best = min(best, clock() - began)
    return best * 1000


def table(*header):
    print()
    row(*header)
    row(*["---"] * len(header))


def compare(label, first, second):
    row(label, f"{first:,.1f}", f"{second:,.1f}", f"{second / first:.2f}")


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def verb(*arguments):
    return python("-m", "stateloop", *arguments)


def long_runs(url):
    agent = make_agent(url, "runs.db")
    running = ms(lambda: agent.run(model.prompt(1000)), 3)
    agent.runs.export(agent.run(model.prompt(1000), run_id="r").id, "r.jsonl")
    table("A 1,000-step run, in ms", "Baseline", "Ours", "Ratio")
    parse = ms(lambda: [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()], 20)
    compare("Opening it, against a JSON parse of its export (goal 3)", parse, ms(lambda: agent.runs.get("r"), 20))
    compare("Replaying it, against running it (goal 0.2)", running, ms(lambda: agent.replay("r.jsonl")))


def start_up(url):
    Path("app.py").write_text("from contenders import *\nagent = make_agent('', None)")
    os.environ["PYTHONPATH"] = str(HERE)
    agent = make_agent(url, None)
    agent.runs.export(agent.run(model.prompt(25), run_id="r").id, "r.jsonl")
    gated = Agent(
        tools=[tool(lookup, approval=True)], client=ScriptedModel(lambda r: call("lookup", key=1) | {"id": "c"})
    )
    waiting = [gated.run("go").id for _ in range(5)]
    sdk = ms(python("-c", "import anthropic"))
    table("Start-up, in ms (goal 0.33)", "`import anthropic`", "Ours", "Ratio")
    compare("`from stateloop import Agent`", sdk, ms(python("-c", "from stateloop import Agent")))
    for words in (["--help"], ["list"], ["show", "r"], ["replay", "r.jsonl", "--app", "app.py"]):
        compare(f"`{words[0]}`", sdk, ms(verb(*words)))
    compare("`approve`", sdk, ms(lambda: verb("approve", waiting.pop(), "c")()))


def streaming(url):
    from fake_api import events_of, sse

    def sides(message):
        body = sse(
            events_of(message | {"id": "m", "model": "m", "usage": {"input_tokens": 1, "output_tokens": 1}}, 50)
        ).body.encode()
        chunks = [part + b"\n\n" for part in body.split(b"\n\n")]
        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=iter(chunks)))
        client = anthropic.Anthropic(api_key=KEY, base_url=url, http_client=httpx2.Client(transport=transport))
        agent = Agent(client=client, limits=Limits(max_steps=1))

        def helper():
            with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
                list(stream)

        return [
            ms(side, 2, time.process_time) * 1000 / len(chunks) for side in (helper, lambda: list(agent.stream("go")))
        ]

    table("Streaming, in µs of CPU per delta", "The SDK's helper", "Ours", "Ratio")
    compare("200 KB of text", *sides(reply("word " * 40_000)))
    for size in (100_000, 1_000_000):
        compare(f"A {size // 1000:,} KB tool input", *sides(reply(call("write", body="x" * size) | {"id": "c"})))


def web_client(runs):
    from starlette.testclient import TestClient

    from stateloop.web.pages import Inspector

    return TestClient(Inspector(runs, None).app())


def by_steps(url):
    def timings(steps):
        os.environ["STATELOOP_STORE"] = f"{steps}.db"
        agent = make_agent(url, None)
        runs, web, fresh = agent.runs, web_client(agent.runs), itertools.count()
        agent.run(model.prompt(steps + 9), run_id="r", limits=Limits(max_steps=steps))
        runs.export("r", "r.jsonl")
        operations = {
            "`get`": lambda: runs.get("r"),
            "`get(step=)`, halfway": lambda: runs.get("r", step=steps // 2),
            "`trace`": lambda: runs.trace("r"),
            "`export`": lambda: runs.export("r", "r.jsonl"),
            "`load`": lambda: Runs(f"{steps}-{next(fresh)}.db").load("r.jsonl"),
            "`replay`": lambda: agent.replay("r.jsonl"),
            "`fork`, then `delete`": lambda: runs.delete(runs.fork("r").id),
            "`stats`": runs.stats,
            "`stateloop show`": verb("show", "r"),
            "`stateloop diagram --sequence`": verb("diagram", "r", "--sequence"),
            "`stateloop diff`": verb("diff", "r", "r.jsonl"),
            "The inspector's run page": lambda: web.get("/run?id=r").raise_for_status(),
            "`send` (as `approve`, `pause` and the like)": lambda: runs.send("r", "note"),
            "`resume`, for one step": lambda: agent.resume("r", limits=Limits(max_steps=runs.info("r").steps + 1)),
        }
        return {label: ms(operation, 3) for label, operation in operations.items()}

    short, long = timings(120), timings(1200)
    table("By length of run, in ms", "120 steps", "1,200 steps", "Ratio")
    for label in short:
        compare(label, short[label], long[label])


def by_runs(url):
    def timings(count):
        os.environ["STATELOOP_STORE"] = f"{count}.db"
        agent = make_agent(url, None)
        runs, web = agent.runs, web_client(agent.runs)
        agent.run(model.prompt(2), run_id="r")

        def fill(tables):
            # Copies of that run, 100 an hour, so that a window holds as much in either store.
            for name, times in (("runs", ("created", "updated")), ("events", ("at",))):
                columns = [column[1] for column in tables.execute(f"PRAGMA table_info({name})").fetchall()]
                values = ["'r' || n" if c in ("id", "run") else f"{c} - n * 36" if c in times else c for c in columns]
                tables.execute(
                    f"INSERT INTO {name} "
                    f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) "
                    f"SELECT {', '.join(values)} FROM s, (SELECT * FROM {name} LIMIT 99)"
                )

        runs.store.write(fill)
        runs.store.writer.stop_if_idle()  # An open connection would make the first store look quicker.
        operations = {
            "`list`": runs.list,
            "`list(state=)`, none matching": lambda: runs.list(state="paused"),
            "`stats`, the last 5 hours": lambda: runs.stats(since=timedelta(hours=5)),
            "`stateloop list`": verb("list"),
            "The inspector's list page": lambda: web.get("/").raise_for_status(),
            "The inspector's tools page, 1 hour": lambda: web.get("/tools?since=1h").raise_for_status(),
            "A 10-step run": lambda: agent.run(model.prompt(10)),
        }
        return {label: ms(operation, 9) for label, operation in operations.items()}

    few, many = timings(1_000), timings(100_000)
    table("By size of store, in ms (goal 2)", "1,000 runs", "100,000 runs", "Ratio")
    for label in few:
        compare(label, few[label], many[label])


class Canned(Model):
    """Gives replies in turn without reading the request, so that only the engine is timed."""

    def __init__(self, replies):
        self.replies = iter(replies)

    async def send(self, request, on_delta):
        return checked_reply(next(self.replies))


def by_shape(url):
    def one_step(function, calls=1):
        def run():
            blocks = [call("f") | {"id": f"c{n}"} for n in range(calls)]
            Agent(tools=[tool(function, name="f")], client=Canned([reply(*blocks), reply("ok")])).run("go").output  # noqa: B018

        return run

    def photos(count):
        Image.frombytes("RGB", (100, 75), random.randbytes(22_500)).resize((1200, 900)).save(
            out := io.BytesIO(), "JPEG"
        )
        return [
            {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": out.getvalue()}}
        ] * count

    def giving(value):
        return one_step(lambda: value)

    def with_tools(count):
        return lambda: Agent(
            tools=[tool(lookup, name=f"t{n}") for n in range(count)], client=Canned([reply("ok")])
        ).run("go")

    def at_once(count):
        async def main():
            await asyncio.gather(*[agent.arun(model.prompt(5, 50)) for _ in range(count)])

        agent = make_agent(url, None)
        return lambda: asyncio.run(main())

    table("By shape, in ms", "Ordinary", "Ten times that", "Ratio")
    for label, make, size in (
        ("Defining and sending 30 tools", with_tools, 30),
        ("30 calls in one reply", lambda count: one_step(lambda: "x", count), 30),
        ("A 500 KB text result", lambda size: giving("héllo " * (size // 6)), 500_000),
        (
            "A result of 5,000 rows",
            lambda size: giving([{"id": n, "name": "x", "tags": [1.5]} for n in range(size)]),
            5_000,
        ),
        ("A result of 4 photos", lambda count: giving(photos(count)), 4),
        ("200 runs at once", at_once, 200),
    ):
        compare(label, ms(make(size), 3), ms(make(size * 10), 3))


def very_long(url):
    """5,000 steps in a 200,000-token window. The model counts the request's bytes and nothing else."""
    stamps, memory = [], []

    class Reader(Model):
        async def send(self, request, on_delta):
            stamps.append(time.perf_counter())
            memory.append(tracemalloc.get_traced_memory()[0])
            usage = {"input_tokens": sum(map(len, request.parts)) // 4}
            if len(stamps) >= 5000 or b'"tool_choice"' in request.parts[0]:
                return reply("So far, so good.", usage=usage)
            return reply(call("lookup", key=len(stamps)) | {"id": f"c{len(stamps)}"}, usage=usage)

    agent = Agent(
        "claude-haiku-4-5",
        tools=[tool(lambda key: f"{key:9}" * 228, name="lookup")],
        client=Reader(),
        limits=Limits(max_steps=None),
    )
    table("A 5,000-step run with compaction", "First 1,000 steps", "Last 1,000", "Ratio")
    agent.run("go", run_id="r")
    compare("ms for those steps", (stamps[999] - stamps[0]) * 1000, (stamps[4999] - stamps[4000]) * 1000)
    stamps.clear(), memory.clear(), tracemalloc.start()
    agent.run("go")
    tracemalloc.stop()
    compare("Peak MB in use", max(memory[:1000]) / 1e6, max(memory[4000:]) / 1e6)
    web = web_client(agent.runs)
    compare("ms for the inspector's page there", *[ms(lambda n=n: web.get(f"/run?id=r&step={n}")) for n in (40, 4990)])


def long_chat(url):
    """The chats take turns. Each figure is a median, since the best try would hide work that is done now and then."""
    short, long = Chat("short.db", 500), Chat("long.db", 10_000)
    for chat in (short, long) * 7:
        chat.time_a_round()
    table("A chat with compaction, in ms (goal 1.5)", "500 steps", "10,000 steps", "Ratio")
    for label in short.times:
        compare(label, statistics.median(short.times[label]), statistics.median(long.times[label]))
    compare("KB of live context", short.context_kb, long.context_kb)


def with_phases(url):
    """The agents take turns, and each figure is a median of what the pairs gave."""
    client = anthropic.Anthropic(api_key=KEY, base_url=url)

    def note(key: int, data: Data) -> str:
        """Look something up."""
        data.setdefault("keys", []).append(key)
        return lookup(key)

    def ring(count, **exit):
        exits = [[Exit(f"p{(n + 1) % count}", after="lookup", **exit)] for n in range(count)]
        return [Phase(f"p{n}", "Look things up.", tools=[lookup], exits=exits[n]) for n in range(count)]

    def passes(content):
        return None

    shapes = {
        "Three phases, no move": {"tools": [lookup], "phases": [Phase(a, exits=[b]) for a, b in ("ab", "bc", "ca")]},
        "A move at every step": {"phases": ring(3)},
        "A guarded move at every step": {"phases": ring(3, when=lambda result: True)},
        "A tool that changes the data": {"tools": [tool(note, name="lookup")]},
        "A call hook and a result hook": {"tools": [lookup], "hooks": Hooks(call=passes, result=passes)},
    }
    common = {"client": client, "limits": Limits(max_steps=None)}
    plain = Agent(tools=[lookup], **common)
    ways = {"`run`": lambda agent, prompt: agent.run(prompt), "`arun`": lambda a, prompt: asyncio.run(a.arun(prompt))}
    sizes = list(itertools.product(ways, (10, 200)))
    table("A step, against one without (goal 1.1)", *[f"{way}, {steps} steps" for way, steps in sizes])
    for label, options in shapes.items():
        agent = Agent(**options, **common)
        ratios = []
        for way, steps in sizes:
            drives = [partial(ways[way], each, model.prompt(steps)) for each in (agent, plain)]
            ratios.append(statistics.median(ms(drives[0], 1) / ms(drives[1], 1) for _ in range(7 + 400 // steps)))
        row(label, *[f"{ratio:.2f}" for ratio in ratios])

    table("By number of phases, in ms", "100", "1,000", "Ratio")
    small, large = (Agent(phases=ring(count), **common) for count in (100, 1000))
    compare("Building the agent", *[ms(partial(Agent, phases=ring(count))) for count in (100, 1000)])
    compare("`path_to` the last (goal 1,000)", ms(lambda: small.path_to("p99")), ms(lambda: large.path_to("p999")))
    compare("A run with 100 moves", *[ms(partial(agent.run, model.prompt(100))) for agent in (small, large)])


def one_step_apart(url):
    """Where a step's time goes."""
    client, body = anthropic.Anthropic(api_key=KEY, base_url=url), model.prompt(3).encode()

    async def hops():
        for _ in range(4000):
            await in_thread(int)

    def bare(store):
        replies = [*[reply(call("lookup", key=1) | {"id": "c"})] * 9, reply("ok")] * 1000
        agent = Agent(tools=[lookup], client=Canned(replies), store=store)
        return ms(lambda: [agent.run("go") for _ in range(20)]) / 200

    agent = make_agent(url, "runs.db")
    whole = ms(lambda: [agent.run(model.prompt(10)) for _ in range(20)]) / 200
    hop, in_memory = ms(lambda: asyncio.run(hops()), 3) / 4000, bare(":memory:")
    parts = {
        "The SDK's `post` on loopback": ms(
            lambda: [client.post("/v1/messages", cast_to=bytes, content=body) for _ in range(200)]
        )
        / 200,
        "Writing and syncing two commits": bare("bare.db") - in_memory,
        "Four hand-overs between threads": 4 * hop,
        "stateloop's own code and SQL": in_memory - 3 * hop,
    }
    table("Part of a step, timed alone", "ms", "Share")
    for label, part in (
        parts
        | {
            "The rest: what the parts cost more when they take turns": whole - sum(parts.values()),
            "A whole step": whole,
        }
    ).items():
        row(label, f"{part:.2f}", f"{part / whole:.0%}")


SECTIONS = [
    one_step_apart,
    long_runs,
    start_up,
    streaming,
    by_steps,
    by_runs,
    by_shape,
    very_long,
    long_chat,
    with_phases,
]

if __name__ == "__main__":
    with model.running() as model_url:
        for section in SECTIONS:
            if section.__name__ in sys.argv or len(sys.argv) == 1:
                with scratch() as folder:
                    os.chdir(folder)
                    os.environ["STATELOOP_STORE"] = "runs.db"
                    section(model_url)
                    os.chdir(HERE)
