"""`stateloop submit` and `requeue`: hand runs to the workers."""

from typing import Annotated

from typer import Exit, Option

from .common.options import (
    App,
    AsJson,
    By,
    Data,
    NewId,
    Prompt,
    RunId,
    Store,
    Tags,
    read_data,
    read_prompt,
    read_tags,
    runs_in,
)
from .common.output import print_change


def submit(
    prompt: Prompt,
    app: App,
    run_id: NewId = None,
    data: Data = None,
    tags: Tags = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the run to rest, and print its answer.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Save a run for the workers, and print its id."""
    from ..display.progress import RunDisplay
    from ..display.terminal import note, say, say_json
    from .common.agents import choose_agent, commands_for

    agent = choose_agent(app, store)
    run_id = agent.submit(read_prompt(prompt), run_id=run_id, data=read_data(data), tags=read_tags(tags))
    if wait:
        note(run_id)
        progress = RunDisplay(agent, commands_for(agent, app), as_json)
        raise Exit(progress.report(agent.runs.wait(run_id)))
    if as_json:
        say_json({"id": run_id})
    else:
        say(run_id)


def requeue(run_id: RunId, by: By = None, store: Store = None, as_json: AsJson = False) -> None:
    """Have the workers resume a run."""
    runs = runs_in(store)
    print_change(runs, runs.requeue(run_id, by=by), f"Run {run_id} is the workers' to drive.", as_json)
