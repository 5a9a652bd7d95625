"""`stateloop resume`: carry on one run, or every interrupted one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..states.errors import InvalidInput, RunBusy, RunNotFound, StateloopError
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

if TYPE_CHECKING:
    from ..display.progress import RunDisplay
    from ..engine.agent import ResumeOptions


def resume(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every interrupted run of the agent.")] = False,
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
    import asyncio

    from ..display.progress import RunDisplay
    from ..engine.driver import sync
    from .common.agents import check_built_in_fits, choose_agent, commands_for

    if everything == (run_id is not None) or (everything and (message or last_answer)):
        raise InvalidInput("Give one run id, or --all with no --message or --last-answer.")
    if model and not adopt:
        raise InvalidInput("A run stays on its saved model. Add --adopt to move it.")
    limits = limits_from(locals())
    agent = choose_agent(app, store, model, folder, mcp)
    progress = RunDisplay(agent, commands_for(agent, app, folder, mcp), as_json)

    options: ResumeOptions = {
        "message": message,
        "message_id": message_id,
        "limits": limits,
        "adopt": adopt,
        "last_answer": last_answer,
    }

    def carry_on(run_id: str) -> int:
        if not (adopt and app is None and agent.runs.info(run_id).agent == agent.name):
            check_built_in_fits(agent, run_id)
        session = agent._resume(run_id, options, recovery=asyncio.Lock() if everything else None)
        return progress.drive(sync.stream(session))

    raise Exit(carry_on(run_id) if run_id is not None else _resume_all(progress, carry_on))


def _resume_all(progress: "RunDisplay", carry_on: Callable[[str], int]) -> int:
    from ..display.formats import plural
    from ..display.terminal import note
    from ..states.table import WORKING

    agent = progress.agent
    codes = []
    if agent.name is None:
        raise InvalidInput("--all finds an agent's runs by its name. Give it one: Agent(name=...).")
    progress.asks = False  # One run's question must not hold up the rest.
    found = [info for state in WORKING for info in agent.runs.list(state=state, agent=agent.name, limit=2**30)]
    for info in sorted(found, key=lambda info: info.created_at):
        try:
            if agent.runs.info(info.id).interrupted:
                codes.append(carry_on(info.id))
        except (RunBusy, RunNotFound):
            continue
        except StateloopError as error:
            note(f"error: {error}", "red")
            codes.append(1)
    note(f"Resumed {plural(len(codes), 'interrupted run')} of {agent.name}.")
    return min(filter(None, codes), default=0)
