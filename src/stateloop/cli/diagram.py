"""`stateloop diagram`: pictures of the machine and of runs."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..states.errors import InvalidInput
from .common.options import (
    Store,
    runs_in,
)

FORMS = {".mmd": "mermaid", ".mermaid": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png"}


def diagram(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]", help="Draw this run's path on it.")] = None,
    sequence: Annotated[bool, Option("--sequence", help="Draw the run over time instead.")] = False,
    form: Annotated[str | None, Option("--format", help="mermaid, dot, svg or png.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .mmd, .dot, .svg or .png file.")] = None,
    store: Store = None,
) -> None:
    """Draw the state machine, or a run."""
    from .. import diagrams

    form = form or (FORMS.get(output.suffix.lower()) if output else "mermaid")
    if form is None or form not in FORMS.values():
        raise InvalidInput("The formats are mermaid, dot, svg and png, in files ending .mmd, .dot, .svg and .png.")
    if sequence:
        if run_id is None:
            raise InvalidInput("--sequence draws one run. Give its id.")
        events = runs_in(store).events(run_id)
        text = diagrams.sequence.mermaid(events) if form == "mermaid" else diagrams.sequence.dot(events)
    else:
        run = None if run_id is None else runs_in(store).get(run_id)
        text = diagrams.machine.mermaid(run) if form == "mermaid" else diagrams.machine.dot(run)
    if form == "png" and not output and sys.stdout.isatty():
        raise InvalidInput("A PNG needs a file: --output run.png")
    data = diagrams.render(text, form) if form in ("svg", "png") else text.encode()
    try:
        (output.write_bytes if output else sys.stdout.buffer.write)(data)
    except OSError as error:
        raise InvalidInput(f"{output or 'The output'} cannot be written: {error.strerror}.") from None
