"""Four processes share one SQLite store, while their tools meddle with its files and they are killed at random."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import lines, sized
from hosts.checks import PROGRAMS, Host, tell

RUNS = sized(quick=60, full=60, huge=1000)
PROCESSES = 4
KILLS_EACH = 2 + RUNS // 100


def start_worker(host, orders):
    worker = host.start(PROGRAMS / "under_stress.py")
    tell(worker, orders)
    return worker


def wait_for_payments(host, orders, count):
    host.until(lambda: len(set(orders) & set(lines("ledger"))) >= count)


def supervise(host, number):
    """Kills and restarts one process on its way through its orders. Returns the last of its line."""
    chance = random.Random(number)
    orders = [f"order-{index}" for index in range(number, RUNS, PROCESSES)]
    worker = start_worker(host, orders)
    for count in sorted(chance.sample(range(1, len(orders) + 1), KILLS_EACH)):
        wait_for_payments(host, orders, count)
        time.sleep(chance.choice([0, chance.uniform(0, 0.5)]))  # Within that payment, or at any point after it.
        host.kill(worker)
        worker = start_worker(host, orders)
    wait_for_payments(host, orders, len(orders))
    host.expect(orders)
    return worker


@pytest.mark.timeout(300 + RUNS)
@pytest.mark.slow
def test_every_run_finishes_and_pays_once(api):
    def work(name):
        batches = [[f"{name}-{number}-{index}" for index in range(3)] for number in range(PROCESSES)]
        for worker, batch in zip(workers, batches, strict=True):
            tell(worker, batch)
        for batch in batches:
            host.expect(batch)

    with Host(api) as host:
        with ThreadPoolExecutor(PROCESSES) as threads:
            workers = list(threads.map(lambda number: supervise(host, number), range(PROCESSES)))
        host.rounds(work)
        for worker in workers:
            worker.stdin.close()
        host.check()
