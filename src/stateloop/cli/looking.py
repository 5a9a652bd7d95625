"""The verbs that only read."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..states.errors import InvalidInput
from . import options as o
from .options import app

AgentName = Annotated[str | None, Option(help="Only the agent with this name.")]
FORMS = {".mmd": "mermaid", ".mermaid": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png"}


@app.command("list")
def list_runs(
    state: Annotated[str | None, Option(help="Only runs in this state.")] = None,
    agent: AgentName = None,
    since: Annotated[str | None, Option(help="Only runs younger than this, such as 12h.")] = None,
    older_than: Annotated[str | None, Option(help="Only runs older than this, such as 30d.")] = None,
    limit: int = 50,
    page: int = 1,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """List runs, newest first."""
    from dataclasses import asdict

    from ..display.descriptions import activity
    from ..display.formats import age, money, shorten
    from ..display.terminal import COLOURS, note, say_json, say_table

    runs = o.runs_in(store)
    young, old = (o.parse_age(text) if text else None for text in (since, older_than))
    found = runs.list(state=state, agent=agent, since=young, before=old, limit=limit, page=page)
    if as_json:
        say_json([asdict(info) | {"interrupted": info.interrupted} for info in found])
    elif not found:
        note(f"There are no such runs in {runs.store.name}. `stateloop run` starts one.")
    else:
        rows = [
            (
                (
                    i.id,
                    i.state,
                    activity(i),
                    i.agent or "-",
                    str(i.steps),
                    money(i.cost),
                    age(i.created_at),
                    shorten(i.title, 40),
                ),
                COLOURS.get(i.state),
            )
            for i in found
        ]
        say_table(("RUN", "STATE", "", "AGENT", "STEPS", "COST", "STARTED", "PROMPT"), rows)
        if len(found) == limit:
            note(f"There may be more: --page {page + 1}")


@app.command()
def show(
    run_id: o.RunId,
    step: Annotated[int | None, Option(help="The run as it stood after this step.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing until the run rests.")] = False,
    result: Annotated[str | None, Option(metavar="CALL_ID", help="Print one result, uncut.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten long texts.")] = False,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Print a run's timeline."""
    from ..display.commands import Commands
    from ..display.descriptions import activity
    from ..display.reports import print_run_json, print_totals, print_ways_on
    from ..display.terminal import say, say_json
    from ..display.timeline import Timeline
    from ..engine.runs.timeline import up_to_step

    runs = o.runs_in(store)
    if result is not None:
        (say_json if as_json else say)(runs.original(run_id, result))
        return
    if as_json:
        print_run_json(runs.wait(run_id) if follow else runs.get(run_id, step=step))
        return
    if step is not None and step > runs.info(run_id).steps and not follow:
        raise InvalidInput(f"Run {run_id!r} has no step {step}.")
    timeline = Timeline(runs, full)
    run = timeline.print(up_to_step(runs.follow(run_id) if follow else runs.events(run_id), step))
    timeline.open_children(run)
    info = runs.info(run_id)
    print_totals(run, run.reason if step is not None else activity(info))
    if step is None and run.state != "finished" and (run.pending or not (info.live or info.queued)):
        print_ways_on(run, Commands(runs.store), err=False)


@app.command()
def diagram(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="Draw this run's path on it.")] = None,
    sequence: Annotated[bool, Option("--sequence", help="Draw the run over time instead.")] = False,
    form: Annotated[str | None, Option("--format", help="mermaid, dot, svg or png.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .mmd, .dot, .svg or .png file.")] = None,
    store: o.Store = None,
) -> None:
    """Draw the state machine, or a run."""
    from .. import diagrams

    form = form or (FORMS.get(output.suffix.lower()) if output else "mermaid")
    if form is None or form not in FORMS.values():
        raise InvalidInput("The formats are mermaid, dot, svg and png, in files ending .mmd, .dot, .svg and .png.")
    if sequence:
        if run_id is None:
            raise InvalidInput("--sequence draws one run. Give its id.")
        events = o.runs_in(store).events(run_id)
        text = diagrams.sequence.mermaid(events) if form == "mermaid" else diagrams.sequence.dot(events)
    else:
        run = None if run_id is None else o.runs_in(store).get(run_id)
        text = diagrams.machine.mermaid(run) if form == "mermaid" else diagrams.machine.dot(run)
    if form == "png" and not output and sys.stdout.isatty():
        raise InvalidInput("A PNG needs a file: --output run.png")
    data = diagrams.render(text, form) if form in ("svg", "png") else text.encode()
    try:
        (output.write_bytes if output else sys.stdout.buffer.write)(data)
    except OSError as error:
        raise InvalidInput(f"{output or 'The output'} cannot be written: {error.strerror}.") from None


@app.command()
def diff(
    first: Annotated[str, Argument(help="A run id, or an exported file.")],
    second: Annotated[str, Argument(help="Another.")],
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Show where two runs part. Exits with 1 if they do."""
    from ..display.terminal import say, say_json
    from ..engine.runs import export as portable
    from ..engine.runs.diff import parting

    runs = o.runs_in(store)
    found = parting(*[portable.find(runs.store, name).events for name in (first, second)])
    if as_json:
        say_json(found)
    elif found:
        say(f"They part at step {found.step}, in the {found.difference.where}:\n{found.difference.diff(first, second)}")
    else:
        say("They say and do the same.")
    raise Exit(int(found is not None))


@app.command()
def stats(
    since: Annotated[str, Option(help="The window, such as 24h.")] = "7d",
    agent: AgentName = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Error rates and latency per tool; runs, tokens and cost per agent."""
    from ..display.formats import age, duration, money, shorten
    from ..display.terminal import note, say, say_json, say_table

    found = o.runs_in(store).stats(since=o.parse_age(since), agent=agent)
    if as_json:
        say_json(found)
        return
    if not found.agents:
        note(f"Nothing has run in the last {since}.")
        return
    for tool in found.tools:
        if tool.failing_since:
            say(
                f"! {tool.name} began to fail {age(tool.failing_since)}: {tool.error_rate_since:.0%} of calls since",
                "red",
            )
    tools = [
        (
            (
                t.name,
                str(t.calls),
                f"{t.error_rate:.0%}",
                str(t.timeouts),
                duration(t.p50_seconds),
                duration(t.p95_seconds),
                shorten(t.last_error or "", 60),
            ),
            "red" if t.failing_since else None,
        )
        for t in found.tools
    ]
    say_table(("TOOL", "CALLS", "ERRORS", "TIMEOUTS", "P50", "P95", "LAST ERROR"), tools)
    say("")
    agents = [
        (
            (
                a.name or "-",
                f"{a.tokens:,}",
                money(a.cost) + " + unpriced" * bool(a.unpriced_replies),
                ", ".join(f"{count} {state}" for state, count in a.runs.most_common()),
            ),
            None,
        )
        for a in found.agents
    ]
    say_table(("AGENT", "TOKENS", "COST", "RUNS"), agents)
