"""`stateloop replay`: check an agent against a recording."""

from typing import Annotated

from typer import Argument, Option

from .common.options import AsJson, Folder, MaybeApp, Mcp, Model, Store


def replay(
    recording: Annotated[str, Argument(help="An exported file, or a run id.")],
    app: MaybeApp = None,
    live_tools: Annotated[bool, Option("--live-tools", help="Run today's tools and compare results.")] = False,
    earlier: Annotated[
        list[str] | None, Option(metavar="APP", help="For a run that adopted: each earlier agent, oldest first.")
    ] = None,
    model: Model = None,
    folder: Folder = None,
    mcp: Mcp = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Check today's agent against a recording, offline."""
    from ..display.formats import plural
    from ..display.terminal import say, say_json
    from .common.agents import choose_agent

    agent = choose_agent(app, store, model, folder, mcp)
    before = [choose_agent(each, store) for each in earlier or ()]
    replayed = agent.replay(recording, live_tools=live_tools, earlier=before)
    if as_json:
        say_json(replayed)
    else:
        say(f"The replay matches: {plural(replayed.steps, 'step')}, ending {replayed.state}.", "green")
