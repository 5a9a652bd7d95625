"""The cost of a step beside the peers: `steps.py [--no-peers] [--chart FILE]`.

Each figure is the median of several fresh processes. The engines take turns, so that drift hits all alike.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import model

HERE = Path(__file__).parent
# Runs, steps, the model's delay in ms, and the goal against the fastest synced peer that can run the workload.
WORKLOADS = {
    "20 runs of 10 steps": (20, 10, 0, 2),
    "200 steps": (1, 200, 0, 6),
    "1,000 steps": (1, 1000, 0, 12),
    "200 runs at once": (200, 5, 50, 4),
}
OURS = {"stateloop_run": "stateloop `run`", "stateloop_arun": "stateloop `arun`"}
PEERS = {
    "langgraph": "LangGraph",
    "langgraph_delta": "LangGraph, `DeltaChannel`",
    "pydantic_ai_dbos": "Pydantic AI on DBOS",
    "durabl": "durabl",
}
# durabl can be made to save less than its author intends. That is shown, but sets no goal.
BENT_PEERS = {"durabl_lean": "durabl, history kept out of its steps"}
OTHERS = {
    "plain": "Plain loop, nothing saved",
    "sdk_runner": "SDK tool runner, nothing saved",
    "floor": "Floor: `client.post` and two commits",
}
TOO_SLOW = {("langgraph", "1,000 steps"), ("pydantic_ai_dbos", "1,000 steps")}


def time_once(engine, url, store, runs, steps, delay):
    command = [sys.executable, HERE / "contenders.py", engine, url, store, *map(str, (runs, steps, delay))]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout.split()[-1])


def scratch():
    """Beside the project, since the system's temporary folder may be in memory."""
    return tempfile.TemporaryDirectory(dir=HERE, prefix=".scratch-")


def measure(engines, repeats):
    times, sizes = defaultdict(list), {}
    with model.running() as url:
        for workload, (runs, steps, delay, _) in WORKLOADS.items():
            for engine in [engine for _ in range(repeats) for engine in engines if (engine, workload) not in TOO_SLOW]:
                with scratch() as folder:
                    times[engine, workload].append(time_once(engine, url, f"{folder}/runs.db", runs, steps, delay))
                    sizes[engine, workload] = sum(file.stat().st_size for file in Path(folder).glob("runs.db*"))
            print(f"measured {workload}", file=sys.stderr)
    return {key: statistics.median(values) for key, values in times.items()}, sizes


def row(*cells):
    print(f"| {' | '.join(cells)} |")


def report(engines, times, sizes):
    row("ms per model call", *WORKLOADS, "Store at 200 steps")
    row(*["---"] * (len(WORKLOADS) + 2))
    for engine, label in engines.items():
        cells = [f"{times[engine, name]:.2f}" if (engine, name) in times else "not run" for name in WORKLOADS]
        row(label, *cells, f"{sizes[engine, '200 steps'] / 1e6:.2f} MB" if engine not in OTHERS else "")
    rivals = {"the fastest durable peer": PEERS, "the plain loop": ["plain"]}
    for against, names in rivals.items():
        if set(names) <= set(engines):
            best = {name: min(times[e, name] for e in names if (e, name) in times) for name in WORKLOADS}
            for engine, label in OURS.items():
                row(
                    f"**{label} against {against}**", *[f"**{best[n] / times[engine, n]:.1f}x**" for n in WORKLOADS], ""
                )
            if names is PEERS:
                row("The floor against that peer", *[f"{best[n] / times['floor', n]:.1f}x" for n in WORKLOADS], "")
                row("Goal", *[f"{goal}x" for *_, goal in WORKLOADS.values()], "")


def chart(engines, times, path):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, panels = plt.subplots(1, len(WORKLOADS), figsize=(11, 2.6), sharey=True, layout="constrained")
    shown = [engine for engine in engines if engine in OURS | PEERS or engine == "plain"]
    for panel, workload in zip(panels, WORKLOADS, strict=True):
        values = [times.get((engine, workload), 0) for engine in shown]
        colours = ["#3b55d9" if engine in OURS else "#aab2c2" for engine in shown]
        bars = panel.barh([engines[engine].replace("`", "") for engine in shown], values, color=colours)
        panel.bar_label(bars, [f"{value:.1f}" if value else "not run" for value in values], padding=3)
        panel.set(title=workload, xticks=[], xlim=(0, max(values) * 1.2))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("ms per model call; shorter is better", fontsize=9)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="needs nothing but stateloop")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart")
    options = parser.parse_args()
    chosen = OURS | ({} if options.no_peers else PEERS | BENT_PEERS) | OTHERS
    medians, store_sizes = measure(chosen, options.repeats)
    report(chosen, medians, store_sizes)
    if options.chart:
        chart(chosen, medians, options.chart)
