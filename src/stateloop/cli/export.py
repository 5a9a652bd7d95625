"""`stateloop export` and `load`: move a run out of a store, and into one."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..states.errors import InvalidInput
from .common.options import (
    AsJson,
    RunId,
    Store,
    runs_in,
)
from .common.output import print_change, print_done


def export(
    run_id: RunId,
    path: Annotated[Path, Argument(help="The .jsonl file to write, or - for standard output.")],
    patterns: Annotated[list[str] | None, Option("--redact", help="Also mask this regular expression.")] = None,
    exact: Annotated[bool, Option("--no-redact", help="Keep keys and tracebacks.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Write a run to one file, with API keys masked."""
    if exact and patterns:
        raise InvalidInput("Give --redact or --no-redact, not both.")
    runs = runs_in(store)
    redact = patterns or not exact
    if str(path) == "-":
        sys.stdout.buffer.writelines(runs.export_lines(run_id, redact=redact))
        return
    runs.export(run_id, path, redact=redact)
    print_done(f"Wrote {path}.", {"path": path}, as_json)


def load(path: Annotated[Path, Argument()], store: Store = None, as_json: AsJson = False) -> None:
    """Bring an exported run into the store."""
    runs = runs_in(store)
    run = runs.load(path)
    print_change(runs, run, run.id, as_json)
