"""`stateloop chat`: a conversation at the terminal."""

from typing import Annotated

from typer import Argument

from ..states.errors import Blocked, RunNotFound
from .common.options import Data, Folder, MaybeApp, Mcp, Model, Store, read_data


def chat(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="A conversation to pick up or begin.")] = None,
    app: MaybeApp = None,
    data: Data = None,
    model: Model = None,
    folder: Folder = None,
    mcp: Mcp = None,
    store: Store = None,
) -> None:
    """Hold a saved conversation. Leave with Ctrl-D or /quit."""
    from ..display.progress import RunDisplay
    from ..display.terminal import DIM, ask, note
    from ..engine.inputs import new_run_id
    from .common.agents import check_built_in_fits, choose_agent, commands_for

    agent = choose_agent(app, store, model, folder, mcp)
    commands = commands_for(agent, app, folder, mcp)
    progress = RunDisplay(agent, commands, asks=True, chatting=True)
    run_id = run_id or new_run_id()
    seed = read_data(data)
    begun = True
    try:
        check_built_in_fits(agent, run_id)
        progress.drive(agent.stream(run_id=run_id))
    except RunNotFound:
        begun = False
    try:
        while (line := ask("you> ")) not in (None, "/quit", "/exit"):
            if line:
                if begun:
                    stream = agent.stream(run_id=run_id, message=line)
                else:
                    stream = agent.stream(line, run_id=run_id, data=seed)
                try:
                    progress.drive(stream)
                    begun = True
                except Blocked as blocked:
                    note(f"That was not sent: {blocked.reason}", "red")
    finally:
        if begun:
            again = commands.line("chat", [run_id], *(commands.agent_options or ()))
            note(f"\nSaved. Pick it up with: {again}", DIM)
