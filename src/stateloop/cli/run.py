"""`stateloop run`: start a run in this process."""

from typer import Exit

from .common.options import (
    AsJson,
    Data,
    Folder,
    MaxCost,
    MaxRepeats,
    MaxSeconds,
    MaxSteps,
    MaxTokens,
    MaxTotalTokens,
    MaybeApp,
    Mcp,
    Model,
    NewId,
    Prompt,
    Store,
    Tags,
    limits_from,
    read_data,
    read_prompt,
    read_tags,
)


def run(
    prompt: Prompt,
    app: MaybeApp = None,
    run_id: NewId = None,
    data: Data = None,
    tags: Tags = None,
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
    """Start a run. With no --app, the agent has a calculator."""
    from ..display.progress import RunDisplay
    from .common.agents import choose_agent, commands_for

    limits = limits_from(locals())
    agent = choose_agent(app, store, model, folder, mcp)
    progress = RunDisplay(agent, commands_for(agent, app, folder, mcp), as_json)
    stream = agent.stream(read_prompt(prompt), run_id=run_id, data=read_data(data), tags=read_tags(tags), limits=limits)
    raise Exit(progress.drive(stream))
