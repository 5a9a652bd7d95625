import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import warm

ROOT = Path(__file__).parent.parent
SIZE = os.environ.get("STATELOOP_TEST_SIZE", "quick")


def sized(quick, full, huge=None):
    """How much a large test does at the chosen size."""
    return {"quick": quick, "full": full, "huge": huge or full}[SIZE]


def missing(what):
    """Outside CI a missing program skips its tests. In CI it fails them."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def write(name, source):
    Path(name).write_text(textwrap.dedent(source), encoding="utf-8")
    return name


def start(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], encoding="utf-8", **pipes | options)


def python(*arguments, **options):
    given = options if "input" in options else {"stdin": subprocess.DEVNULL} | options
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=200, **given)


def cli(*arguments, **options):
    if SIZE == "quick" and not options:
        return warm.cli([*map(str, arguments)])
    return python("-m", "stateloop", *arguments, **options)


def lines(name):
    return Path(name).read_text(encoding="utf-8").splitlines() if Path(name).exists() else []


def results(run):
    """Every tool_result block in a run's history."""
    blocks = [b for message in run.messages if isinstance(message["content"], list) for b in message["content"]]
    return [block for block in blocks if block["type"] == "tool_result"]


def contents(run):
    return [block["content"] for block in results(run)]


def turn(request):
    """How many replies a request already holds."""
    return sum(message["role"] == "assistant" for message in request["messages"])


def by_turn(*steps):
    """A script that a new process can join at any point."""
    return lambda request: steps[min(turn(request), len(steps) - 1)]


def assert_replays(agent, run_id):
    agent.runs.export(run_id, "replayed.jsonl")
    replayed = agent.replay("replayed.jsonl")
    assert replayed == agent.runs.get(run_id)
    return replayed
