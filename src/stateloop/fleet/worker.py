"""A worker: an activity that calls the ordinary loop, and a relay from the store to Temporal.

Submitting, deciding and sending only write to the store, which marks the run as due in the same transaction.
The relay starts a workflow for each such mark, so no wake-up is lost to a race or to Temporal being down.
"""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ..engine.agent import Agent
from ..engine.driver.session import Session
from ..engine.driver.start import Order
from ..engine.store.connection import Connection
from ..states.errors import InvalidInput, RunBusy, RunNotFound, StateloopError, StoreError
from ..states.readiness import is_outage
from ..tools.threads import in_thread
from .workflow import ACTIVITY, HEARTBEAT_TIMEOUT, Advance

RELAY_SECONDS = 0.25
RELAY_BATCH = 50
DRAIN_SECONDS = 25.0
FIRST_OUTAGE_WAIT = 30.0

log = logging.getLogger("stateloop")


async def work(
    agent: Agent[Any],
    *,
    concurrency: int = 50,
    deps: Any = None,
    client: Client | None = None,
    stop: asyncio.Event | None = None,
) -> None:
    """Drive the agent's submitted runs until `stop` is set, then drain."""
    if agent.name is None:
        raise InvalidInput("Workers find an agent's runs by its name. Give it one: Agent(name=...).")
    store_id, _ = await in_thread(agent.runs.store.write, lambda tables: tables.identity())
    client = client or await _connect()
    stop = stop or asyncio.Event()
    # Two stores can share a namespace without taking each other's runs.
    queue = f"stateloop:{store_id}:{agent.name}"
    driver = _Driver(agent, deps)
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[Advance],
        activities=[driver.advance],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=concurrency,
        max_cached_workflows=0,  # A workflow is too short to be worth tying to a worker that may die.
        graceful_shutdown_timeout=timedelta(seconds=DRAIN_SECONDS + 5),
    )
    async with worker:
        relay = asyncio.create_task(_relay(agent, client, queue))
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
            f"Temporal cannot be reached at {address}. Start it, or set TEMPORAL_ADDRESS and its TLS settings."
        ) from None


async def _relay(agent: Agent[Any], client: Client, queue: str) -> None:
    store = agent.runs.store

    def start(run_id: str, seq: int) -> Awaitable[object]:
        # The length makes the id new for each wake-up, so one cannot join a workflow that is about to end.
        return client.start_workflow(
            Advance.run,
            args=[run_id, FIRST_OUTAGE_WAIT],
            id=f"{queue}:{run_id}@{seq}",
            task_queue=queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            rpc_timeout=timedelta(seconds=10),
        )

    def mark(tables: Connection) -> None:
        for run_id, seq in sorted(due):
            tables.passed_on(run_id, seq)

    while True:
        due: list[tuple[str, int]] = []
        try:
            due = await in_thread(store.read, lambda tables: tables.due(agent.name or "", RELAY_BATCH), due)
            if due:
                await asyncio.gather(*[start(*item) for item in due])
                await in_thread(store.write, mark)
        except (RPCError, StoreError) as error:
            log.warning("Due runs could not be passed to Temporal, and will be tried again: %s", error)
            due = []
        if len(due) < RELAY_BATCH:
            await asyncio.sleep(RELAY_SECONDS)


class _Driver:
    def __init__(self, agent: Agent[Any], deps: Any) -> None:
        self._agent = agent
        self._deps = deps
        self._sessions: set[Session] = set()
        self._draining = False
        self._recovery = asyncio.Lock()

    def drain(self) -> None:
        """Begin nothing new. A run that is let go is due again, so another worker takes it."""
        self._draining = True
        for session in self._sessions:
            session.stop(None, interrupted=True)
            asyncio.get_running_loop().call_later(DRAIN_SECONDS, session.stop, 0)

    @activity.defn(name=ACTIVITY)
    async def advance(self, run_id: str, after_outage: bool) -> bool:
        """True if the run failed on an outage of the API."""
        if self._draining:
            raise ApplicationError("the worker is draining")
        order = Order(run_id, deps=self._deps, unattended=True, after_outage=after_outage, recovery=self._recovery)
        session = Session(self._agent.config, self._agent.runs.store, order)
        self._sessions.add(session)
        running = asyncio.create_task(session.run())
        try:
            while not running.done():
                activity.heartbeat()
                # Temporal may give up on a healthy worker. The store says who owns a run, so carry on.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([running], timeout=HEARTBEAT_TIMEOUT.total_seconds() / 5)
            return is_outage(running.result())
        except RunNotFound:
            return False
        except Exception as error:
            log.log(logging.INFO if isinstance(error, RunBusy) else logging.ERROR, "Run %s: %s", run_id, error)
            # The text could hold conversation content, so Temporal gets only the kind.
            raise ApplicationError(type(error).__name__) from None
        finally:
            self._sessions.discard(session)
