"""The agent that every host runs. An order's name is both its prompt and its run id."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from anthropic import Anthropic

from stateloop import Agent, tool


def append(name, line):
    """One write, so that neither other writers nor a kill can tear the line."""
    with open(name, "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def each_store_file(action):
    for path in Path(".stateloop").rglob("*"):
        with suppress(FileNotFoundError):  # Logs and lock files come and go.
            if path.is_file():
                action(path)


def pay(order: str):
    time.sleep(0.03)  # A kill can land on either side of the payment.
    append("ledger", order)
    time.sleep(0.03)
    return "paid"


@tool(idempotent=True)
def read_store(order: str):
    each_store_file(Path.read_bytes)


def payer(*tools, **options):
    return Agent(tools=[read_store, pay, *tools], **options)


def used_payer():
    """An agent whose client holds an open connection, for a fork to inherit."""
    client = Anthropic(api_key="dummy-key-for-tests", base_url=os.environ["ANTHROPIC_BASE_URL"])
    agent = payer(client=client)
    serve(agent, "before-the-fork")
    return agent


def report(run):
    answer = run.output if run.state == "finished" else run.explain()
    append("reports", json.dumps([run.id, answer]))
    return answer


def serve(agent, order):
    try:
        return report(agent.run(order, run_id=order))
    except Exception as error:  # Some hosts would only log it, and the test would wait in vain.
        append("reports", json.dumps([order, repr(error)]))
        raise
