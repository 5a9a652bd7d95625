"""The verbs that copy runs and keep the store tidy."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..states.errors import InvalidInput
from . import options as o
from .options import app
from .steering import report


def _done(text: str, data: Any, as_json: bool) -> None:
    from ..display.terminal import say, say_json

    if as_json:
        say_json(data)
    else:
        say(text)


@app.command()
def export(
    run_id: o.RunId,
    path: Annotated[Path, Argument(help="The .jsonl file to write, or - for standard output.")],
    patterns: Annotated[list[str] | None, Option("--redact", help="Also mask this regular expression.")] = None,
    exact: Annotated[bool, Option("--no-redact", help="Keep keys and tracebacks.")] = False,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Write a run to one file, with API keys masked."""
    if exact and patterns:
        raise InvalidInput("Give --redact or --no-redact, not both.")
    runs, redact = o.runs_in(store), patterns or not exact
    if str(path) == "-":
        sys.stdout.buffer.writelines(runs.export_lines(run_id, redact=redact))
        return
    runs.export(run_id, path, redact=redact)
    _done(f"Wrote {path}.", {"path": path}, as_json)


@app.command()
def load(path: Annotated[Path, Argument()], store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Bring an exported run into the store."""
    runs = o.runs_in(store)
    run = runs.load(path)
    report(runs, run, run.id, as_json)


@app.command()
def fork(
    run_id: o.RunId,
    step: Annotated[int | None, Option(help="How many model steps to keep. Default: all.")] = None,
    results: Annotated[
        list[str] | None, Option("--result", metavar="CALL_ID=TEXT", help="Replace a result of that step.")
    ] = None,
    new_id: o.NewId = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Make a new run from the first steps of another, and print its id."""
    from ..display import formats
    from ..display.terminal import note

    if any("=" not in item for item in results or ()):
        raise InvalidInput("--result takes CALL_ID=TEXT.")
    runs = o.runs_in(store)
    run = runs.fork(run_id, step=step, new_id=new_id, results=dict(item.split("=", 1) for item in results or ()))
    for effect in run.effects_after_fork:
        made = f"{effect['name']}({formats.as_json(effect['input'])})"
        note(
            f"The original went on to call {made} at step {effect['step']}. The fork may do so again.",
            "yellow",
        )
    report(runs, run, run.id, as_json)


@app.command()
def delete(run_id: o.RunId, store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Remove a run and its sub-agents for good."""
    o.runs_in(store).delete(run_id)
    _done(f"Deleted {run_id}.", {"deleted": [run_id]}, as_json)


@app.command()
def prune(
    older_than: Annotated[str, Option(help="How long since they were last touched, such as 30d.")],
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Remove old finished and cancelled runs."""
    from ..display.formats import plural

    removed = o.runs_in(store).prune(older_than=o.parse_age(older_than))
    _done(f"Pruned {plural(len(removed), 'run')}.", {"deleted": removed}, as_json)


@app.command()
def backup(
    path: Annotated[Path, Argument(help="The new file to write.")], store: o.Store = None, as_json: o.AsJson = False
) -> None:
    """Copy a SQLite store, even while it is in use, into one file."""
    o.runs_in(store).backup(path)
    _done(f"Wrote {path}.", {"path": path}, as_json)


@app.command()
def reindex(store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Rebuild the list of runs from their journals, and name any that are damaged."""
    errors = [str(error) for error in o.runs_in(store).reindex()]
    _done("\n".join([*errors, "The index is rebuilt."]), {"errors": errors}, as_json)
    raise Exit(int(bool(errors)))
