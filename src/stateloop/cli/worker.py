"""`stateloop worker`: drive the runs that were submitted."""

from typing import Annotated

from typer import Option

from .common.options import App, Store, needs_extra


def worker(
    app: App,
    concurrency: Annotated[int, Option(min=1, help="Runs to drive at once.")] = 50,
    store: Store = None,
) -> None:
    """Drive submitted runs, with Temporal delivering them. SIGTERM drains it."""
    import asyncio
    import logging
    import signal

    from ..display.terminal import note
    from .common.agents import choose_agent

    with needs_extra("temporal"):
        from ..fleet import work
    agent = choose_agent(app, store)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")

    async def serve() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def drain(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one stops it at once.
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, drain)
        note(f"Working on the runs of {agent.name} in {agent.runs.store.name}.")
        await work(agent, concurrency=concurrency, stop=stop)

    asyncio.run(serve())
