"""`work`: a worker's life, from its first look at the store to its drain."""

import asyncio
from typing import TYPE_CHECKING, Any

from ..engine.agent import Agent
from ..engine.driver.start import Order
from ..states.errors import InvalidInput
from .driver import Driver
from .local import LocalWorker

if TYPE_CHECKING:
    from temporalio.client import Client


async def work(
    agent: Agent[Any],
    *,
    local: bool = False,
    concurrency: int = 50,
    deps: Any = None,
    client: "Client | None" = None,
    stop: asyncio.Event | None = None,
) -> None:
    """Drive the agent's runs until `stop` is set, then drain.

    With `local`, it takes every run that can go on, and needs no Temporal. Otherwise it takes the submitted ones.
    """
    if concurrency < 1 or (local and client):
        raise InvalidInput("A worker needs a concurrency of 1 or more, and a local one takes no Temporal client.")
    driver = Driver(agent, Order("", deps=deps, streams=local))
    stop = stop or asyncio.Event()
    if local:
        await LocalWorker(driver, concurrency).serve(stop)
    else:
        from . import temporal

        await temporal.serve(driver, concurrency, client, stop)
