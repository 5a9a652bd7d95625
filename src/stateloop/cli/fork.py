"""`stateloop fork`: branch a run."""

from typing import Annotated

from typer import Option

from ..states.errors import InvalidInput
from .common.options import AsJson, NewId, RunId, Store, runs_in
from .common.output import print_change


def fork(
    run_id: RunId,
    step: Annotated[int | None, Option(help="How many model steps to keep. Default: all.")] = None,
    results: Annotated[
        list[str] | None, Option("--result", metavar="CALL_ID=TEXT", help="Replace a result of that step.")
    ] = None,
    new_id: NewId = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Make a new run from the first steps of another, and print its id."""
    from ..display import formats
    from ..display.terminal import note

    if any("=" not in item for item in results or ()):
        raise InvalidInput("--result takes CALL_ID=TEXT.")
    runs = runs_in(store)
    run = runs.fork(run_id, step=step, new_id=new_id, results=dict(item.split("=", 1) for item in results or ()))
    for effect in run.effects_after_fork:
        made = f"{effect['name']}({formats.as_json(effect['input'])})"
        note(
            f"The original went on to call {made} at step {effect['step']}. The fork may do so again.",
            "yellow",
        )
    print_change(runs, run, run.id, as_json)
