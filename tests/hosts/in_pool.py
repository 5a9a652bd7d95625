"""Each line of input holds orders: the last is for this process, and the others for the pool."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from payer import payer, serve

pool = ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("fork"))


def measure(order: str):
    """The pool forks at its first use, which is here, in the middle of a run."""
    return pool.submit(len, order).result()


def job(order):
    serve(agent, order)


agent = payer()
with pool:
    serve(payer(measure), "forks-the-pool")
    for line in sys.stdin:
        *theirs, ours = line.split()
        list(pool.map(job, theirs))
        job(ours)
