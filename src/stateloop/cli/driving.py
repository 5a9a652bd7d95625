"""The verbs that need an agent."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..states.errors import AgentMismatch, InvalidInput, RunBusy, RunNotFound, StateloopError
from . import options as o
from .options import app

if TYPE_CHECKING:
    from ..display.progress import Progress
    from ..engine.agent import ResumeOptions

Prompt = Annotated[str, Argument(help="The task, or - to read it from standard input.")]


def _text(prompt: str) -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n") if prompt == "-" else prompt
    except UnicodeDecodeError:
        raise InvalidInput("Standard input is not UTF-8 text. Save it as UTF-8.") from None


def _watcher(arguments: dict[str, Any]) -> "Progress":
    from ..display.commands import Commands
    from ..display.progress import Progress
    from .apps import choose_agent

    given = {flag: arguments.get(name) for flag, name in (("--app", "app"), ("--dir", "folder"), ("--mcp", "mcp"))}
    agent = choose_agent(given["--app"], arguments["store"], arguments.get("model"), given["--dir"], given["--mcp"])
    words = [word for flag, value in given.items() if value for word in (flag, str(value))]
    return Progress(agent, Commands(agent.runs.store, words), arguments.get("as_json", False))


def _check_built_in_fits(progress: "Progress", run_id: str) -> None:
    """The built-in agent is rebuilt from flags. A journal never grants access to a folder or a server."""
    from ..display.commands import BUILT_IN

    if progress.agent.name != BUILT_IN:
        return
    run = progress.agent.runs.get(run_id)
    if run.agent != BUILT_IN:
        raise AgentMismatch(f"Run {run_id!r} was started by your own agent. Name it with --app file.py:agent.")
    if missing := [tool["name"] for tool in run.setup.tools if tool["name"] not in progress.agent.spec.tools]:
        raise AgentMismatch(f"Run {run_id!r} uses {', '.join(missing)}. Give the same --dir and --mcp again.")


@app.command()
def demo(store: Annotated[str | None, Option(help="Keep the demo's runs here.")] = None) -> None:
    """See it work, with a scripted model. Needs no key and no network."""
    from .demo import show_all

    show_all(store)


@app.command()
def run(
    prompt: Prompt,
    app: o.MaybeApp = None,
    run_id: o.NewId = None,
    model: o.Model = None,
    folder: o.Folder = None,
    mcp: o.Mcp = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    max_total_tokens: o.MaxTotalTokens = None,
    max_cost: o.MaxCost = None,
    max_seconds: o.MaxSeconds = None,
    max_repeats: o.MaxRepeats = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Start a run. With no --app, the agent has a calculator."""
    arguments = locals()
    limits, progress = o.limits_from(arguments), _watcher(arguments)
    raise Exit(progress.drive(progress.agent.stream(_text(prompt), run_id=run_id, limits=limits)))


@app.command()
def resume(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every interrupted run of the agent.")] = False,
    message: Annotated[str | None, Option("--message", "-m", help="A follow-up message.")] = None,
    message_id: o.MessageId = None,
    adopt: Annotated[bool, Option("--adopt", help="Move the run to the agent's present set-up.")] = False,
    last_answer: Annotated[bool, Option("--last-answer", help="Ask a capped run to answer without tools.")] = False,
    app: o.MaybeApp = None,
    model: o.Model = None,
    folder: o.Folder = None,
    mcp: o.Mcp = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    max_total_tokens: o.MaxTotalTokens = None,
    max_cost: o.MaxCost = None,
    max_seconds: o.MaxSeconds = None,
    max_repeats: o.MaxRepeats = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Carry a run on from its journal."""
    arguments = locals()
    import asyncio

    from ..engine.driver import sync as blocking

    if everything == (run_id is not None) or (everything and (message or last_answer)):
        raise InvalidInput("Give one run id, or --all with no --message or --last-answer.")
    if model and not adopt:
        raise InvalidInput("A run stays on its saved model. Add --adopt to move it.")
    limits, progress = o.limits_from(arguments), _watcher(arguments)

    options: ResumeOptions = {
        "message": message,
        "message_id": message_id,
        "limits": limits,
        "adopt": adopt,
        "last_answer": last_answer,
    }

    def carry_on(run_id: str) -> int:
        if not (adopt and app is None and progress.agent.runs.info(run_id).agent == progress.agent.name):
            _check_built_in_fits(progress, run_id)
        session = progress.agent._resume(run_id, options, recovery=asyncio.Lock() if everything else None)
        return progress.drive(blocking.stream(session))

    raise Exit(carry_on(run_id) if run_id is not None else _resume_all(progress, carry_on))


def _resume_all(progress: "Progress", carry_on: Any) -> int:
    from ..display.formats import plural
    from ..display.terminal import note
    from ..states.table import WORKING

    agent, codes = progress.agent, []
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


@app.command()
def chat(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="A conversation to pick up or begin.")] = None,
    app: o.MaybeApp = None,
    model: o.Model = None,
    folder: o.Folder = None,
    mcp: o.Mcp = None,
    store: o.Store = None,
) -> None:
    """Hold a saved conversation. Leave with Ctrl-D or /quit."""
    progress = _watcher(locals())
    from ..display.terminal import DIM, ask, note
    from ..engine.inputs import new_run_id

    agent, run_id, begun = progress.agent, run_id or new_run_id(), True
    progress.asks = progress.chatting = True
    try:
        _check_built_in_fits(progress, run_id)
        progress.drive(agent.stream(run_id=run_id))
    except RunNotFound:
        begun = False
    try:
        while (line := ask("you> ")) not in (None, "/quit", "/exit"):
            if line:
                progress.drive(
                    agent.stream(run_id=run_id, message=line) if begun else agent.stream(line, run_id=run_id)
                )
                begun = True
    finally:
        if begun:
            again = progress.commands.line("chat", [run_id], *(progress.commands.agent_options or ()))
            note(f"\nSaved. Pick it up with: {again}", DIM)


@app.command()
def replay(
    recording: Annotated[str, Argument(help="An exported file, or a run id.")],
    app: o.MaybeApp = None,
    live_tools: Annotated[bool, Option("--live-tools", help="Run today's tools and compare results.")] = False,
    model: o.Model = None,
    folder: o.Folder = None,
    mcp: o.Mcp = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Check today's agent against a recording, offline."""
    from ..display.formats import plural
    from ..display.reports import print_run_json
    from ..display.terminal import say
    from .apps import choose_agent

    agent = choose_agent(app, store, model, folder, mcp)
    replayed = agent.replay(recording, live_tools=live_tools)
    if as_json:
        print_run_json(replayed)
    else:
        say(f"The replay matches: {plural(replayed.steps, 'step')}, ending {replayed.state}.", "green")


@app.command()
def submit(
    prompt: Prompt,
    app: o.App,
    run_id: o.NewId = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the run to rest, and print its answer.")] = False,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Save a run for the workers, and print its id."""
    progress = _watcher(locals())
    from ..display.terminal import note, say, say_json

    run_id = progress.agent.submit(_text(prompt), run_id=run_id)
    if wait:
        note(run_id)
        raise Exit(progress.report(progress.agent.runs.wait(run_id)))
    if as_json:
        say_json({"id": run_id})
    else:
        say(run_id)


@app.command()
def worker(
    app: o.App,
    concurrency: Annotated[int, Option(min=1, help="Runs to drive at once.")] = 50,
    store: o.Store = None,
) -> None:
    """Drive submitted runs, with Temporal delivering them. SIGTERM drains it."""
    import asyncio
    import logging
    import signal

    from ..display.terminal import note
    from .apps import choose_agent

    with o.needs_extra("temporal"):
        from ..fleet import work
    agent = choose_agent(app, store)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")

    async def serve() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def drain(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one stops it at once.
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, drain)
        note(f"Working on the runs of {agent.name} in {agent.runs.store.name}.")
        await work(agent, concurrency=concurrency, stop=stop)

    asyncio.run(serve())


@app.command()
def ui(
    app: o.MaybeApp = None,
    port: Annotated[int, Option(min=0, max=65_535, help="0 picks a free one.")] = 8642,
    store: o.Store = None,
) -> None:
    """See, approve and debug runs in a browser. With --app, runs carry on from there."""
    from ..display.terminal import say
    from .apps import choose_agent

    with o.needs_extra("ui"):
        from ..web import serve
    agent = choose_agent(app, store) if app else None
    serve(
        agent.runs if agent else o.runs_in(store),
        agent,
        port,
        lambda link: say(f"The inspector is at {link}"),
    )
