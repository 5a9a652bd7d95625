"""Postgres beside LangGraph's saver, what a step costs there, and throughput on Temporal. Starts both servers."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import model
import psycopg
from contenders import KEY, lookup
from steps import HERE, OURS, WORKLOADS, row, scratch, time_once

from stateloop import Agent

sys.path.append(str(HERE.parent / "tests"))
from servers import Postgres, Temporal

REPEATS = 3
RUNS, STEPS, DELAY_MS, SLOTS = 400, 5, 200, 20


def beside_langgraph(url, postgres):
    engines = OURS | {"langgraph": "LangGraph", "langgraph_delta": "LangGraph, `DeltaChannel`"}
    workloads = {name: sizes[:3] for name, sizes in WORKLOADS.items() if name != "1,000 steps"}
    rates = {(engine, name): [] for name in workloads for engine in engines}
    for engine, name in [*rates] * REPEATS:
        rates[engine, name].append(1000 / time_once(engine, url, postgres.new_database(), *workloads[name]))
    rate = {key: statistics.median(values) for key, values in rates.items()}
    row("Steps a second on Postgres", *workloads)
    row(*["---"] * (len(workloads) + 1))
    for engine, label in engines.items():
        row(label, *[f"{rate[engine, name]:.0f}" for name in workloads])
    for engine, label in OURS.items():
        ratios = [
            rate[engine, name] / max(rate["langgraph", name], rate["langgraph_delta", name]) for name in workloads
        ]
        row(f"**{label} against the faster (goal 3x)**", *[f"**{ratio:.1f}x**" for ratio in ratios])


def cost_of_a_step(url, postgres):
    store = postgres.new_database()
    with psycopg.connect(store, autocommit=True) as db:

        def counters():
            return db.execute(
                "SELECT pg_current_wal_lsn() - '0/0', txid_current(), pg_database_size(current_database())"
            ).fetchone()

        time_once("stateloop_arun", url, store, 1, 2, 0)
        before = counters()
        time_once("stateloop_arun", url, store, 200, 10, 0)
        wal, commits, size = (float(after - earlier) / 2000 for after, earlier in zip(counters(), before, strict=True))
    print(f"\nOne step: {commits:.1f} commits, {wal / 1000:.1f} KB of WAL, {size / 1000:.1f} KB on disk.\n")


def throughput(url, postgres, temporal, count):
    store = postgres.new_database()
    settings = {
        "STATELOOP_STORE": store,
        "TEMPORAL_ADDRESS": temporal.address,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
    }
    agent = Agent(tools=[lookup], name="bench", store=store)
    with scratch() as folder:
        Path(folder, "app.py").write_text(
            "from contenders import lookup\nfrom stateloop import Agent\nagent = Agent(tools=[lookup], name='bench')"
        )
        command = [
            sys.executable,
            "-m",
            "stateloop",
            "worker",
            "--app",
            f"{folder}/app.py",
            "--concurrency",
            str(SLOTS),
        ]
        workers = [
            subprocess.Popen(command, env=os.environ | settings, cwd=HERE, stderr=subprocess.DEVNULL)
            for _ in range(count)
        ]
        try:
            for runs in (RUNS // 4, RUNS):  # The first round warms the workers up.
                began = time.perf_counter()
                ids = [agent.submit(model.prompt(STEPS, DELAY_MS)) for _ in range(runs)]
                answers = {agent.runs.wait(run_id, timeout=300).output for run_id in ids}
                seconds = time.perf_counter() - began
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
    if answers != {"Done."}:
        raise SystemExit(f"The workers gave {answers}")
    row(str(count), f"{RUNS * STEPS / seconds:.0f}", f"{count * SLOTS * 1000 / DELAY_MS:.0f}")


if __name__ == "__main__":
    with model.running() as model_url, Postgres() as database:
        beside_langgraph(model_url, database)
        cost_of_a_step(model_url, database)
        with Temporal() as server:
            row(f"Workers of {SLOTS} slots", "Steps a second", f"Ceiling with a {DELAY_MS} ms model")
            row("---", "---", "---")
            for workers_wanted in (1, 2):
                throughput(model_url, database, server, workers_wanted)
