"""`stateloop worker`: drive the runs that are due."""

from typing import Annotated

from typer import Option

from .common.options import App, Store, needs_extra


def worker(
    app: App,
    local: Annotated[bool, Option("--local", help="Drive every run that can go on, with no Temporal.")] = False,
    concurrency: Annotated[int, Option(min=1, help="Runs to drive at once.")] = 50,
    store: Store = None,
) -> None:
    """Drive submitted runs, with Temporal delivering them, or with --local all that are due. SIGTERM drains it."""
    import logging
    from importlib import import_module

    from ..display.terminal import note
    from ..fleet import work
    from .common.agents import choose_agent
    from .common.draining import until_signalled

    if not local:
        with needs_extra("temporal"):
            import_module("temporalio")
    agent = choose_agent(app, store)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    note(f"Working on the runs of {agent.name} in {agent.runs.store.name}.")
    until_signalled(lambda stop: work(agent, local=local, concurrency=concurrency, stop=stop))
