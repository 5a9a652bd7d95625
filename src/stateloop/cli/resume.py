"""`stateloop resume`: carry on one run, or every one that can go on."""

from typing import Annotated

from typer import Argument, Exit, Option

from ..states.errors import InvalidInput
from .common.options import (
    AsJson,
    Folder,
    MaxCost,
    MaxRepeats,
    MaxSeconds,
    MaxSteps,
    MaxTokens,
    MaxTotalTokens,
    MaybeApp,
    Mcp,
    MessageId,
    Model,
    Store,
    limits_from,
)


def resume(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every run of the agent that can go on.")] = False,
    message: Annotated[str | None, Option("--message", "-m", help="A follow-up message.")] = None,
    message_id: MessageId = None,
    adopt: Annotated[bool, Option("--adopt", help="Move the run to the agent's present set-up.")] = False,
    last_answer: Annotated[bool, Option("--last-answer", help="Ask a capped run to answer without tools.")] = False,
    app: MaybeApp = None,
    model: Model = None,
    folder: Folder = None,
    mcp: Mcp = None,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
    max_seconds: MaxSeconds = None,
    max_repeats: MaxRepeats = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Carry a run on from its journal."""
    from ..display.progress import RunDisplay
    from ..engine.driver.start import Order
    from .common.agents import check_built_in_fits, choose_agent, commands_for
    from .resume_all import resume_all

    if everything == (run_id is not None) or (everything and (message or last_answer)):
        raise InvalidInput("Give one run id, or --all with no --message or --last-answer.")
    if model and not adopt:
        raise InvalidInput("A run stays on its saved model. Add --adopt to move it.")
    limits = limits_from(locals())
    agent = choose_agent(app, store, model, folder, mcp)
    progress = RunDisplay(agent, commands_for(agent, app, folder, mcp), as_json)

    def check(run_id: str) -> None:
        if not (adopt and app is None and agent.runs.info(run_id).agent == agent.name):
            check_built_in_fits(agent, run_id)

    if run_id is None:
        raise Exit(resume_all(progress, Order("", limits=limits.changes(), adopt=adopt), check))
    check(run_id)
    stream = agent.stream(
        run_id=run_id, message=message, message_id=message_id, limits=limits, adopt=adopt, last_answer=last_answer
    )
    raise Exit(progress.drive(stream))
