"""`stateloop chat`: a conversation at the terminal."""

import re
from contextlib import suppress
from typing import Annotated

from typer import Argument

from ..states.errors import Blocked, InvalidDecision, RunNotFound
from .common.options import Data, Folder, MaybeApp, Mcp, Model, Store, Tags, read_data, read_tags

HELP = """Ctrl-C stops an answer, and the conversation goes on.
/help  Show this.
/quit  Leave, as Ctrl-D does. The conversation is saved.
To send a word that begins with a slash, put another slash before it."""
COMMAND = re.compile(r"/[a-zA-Z?]*")


def chat(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="A conversation to pick up or begin.")] = None,
    app: MaybeApp = None,
    data: Data = None,
    tags: Tags = None,
    model: Model = None,
    folder: Folder = None,
    mcp: Mcp = None,
    store: Store = None,
) -> None:
    """Hold a saved conversation. Ctrl-C stops an answer. Leave with Ctrl-D or /quit."""
    from ..display.progress import RunDisplay
    from ..display.terminal import DIM, ask, note
    from ..engine.inputs import new_run_id
    from .common.agents import check_built_in_fits, choose_agent, commands_for

    agent = choose_agent(app, store, model, folder, mcp)
    commands = commands_for(agent, app, folder, mcp)
    progress = RunDisplay(agent, commands, asks=True, chatting=True)
    run_id = run_id or new_run_id()
    seed = read_data(data)
    labels = read_tags(tags)

    def is_begun() -> bool:
        with suppress(RunNotFound):
            return bool(agent.runs.info(run_id))
        return False

    def take_turn(line: str | None) -> None:
        try:
            if not is_begun():
                progress.drive(agent.stream(line, run_id=run_id, data=seed, tags=labels))
            else:
                progress.drive(agent.stream(run_id=run_id, message=line))
        except Blocked as blocked:
            note(f"That was not sent: {blocked.reason}", "red")
        except KeyboardInterrupt:
            with suppress(InvalidDecision, RunNotFound):  # It had just finished, or had not begun.
                if (run := agent.runs.get(run_id)).at_rest:
                    progress.report(run)
                else:
                    agent.runs.cancel(run_id)

    if is_begun():
        check_built_in_fits(agent, run_id)
        take_turn(None)
    try:
        while (line := ask("you> ")) not in (None, "/quit", "/exit"):
            if line and COMMAND.fullmatch(line):
                note(HELP if line in ("/help", "/?") else f"There is no command {line}.\n{HELP}", DIM)
            elif line:
                take_turn(line[1:] if COMMAND.fullmatch(line[1:]) and line[0] == "/" else line)
    finally:
        if is_begun():
            again = commands.line("chat", [run_id], *(commands.agent_options or ()))
            note(f"\nSaved. Pick it up with: {again}", DIM)
