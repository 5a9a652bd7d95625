"""`stateloop diagram`: pictures of agents, of runs and of the engine."""

import os
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..states.errors import InvalidInput
from .common.options import Store, parse_age, runs_in

if TYPE_CHECKING:
    from ..diagrams.files import Page
    from ..diagrams.graph import Graph

FORMS = {".mmd": "mermaid", ".mermaid": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png"}
PAGES = (".md", ".markdown")


def diagram(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="Draw this run's path.")] = None,
    # Not from $STATELOOP_APP, which would change what the plain command prints.
    app: Annotated[str | None, Option("--app", help="Draw this agent: module:name or file.py:name.")] = None,
    since: Annotated[str | None, Option(help="With --app, add the traffic of a period, such as 7d.")] = None,
    states: Annotated[bool, Option("--states", help="Draw the run on the six states, not on its phases.")] = False,
    sequence: Annotated[bool, Option("--sequence", help="Draw the run over time instead.")] = False,
    form: Annotated[str | None, Option("--format", help="mermaid, dot, svg or png.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .mmd, .dot, .svg or .png file, or a .md page with marked blocks.")
    ] = None,
    check: Annotated[Path | None, Option(help="Write nothing, and fail if this file or page is stale.")] = None,
    store: Store = None,
) -> None:
    """Draw an agent, a run, or the engine's state machine."""
    from .. import diagrams
    from ..diagrams import files

    misuses = {
        "--sequence draws one run. Give its id.": sequence and run_id is None,
        "--states and --sequence are two pictures. Choose one.": states and sequence,
        "A run is drawn from the phases that it saved. Give its id or --app, not both.": app and run_id is not None,
        "--states draws the engine, and --app an agent. Choose one.": states and app,
        "--app is empty. Name the agent, as file.py:name.": app == "",
        "--since draws an agent's traffic. Name the agent with --app.": since is not None and not app,
        "Traffic changes by the hour, so it cannot be checked. Leave out --since.": since and check,
        "--check writes nothing. Give it or --output, not both.": check and output,
    }
    if problem := next((message for message, is_so in misuses.items() if is_so), None):
        raise InvalidInput(problem)
    path = check or output
    # With --format, a file of any name is written whole, unless that would destroy a marked page.
    is_page = path is not None and path.suffix.lower() in PAGES and (form is None or files.has_marks(path))
    chosen = _form(form, path, is_page)

    if sequence and run_id is not None:
        write = diagrams.sequence.mermaid if chosen == "mermaid" else diagrams.sequence.dot
        source = write(runs_in(store).events(run_id))
    else:
        graph = _agent_graph(app, since, store) if app else _run_graph(run_id, states, store)
        source = diagrams.mermaid.write(graph) if chosen == "mermaid" else diagrams.dot.write(graph)

    if check:
        is_fresh = (
            _page(check, source, app).is_fresh if is_page else check.exists() and files.holds(check, source, chosen)
        )
        if not is_fresh:
            shown = store and runs_in(store).store.name  # Without its password.
            flags = {"--app": app, "--states": states, "--sequence": sequence, "--format": form, "--store": shown}
            _fail_as_stale(check, run_id, flags)
    elif output and is_page:
        _page(output, source, app).renew()
    else:
        _write(output, source, chosen)


def _form(form: str | None, path: Path | None, is_page: bool) -> str:
    if is_page and form not in (None, "mermaid"):
        raise InvalidInput(f"The blocks of {path} hold Mermaid. Leave out --format.")
    chosen = form or (FORMS.get(path.suffix.lower()) if path and not is_page else "mermaid")
    if chosen is None or chosen not in FORMS.values():
        raise InvalidInput(
            "The formats are mermaid, dot, svg and png, in files ending .mmd, .dot, .svg and .png, or a .md page."
        )
    if path and FORMS.get(path.suffix.lower(), chosen) != chosen:
        raise InvalidInput(f"{path} is not the name of a file in the format {chosen}. Leave out --format.")
    return chosen


def _agent_graph(app: str, since: str | None, store: str | None) -> "Graph":
    from ..diagrams import phases
    from ..display.terminal import note
    from ..engine.runs.stats import AgentStats
    from .common.agents import choose_agent

    with redirect_stdout(sys.stderr):  # What the app prints as it loads is no part of the picture.
        agent = choose_agent(app, store)
    if since is None:
        return phases.of_agent(agent.config)
    if agent.name is None:
        note("This counts the runs of every agent with no name. Agent(name=...) keeps them apart.")
    found = agent.runs.stats(since=parse_age(since), agent=agent.name).agents
    own = next((stats for stats in found if stats.name == agent.name), AgentStats(agent.name))
    return phases.of_traffic(agent.config, own, since.strip())


def _run_graph(run_id: str | None, states: bool, store: str | None) -> "Graph":
    from ..diagrams import machine, phases

    run = None if run_id is None else runs_in(store).get(run_id)
    return phases.of_run(run) if run and run.phase and not states else machine.graph(run)


def _page(path: Path, source: str, app: str | None) -> "Page":
    from ..diagrams.files import Page
    from ..display.terminal import note
    from .common.agents import split_app

    def place(name: str, folder: Path) -> tuple[Path, str]:
        module, variable = split_app(name)
        file = module if module.endswith(".py") else module.replace(".", "/") + ".py"
        return Path(os.path.abspath(folder / file)), variable

    def names_app(name: str) -> bool:
        return app is not None and place(app, Path()) in (place(name, Path()), place(name, path.parent))

    page = Page(path, source, app, names_app)
    for block in page.others:
        note(f"Skipped the block at line {block.line}, which is for {block.app or 'another diagram'}.")
    return page


def _fail_as_stale(path: Path, run_id: str | None, flags: dict[str, str | bool | None]) -> None:
    from ..display.terminal import note

    words = ["stateloop", "diagram"]
    for flag, value in flags.items():
        if value:
            words += [flag] if value is True else [flag, value]
    words += ["-o", str(path)]
    if run_id is not None:
        words += ["--", run_id]
    note(f"{path} is {'stale' if path.exists() else 'missing'}. Renew it with:", "red")
    note(f"  {shlex.join(words)}")
    raise Exit(1)


def _write(output: Path | None, source: str, form: str) -> None:
    from ..diagrams import images

    if form == "png" and not output and sys.stdout.isatty():
        raise InvalidInput("A PNG needs a file: --output run.png")
    data = images.render(source, form) if form in images.FORMS else source.encode()
    try:
        (output.write_bytes if output else sys.stdout.buffer.write)(data)
    except OSError as error:
        raise InvalidInput(f"{output or 'The output'} cannot be written: {error.strerror}.") from None
