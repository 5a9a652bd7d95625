"""A worker for one machine. It asks the store's index what is due, so a run that waits costs it nothing."""

import asyncio
import threading
import time
from dataclasses import dataclass
from typing import Any

from ..states.errors import StoreError
from ..states.readiness import is_outage
from ..tools.threads import in_thread
from . import retries
from .driver import Driver, log, log_failure

POLL_SECONDS = 0.15


@dataclass
class _Retry:
    """A run that is not to be tried again until a time."""

    at: float
    tries: int


class LocalWorker:
    def __init__(self, driver: Driver, concurrency: int) -> None:
        self._driver = driver
        self._concurrency = concurrency
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stuck: dict[str, _Retry] = {}
        """Runs that are due, and that it could not move."""
        self._outages: dict[str, _Retry] = {}

    async def serve(self, stop: asyncio.Event) -> None:
        await self._driver.open_store()
        stopped = asyncio.create_task(stop.wait())
        try:
            while not stop.is_set():
                await self._look(stopped)
            self._driver.drain()
            await asyncio.gather(*self._tasks.values())
        finally:  # If it is cancelled, so is each run, which gives tools a second and saves.
            left = [stopped, *self._tasks.values()]
            for task in left:
                task.cancel()
            await asyncio.wait(left)

    async def _look(self, stopped: asyncio.Task[Any]) -> None:
        """Start what is due, and wait until there may be more."""
        try:
            await self._start_due()
            if self._tasks or self._outages:
                # With every slot taken, one is filled again as soon as it is free.
                freeing = self._tasks.values() if len(self._tasks) >= self._concurrency else ()
                await asyncio.wait([stopped, *freeing], timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await self._idle(stopped)
        except StoreError as error:
            log.warning("Due runs could not be looked for, and will be again: %s", str(error) or "the store is gone")
            await asyncio.wait([stopped], timeout=retries.FIRST_WAIT)

    async def _idle(self, stopped: asyncio.Task[Any]) -> None:
        """In one thread, since waking the loop for each look would double its cost."""
        driver = self._driver
        is_over = threading.Event()
        polling = in_thread(
            driver.store.poll,
            lambda tables: tables.has_due(driver.name, time.time()),
            lambda: not is_over.wait(POLL_SECONDS),
        )
        try:
            await asyncio.wait([stopped, polling], return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_over.set()
        await polling

    async def _start_due(self) -> None:
        now = time.time()
        due = await self._driver.due(now, self._concurrency + len(self._stuck))
        # One that has long been free to be tried, and has not been, is due no longer.
        self._stuck = {run_id: retry for run_id, retry in self._stuck.items() if retry.at > now - retries.LONGEST_WAIT}
        over = [(run_id, None) for run_id, retry in self._outages.items() if retry.at <= now]
        for run_id, seq in (*over, *due):
            is_stuck = run_id in self._stuck and self._stuck[run_id].at > now
            if len(self._tasks) < self._concurrency and not (is_stuck or run_id in self._tasks):
                self._tasks[run_id] = asyncio.create_task(self._advance(run_id, seq))

    async def _advance(self, run_id: str, seq: int | None) -> None:
        """`seq` is its length when it was found due. Without one, it is being tried after an outage."""
        try:
            run = await self._driver.advance(run_id, after_outage=seq is None)
        except Exception as error:
            log_failure(run_id, error)
            self._hold_off(run_id)
            return
        finally:
            del self._tasks[run_id]
        if run and run.progress.seq == seq:
            self._hold_off(run_id)
        else:
            self._stuck.pop(run_id, None)
        earlier = self._outages.pop(run_id, None)
        outages = earlier.tries + 1 if earlier else 1
        if run and is_outage(run) and outages <= retries.OUTAGE_RETRIES:
            wait = retries.outage_wait(retries.FIRST_OUTAGE_WAIT, outages)
            self._outages[run_id] = _Retry(time.time() + wait, outages)

    def _hold_off(self, run_id: str) -> None:
        tries = self._stuck[run_id].tries + 1 if run_id in self._stuck else 1
        self._stuck[run_id] = _Retry(time.time() + min(retries.LONGEST_WAIT, retries.FIRST_WAIT * tries), tries)
