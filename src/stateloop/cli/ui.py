"""`stateloop ui`: serve the inspector."""

from typing import Annotated

from typer import Option

from .common.options import MaybeApp, Store, needs_extra, runs_in


def ui(
    app: MaybeApp = None,
    port: Annotated[int, Option(min=0, max=65_535, help="0 picks a free one.")] = 8642,
    store: Store = None,
) -> None:
    """See, approve and debug runs in a browser. With --app, runs carry on from there."""
    from ..display.terminal import say
    from .common.agents import choose_agent

    with needs_extra("ui"):
        from ..web import serve
    agent = choose_agent(app, store) if app else None
    serve(
        agent.runs if agent else runs_in(store),
        agent,
        port,
        lambda link: say(f"The inspector is at {link}"),
    )
