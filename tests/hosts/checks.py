"""Starts a host's processes, plays the model for them, and checks what they leave behind."""

import json
import os
import random
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import lines, missing, start, turn, until

from stateloop import Runs
from stateloop.testing import call

with suppress(ImportError):  # Host says that it is missing.
    import psutil

PROGRAMS = Path(__file__).parent


def need(*packages):
    for package in packages:
        if not find_spec(package):
            missing(f"{package} is not installed: pip install -r tests/requirements.txt")


def order_of(request):
    return request["messages"][0]["content"]


def answer(order):
    return f"Paid {order}."


def model(request):
    """Calls every tool once, then answers. Each reply names its order, so one that goes astray is noticed."""
    order = order_of(request)
    time.sleep(random.Random(f"{order} {turn(request)}").uniform(0.2, 0.4))
    if turn(request) == 0:
        return [call(tool["name"], order=order) for tool in request["tools"]]
    errors = [block["content"] for block in request["messages"][-1]["content"] if block.get("is_error")]
    return f"A tool failed: {errors}" if errors else answer(order)


def reports():
    return [json.loads(line) for line in lines("reports")]


def tell(process, orders):
    print(*orders, file=process.stdin, flush=True)


class Host:
    """The processes that a test starts, and all their descendants. Their output goes to the test's own."""

    def __init__(self, api):
        need("psutil")
        api.keeps_requests = False
        api.always(model)
        self.api_port = api.server_port
        self.folder = str(Path.cwd())
        self.started = []
        self.seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        until(self.kill_all)
        for process in self.started:
            process.wait()
            with suppress(BrokenPipeError):
                process.stdin.close()

    def start(self, *arguments):
        environment = os.environ | {
            "HOME": self.folder,  # No host reads or writes the developer's settings.
            "HOST_UNDER_TEST": self.folder,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PROGRAMS), os.environ.get("PYTHONPATH")])),
        }
        streams = {"stdin": subprocess.PIPE, "stdout": None, "stderr": None}
        process = start(*arguments, env=environment, start_new_session=True, **streams)
        self.started.append(process)
        return process

    def kill(self, process):
        """Kills this one process. What it started has to end by itself."""
        self.started.remove(process)
        process.kill()
        process.communicate()

    def kill_all(self):
        left = self.alive()
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return not left

    def family(self):
        """Orphans are found by their environment. Children that lack the mark are remembered."""
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get("HOST_UNDER_TEST") == self.folder:
                    self.seen.update([process, *process.children()])
        self.seen = {process for process in self.seen if process.is_running()}
        return self.seen

    def alive(self):
        """Each living process, with its command line."""
        found = {}
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found[process] = " ".join(process.cmdline())
        return found

    def until(self, condition):
        """Gives up at once if the host has died."""

        def checked():
            assert all(process.poll() is None for process in list(self.started)), "the host died"
            return condition()

        return until(checked)

    def expect(self, orders):
        """Waits for a report on each order, and checks it."""
        self.until(lambda: dict(reports()).keys() >= set(orders))
        reported = dict(reports())
        assert [reported[order] for order in orders] == [answer(order) for order in orders]

    def held(self):
        counts = Counter()
        for process in self.alive():
            with suppress(psutil.Error):  # It has just ended.
                # The SDK's pool of connections grows with how requests happen to overlap.
                pooled = [c for c in process.net_connections() if c.raddr and c.raddr.port == self.api_port]
                counts["descriptors"] += process.num_fds() - len(pooled)
                counts["threads"] += process.num_threads()
                counts["zombies"] += sum(child.status() == psutil.STATUS_ZOMBIE for child in process.children())
                counts["processes"] += 1
        return counts

    def settled(self):
        """What is held once the store's own processes have ended, and several looks in a row agree."""
        self.until(lambda: not any("keeper.py" in command for command in self.alive().values()))
        looks = []

        def steady():
            looks.append(self.held())
            return looks[-10:] == [looks[-1]] * 10

        self.until(steady)
        return looks[-1]

    def rounds(self, work):
        """Calls `work` with a round's name. After the first round, more work must not leave more held."""
        work("first")
        before = self.settled()
        work("second")
        work("third")
        try:
            until(lambda: self.held() <= before, 30)
        except AssertionError:
            files = Counter(file.path for process in self.alive() for file in process.open_files())
            pytest.fail(f"Leaked {self.held() - before} on top of {before}. Open files: {files}")

    def check(self):
        """For when the host has been told to end."""
        for process in self.started:
            process.wait(60)
        with suppress(AssertionError):  # The next line says what is left.
            until(lambda: not self.alive(), 30)
        assert self.alive() == {}

        with closing(sqlite3.connect(".stateloop/runs.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

        assert [report for report in reports() if report[1] != answer(report[0])] == []
        reported = dict(reports())
        runs = Runs()
        saved = {info.id: info.state for info in runs.list(limit=len(reported) + 1)}
        assert saved == dict.fromkeys(reported, "finished")
        assert {order: runs.get(order).output for order in reported} == reported
        assert Counter(lines("ledger")) == dict.fromkeys(reported, 1)
