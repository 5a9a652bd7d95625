"""A store full of waiting runs: `waiting.py [sqlite] [postgres]`. What they cost a local worker, and a search."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
from steps import HERE, row, scratch
from wide import compare, ms, table

from stateloop import Agent, ToolContext, Wait, tool
from stateloop.engine.store.schema import EVENT_COLUMNS, RUN_COLUMNS
from stateloop.testing import ScriptedModel, call

IDLE_SECONDS = 30
SIGNALS = 40
RUNS_FOR_EACH_USER = 10


@tool(idempotent=True)
def build(ctx: ToolContext):
    return Wait(key=ctx.run_id, timeout=86_400)


model = ScriptedModel(lambda request: "Done" if request["messages"][1:] else call("build"))
agent = Agent(name="waiter", tools=[build], client=model)


def fill(waiter, count):
    """Copies of one waiting run, each with a key, a user and an order number of its own."""
    waiter.run("Where is my order?", run_id="r", tags={"plan": "free"})
    numbers = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count})"
    own = dict.fromkeys(("id", "run"), "'r' || n") | {"created": "created - n", "wait_key": "wait_key || n"}

    def copy(tables):
        for name, columns in (("runs", RUN_COLUMNS), ("events", EVENT_COLUMNS), ("terms", ("term", "created", "run"))):
            values = ", ".join(own.get(column, column) for column in columns)
            source = f"(SELECT * FROM {name} LIMIT 99) first"
            tables.execute(f"INSERT INTO {name} ({', '.join(columns)}) {numbers} SELECT {values} FROM s, {source}")
        for term in (f"'user=' || (n / {RUNS_FOR_EACH_USER})", "'order' || n"):
            source = "(SELECT created FROM runs WHERE id = 'r') first"
            tables.execute(f"INSERT INTO terms {numbers} SELECT {term}, created - n, 'r' || n FROM s, {source}")

    waiter.runs.store.write(copy)
    waiter.runs.store.writer.stop_if_idle()


def searches(runs):
    queries = {
        "One user's runs": {"tags": {"user": "7"}},
        "A tag that all have": {"tags": {"plan": "free"}},
        "Both tags": {"tags": {"plan": "free", "user": "7"}},
        "A rare word": {"text": "order77"},
        "Three words that all have": {"text": "where my order"},
        "A user's runs with a common word": {"tags": {"user": "7"}, "text": "order"},
    }
    assert all(runs.list(**query) for query in queries.values())
    timings = {label: ms(lambda query=query: runs.list(**query), 15) for label, query in queries.items()}
    users = iter(range(10, 99))
    return timings | {"Deleting a user's ten runs": ms(lambda: runs.delete(tags={"user": str(next(users))}))}


def cpu_seconds(processes):
    family = {member for process in processes for member in (process, *process.children(recursive=True))}
    return sum(sum(member.cpu_times()[:4]) for member in family)


def worker_figures(waiter, location, server):
    """The idle share counts the worker's keepers, and the whole database server."""
    runs = waiter.runs
    ids = [waiter.run("go").id for _ in range(SIGNALS)]
    command = [sys.executable, "-m", "stateloop", "worker", "--local", "--app", str(HERE / "waiting.py")]
    with subprocess.Popen([*command, "--store", location], stderr=subprocess.DEVNULL) as worker:
        try:
            runs.wait(waiter.submit("go"), timeout=60)
            time.sleep(12)  # For what the start-up left behind to end.
            processes = [psutil.Process(worker.pid), *server]
            before = cpu_seconds(processes)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_seconds(processes) - before) / IDLE_SECONDS
            delays = []
            for number, run_id in enumerate(ids):
                time.sleep(0.3 + number % 7 * 0.023)  # Out of step with the worker's own looks.
                sent = time.time()
                runs.signal(run_id)
                time.sleep(0.5)
                delays.append(next(event.at for event in runs.events(run_id) if event.type == "resumed") - sent)
        finally:
            worker.terminate()
    return f"{idle:.2%}", f"{statistics.median(delays) * 1000:.0f}", f"{max(delays) * 1000:.0f}"


def measure(database, stack):
    server = []
    if database == "postgres":
        from servers import Postgres

        postgres = stack.enter_context(Postgres())
        server = [psutil.Process(int((postgres.folder / "data/postmaster.pid").read_text().split()[0]))]
    timings = []
    for count in (1_000, 100_000):
        location = postgres.new_database() if server else f"{count}.db"
        waiter = agent.using(store=location)
        fill(waiter, count)
        if server:  # As the autovacuum would have, in a store that had grown at a real pace.
            waiter.runs.store.write(lambda tables: tables.execute("ANALYZE"))
        timings.append(searches(waiter.runs))
    table(f"Search on {database}, in ms", "1,000 runs", "100,000 runs", "Ratio")
    for label in timings[0]:
        compare(label, timings[0][label], timings[1][label])
    return worker_figures(waiter, location, server)


if __name__ == "__main__":
    figures = {}
    for name in sys.argv[1:] or ("sqlite", "postgres"):
        with scratch() as folder, ExitStack() as held:
            os.chdir(folder)
            figures[name] = measure(name, held)
            os.chdir(HERE)
    table(
        "A local worker beside 100,000 waiting runs",
        "Of a core, idle (goal 1%)",
        "Median ms to wake",
        "Most (goal 250)",
    )
    for name, cells in figures.items():
        row(name, *cells)
