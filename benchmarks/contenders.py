"""One workload on one engine, in a process of its own: `contenders.py ENGINE URL STORE RUNS STEPS DELAY_MS`.

Runs go one after another, or all at once if there is a delay. Each engine gets a warm-up run first.
"""

import asyncio
import inspect
import json
import os
import random
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from model import prompt

MODEL, KEY, MAX_TOKENS = "claude-sonnet-5-6", "dummy", 16_000
DEFINITION = {
    "name": "lookup",
    "description": "Look a key up.",
    "input_schema": {"type": "object", "properties": {"key": {"type": "integer"}}, "required": ["key"]},
}
# Text that does not repeat, so that no store gains by compressing it.
PAGES = [random.Random(seed).randbytes(683).hex(" ")[:2048] for seed in range(100)]
lookups = []


def lookup(key: int) -> str:
    """Look a key up."""
    lookups.append(key)
    return PAGES[key % len(PAGES)]


def make_agent(url, store):
    from stateloop import Agent, Limits

    # The agent makes its own default client, as it does for users.
    os.environ |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}
    return Agent(MODEL, tools=[lookup], store=store, limits=Limits(max_steps=None))


@asynccontextmanager
async def stateloop_run(url, store):
    agent = make_agent(url, store)
    yield lambda text: agent.run(text).output


@asynccontextmanager
async def stateloop_arun(url, store):
    agent = make_agent(url, store)

    async def run(text):
        return (await agent.arun(text)).output

    yield run


@asynccontextmanager
async def plain(url, store):
    import anthropic

    client = anthropic.AsyncAnthropic(api_key=KEY, base_url=url)

    async def run(text):
        messages = [{"role": "user", "content": text}]
        while True:
            reply = await client.messages.create(
                model=MODEL, max_tokens=MAX_TOKENS, tools=[DEFINITION], messages=messages
            )
            block = reply.content[0]
            if reply.stop_reason != "tool_use":
                return block.text
            result = {"type": "tool_result", "tool_use_id": block.id, "content": lookup(**block.input)}
            messages += [{"role": "assistant", "content": [block.to_dict()]}, {"role": "user", "content": [result]}]

    yield run


@asynccontextmanager
async def sdk_runner(url, store):
    import anthropic

    client = anthropic.AsyncAnthropic(api_key=KEY, base_url=url)

    @anthropic.beta_async_tool(name="lookup")
    async def find(key: int) -> str:
        """Look a key up."""
        return lookup(key)

    async def run(text):
        messages = [{"role": "user", "content": text}]
        runner = client.beta.messages.tool_runner(model=MODEL, max_tokens=MAX_TOKENS, tools=[find], messages=messages)
        return (await runner.until_done()).content[0].text

    yield run


@asynccontextmanager
async def floor(url, store):
    """No engine at all: pre-encoded posts, and two synced commits a step made on the event loop."""
    import sqlite3

    import anthropic

    client = anthropic.AsyncAnthropic(api_key=KEY, base_url=url)
    db = sqlite3.connect(store, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (body)")
    head = (
        json.dumps({"model": MODEL, "max_tokens": MAX_TOKENS, "tools": [DEFINITION]})[:-1].encode() + b',"messages":['
    )

    def save(role, content):
        data = json.dumps({"role": role, "content": content}).encode()
        db.execute("INSERT INTO events VALUES (?)", (data,))
        return data

    async def run(text):
        parts = [head, save("user", text)]
        while True:
            reply = await client.post("/v1/messages", cast_to=object, content=b"".join([*parts, b"]}"]))
            block = reply["content"][0]
            parts.append(b"," + save("assistant", [block]))
            if reply["stop_reason"] != "tool_use":
                return block["text"]
            result = {"type": "tool_result", "tool_use_id": block["id"], "content": lookup(**block["input"])}
            parts.append(b"," + save("user", [result]))

    yield run
    db.close()


@asynccontextmanager
async def langgraph(url, store, delta=False):
    from typing import Annotated

    from langchain.agents import AgentState, create_agent
    from langchain_anthropic import ChatAnthropic
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph.message import _messages_delta_reducer

    class DeltaState(AgentState):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    model = ChatAnthropic(model=MODEL, api_key=KEY, base_url=url, max_tokens=MAX_TOKENS)
    async with (AsyncPostgresSaver if "://" in store else AsyncSqliteSaver).from_conn_string(store) as saver:
        await saver.setup()
        graph = create_agent(model, [lookup], checkpointer=saver, state_schema=DeltaState if delta else None)

        async def run(text):
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 100_000}
            state = await graph.ainvoke({"messages": [("user", text)]}, config, durability="sync")
            return state["messages"][-1].text

        yield run


def langgraph_delta(url, store):
    return langgraph(url, store, delta=True)


@asynccontextmanager
async def pydantic_ai_dbos(url, store):
    from dbos import DBOS
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{store}", "log_level": "ERROR"})
    model = AnthropicModel(MODEL, provider=AnthropicProvider(api_key=KEY, base_url=url))
    # As a step, the tool's result is saved, as it is by the other durable engines.
    tools, settings = [DBOS.step()(lookup)], {"max_tokens": MAX_TOKENS}
    agent = Agent(model, name="bench", tools=tools, model_settings=settings, capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def run(text):
        return (await agent.run(text, usage_limits=UsageLimits(request_limit=None))).output

    DBOS.launch()
    yield run
    DBOS.destroy()


@asynccontextmanager
async def durabl(url, store, lean=False):
    """The plain loop as a workflow. durabl saves each step's arguments, and a model call's are the whole history.

    With `lean`, the history reaches the model beside the step and is not saved again; a replay rebuilds it all the
    same. durabl's documents do not suggest that, and its check for drift then no longer covers the prompt.
    """
    import anthropic
    from durabl import ModelCall, Runtime, ToolCall, workflow

    client = anthropic.Anthropic(api_key=KEY, base_url=url)
    histories = {}

    def ask(run_id, messages=None):
        reply = client.messages.create(
            model=MODEL, max_tokens=MAX_TOKENS, tools=[DEFINITION], messages=messages or histories[run_id]
        )
        return reply.to_dict()

    @workflow
    def agent(ctx, text):
        messages = histories[ctx.run_id] = [{"role": "user", "content": text}]
        while True:
            reply = yield ModelCall(ctx.run_id) if lean else ModelCall(ctx.run_id, messages=messages)
            block = reply["content"][0]
            if reply["stop_reason"] != "tool_use":
                return block["text"]
            content = yield ToolCall(block["name"], block["input"])
            result = {"type": "tool_result", "tool_use_id": block["id"], "content": content}
            messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]

    # A runtime drives one run at a time, on a connection that only its own thread may use.
    this_thread = threading.local()

    def run(text):
        if not hasattr(this_thread, "runtime"):
            this_thread.runtime = Runtime(store, llm=ask, tools={"lookup": lookup}, synchronous="FULL")
        return this_thread.runtime.run(agent, {"text": text}).result

    yield run
    this_thread.runtime.close()


def durabl_lean(url, store):
    return durabl(url, store, lean=True)


async def measure(engine, url, store, runs, steps, delay):
    async with globals()[engine](url, store) as run:

        async def many(count, text, at_once):
            if inspect.iscoroutinefunction(run):
                if at_once:
                    return await asyncio.gather(*[run(text) for _ in range(count)])
                return [await run(text) for _ in range(count)]
            if at_once:
                with ThreadPoolExecutor(count) as threads:
                    return list(threads.map(run, [text] * count))
            return [run(text) for _ in range(count)]

        await many(1, prompt(3), at_once=False)
        lookups.clear()
        began = time.perf_counter()
        answers = await many(runs, prompt(steps, delay), at_once=bool(delay))
        seconds = time.perf_counter() - began
    if answers != ["Done."] * runs or len(lookups) != runs * (steps - 1):
        raise SystemExit(f"{engine} did not do the work: {len(lookups)} calls, answers {set(answers)}")
    return seconds * 1000 / (runs * steps)


if __name__ == "__main__":
    print(asyncio.run(measure(*sys.argv[1:4], *map(int, sys.argv[4:]))))
