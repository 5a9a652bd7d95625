"""A worker on Temporal: its activities, and a relay from the store. The journal stays the only record.

Submitting, deciding and sending only write to the store, which marks the run as due in the same transaction.
The relay starts a workflow for each such mark, so no wake-up is lost to a race or to Temporal being down.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ..engine.runs import waits
from ..engine.store import Store
from ..engine.store.connection import Connection
from ..engine.store.schema import Due
from ..states.errors import RunNotFound, StateloopError, StoreError
from ..states.readiness import is_outage
from ..tools.threads import in_thread
from . import retries
from .driver import DRAIN_SECONDS, Driver, log, log_failure
from .workflow import ACTIVITY, HEARTBEAT_TIMEOUT, TIME_OUT_ACTIVITY, Advance, Timer

RELAY_SECONDS = 0.25
RELAY_BATCH = 50


async def serve(driver: Driver, concurrency: int, client: Client | None, stop: asyncio.Event) -> None:
    # Two stores can share a namespace without taking each other's runs.
    queue = f"stateloop:{await driver.open_store()}:{driver.name}"
    client = client or await _connect()
    activities = _Activities(driver)
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[Advance, Timer],
        activities=[activities.advance, activities.time_out],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=concurrency,
        max_cached_workflows=0,  # A workflow is too short to be worth tying to a worker that may die.
        graceful_shutdown_timeout=timedelta(seconds=DRAIN_SECONDS + 5),
    )
    async with worker:
        relay = asyncio.create_task(_relay(driver.store, driver.name, client, queue))
        try:
            await stop.wait()
        finally:
            relay.cancel()
            driver.drain()


async def _connect() -> Client:
    settings = ClientConfig.load_client_connect_config()
    address = settings.setdefault("target_host", "localhost:7233")
    try:
        return await Client.connect(**settings)
    except RuntimeError:
        raise StateloopError(
            f"Temporal cannot be reached at {address}. Start it, or set TEMPORAL_ADDRESS and its TLS settings. "
            "On one machine, a local worker needs no Temporal."
        ) from None


async def _relay(store: Store, agent: str, client: Client, queue: str) -> None:
    def find(tables: Connection) -> list[tuple[Due, str, int, float]]:
        return [(due, *row) for due in (Due.NOW, Due.LATER) for row in tables.to_pass_on(agent, due, RELAY_BATCH)]

    def start(due: Due, run_id: str, seq: int, at: float) -> Awaitable[object]:
        is_timer = due == Due.LATER
        return client.start_workflow(
            Timer.run if is_timer else Advance.run,
            args=[run_id, at if is_timer else retries.FIRST_OUTAGE_WAIT],
            # The length makes the id new for each wake-up, so one cannot join a workflow that is about to end.
            id=f"{queue}:{run_id}@{seq}",
            task_queue=queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_delay=timedelta(seconds=max(0.0, at - time.time())) if is_timer else None,
            rpc_timeout=timedelta(seconds=10),
        )

    def mark(tables: Connection) -> None:
        for run_id, seq in sorted((run_id, seq) for _, run_id, seq, _ in found):
            tables.passed_on(run_id, seq)

    while True:
        found: list[tuple[Due, str, int, float]] = []
        try:
            if found := await in_thread(store.read, find, found):
                await asyncio.gather(*[start(*item) for item in found])
                await in_thread(store.write, mark)
        except (RPCError, StoreError) as error:
            log.warning("Due runs could not be passed to Temporal, and will be tried again: %s", error)
            found = []
        if len(found) < RELAY_BATCH:
            await asyncio.sleep(RELAY_SECONDS)


@contextmanager
def _keeping_errors_private(run_id: str) -> Iterator[None]:
    """Their text could hold conversation content, so Temporal gets only the kind."""
    try:
        yield
    except Exception as error:
        log_failure(run_id, error)
        raise ApplicationError(type(error).__name__) from None


class _Activities:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @activity.defn(name=ACTIVITY)
    async def advance(self, run_id: str, after_outage: bool) -> bool:
        """True if the run failed on an outage of the API."""
        if self._driver.is_draining:
            raise ApplicationError("the worker is draining")
        running = asyncio.create_task(self._driver.advance(run_id, after_outage))
        with _keeping_errors_private(run_id):
            while not running.done():
                activity.heartbeat()
                # Temporal may give up on a healthy worker. The store says who owns a run, so carry on.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([running], timeout=HEARTBEAT_TIMEOUT.total_seconds() / 5)
            run = running.result()
        return run is not None and is_outage(run)

    @activity.defn(name=TIME_OUT_ACTIVITY)
    async def time_out(self, run_id: str, deadline: float) -> None:
        if time.time() < deadline:
            raise ApplicationError("this worker's clock is behind Temporal's")
        with _keeping_errors_private(run_id), suppress(RunNotFound):
            await in_thread(waits.catch_up, self._driver.store, run_id)
