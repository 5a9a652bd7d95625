"""`stateloop resume --all`: one pass of a local worker, with a report."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

from ..display.formats import plural
from ..display.progress import RunDisplay
from ..display.terminal import DIM, note
from ..engine.driver.scheduler import GRACE_SECONDS
from ..engine.driver.start import Order
from ..fleet.driver import Driver
from ..states.errors import RunBusy, RunNotFound, StateloopError
from ..states.run import Run
from ..tools.threads import in_thread
from .common.draining import until_signalled

AT_ONCE = 8
INTERRUPTED = 130


def resume_all(progress: RunDisplay, order: Order, check: Callable[[str], None]) -> int:
    """`check` raises for a run that is not this command's to resume. Returns the exit code."""
    runs = progress.agent.runs
    driver = Driver(progress.agent, order)
    out = sys.stdout
    codes: list[int] = []

    def report(run: Run[Any] | None) -> None:
        if run:
            with redirect_stdout(out):
                codes.append(progress.report(run))

    async def carry_on(run_id: str, slots: asyncio.Semaphore) -> None:
        async with slots:
            try:
                with suppress(RunBusy, RunNotFound):
                    if not (driver.is_draining or (await in_thread(runs.info, run_id)).queued):
                        await in_thread(check, run_id)
                        note(f"Resuming {run_id}.", DIM)
                        report(await driver.advance(run_id))
            except StateloopError as error:
                note(f"error: {error}", "red")
                codes.append(1)

    async def drain_on(stop: asyncio.Event) -> None:
        await stop.wait()
        driver.drain(GRACE_SECONDS)

    async def sweep(stop: asyncio.Event) -> None:
        if runs.store.exists():
            await driver.open_store()
        draining = asyncio.create_task(drain_on(stop))
        slots = asyncio.Semaphore(AT_ONCE)
        await asyncio.gather(*[carry_on(run_id, slots) for run_id, _ in await driver.due(time.time(), 2**31 - 1)])
        draining.cancel()

    with redirect_stdout(sys.stderr):  # What tools print must not mix with the answers.
        until_signalled(sweep)
    note(f"Resumed {plural(len(codes), 'run')} of {driver.name}.")
    return INTERRUPTED if driver.is_draining else min(filter(None, codes), default=0)
