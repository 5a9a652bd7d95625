"""`stateloop show`: one run in full."""

from typing import Annotated

from typer import Option

from ..states.errors import InvalidInput
from .common.options import AsJson, RunId, Store, runs_in


def show(
    run_id: RunId,
    step: Annotated[int | None, Option(help="The run as it stood after this step.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing until the run rests.")] = False,
    result: Annotated[str | None, Option(metavar="CALL_ID", help="Print one result, uncut.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten long texts.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's timeline."""
    from ..display.commands import Commands
    from ..display.descriptions import activity
    from ..display.reports import print_totals, print_ways_on
    from ..display.terminal import say, say_json
    from ..display.timeline import Timeline
    from ..engine.runs.timeline import up_to_step

    runs = runs_in(store)
    if result is not None:
        (say_json if as_json else say)(runs.original(run_id, result))
        return
    if as_json:
        say_json(runs.wait(run_id) if follow else runs.get(run_id, step=step))
        return
    if step is not None and step > runs.info(run_id).steps and not follow:
        raise InvalidInput(f"Run {run_id!r} has no step {step}.")
    timeline = Timeline(runs, full)
    run = timeline.print(up_to_step(runs.follow(run_id) if follow else runs.events(run_id), step))
    timeline.open_children(run)
    info = runs.info(run_id)
    print_totals(run, run.reason if step is not None else activity(info), timeline.models)
    if step is None and run.state != "finished" and (run.pending or not (info.live or info.queued)):
        print_ways_on(run, Commands(runs.store), err=False)
