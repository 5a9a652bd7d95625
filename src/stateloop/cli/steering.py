"""The verbs with which people decide calls and steer runs. None needs the agent's code."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from . import options as o
from .options import app

if TYPE_CHECKING:
    from ..engine.runs.api import Runs
    from ..states.run import Run

By = Annotated[str | None, Option(help="Who decided. Default: the login name.")]


def report(runs: "Runs", run: "Run[Any]", done: str, as_json: bool) -> None:
    from ..display.commands import Commands
    from ..display.reports import print_run_json, print_unread, print_ways_on
    from ..display.terminal import note, say
    from ..states.readiness import needs_message

    if as_json:
        print_run_json(run)
        return
    say(done)
    info = runs.info(run.id)
    if info.live or info.queued:
        print_unread(run, runs.store)
        note("Its driver will take this up." if info.live else "It is queued for `stateloop worker`.")
    elif not needs_message(run):
        print_ways_on(run, Commands(runs.store))


@app.command()
def approve(
    run_id: o.RunId,
    call_id: o.CallId,
    edited: Annotated[str | None, Option("--input", help="Other arguments, as a JSON object.")] = None,
    by: By = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Let a gated call run."""
    from ..engine.inputs import checked_arguments

    runs, arguments = o.runs_in(store), None if edited is None else checked_arguments(edited)
    report(runs, runs.approve(run_id, call_id, input=arguments, by=by), f"Approved {call_id}.", as_json)


@app.command()
def deny(
    run_id: o.RunId,
    call_id: o.CallId,
    reason: Annotated[str | None, Option(help="What to tell the model.")] = None,
    by: By = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Refuse a gated call."""
    runs = o.runs_in(store)
    report(runs, runs.deny(run_id, call_id, reason=reason, by=by), f"Denied {call_id}.", as_json)


@app.command()
def resolve(
    run_id: o.RunId,
    call_id: o.CallId,
    result: Annotated[str | None, Option(help="It took effect, with this result.")] = None,
    error: Annotated[str | None, Option(help="It failed, with this error.")] = None,
    retry: Annotated[bool, Option("--retry", help="It had no effect; run it again.")] = False,
    by: By = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Say what became of a call in doubt."""
    runs, given = o.runs_in(store), {} if result is None else {"result": result}
    run = runs.resolve(run_id, call_id, **given, error=error, retry=retry, by=by, step=None)
    report(runs, run, f"Resolved {call_id}.", as_json)


@app.command()
def pause(run_id: o.RunId, by: By = None, store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Stop a run once what is under way has ended."""
    runs = o.runs_in(store)
    run = runs.pause(run_id, by=by)
    report(runs, run, f"Run {run_id} is {run.state if run.at_rest else 'pausing'}.", as_json)


@app.command()
def cancel(run_id: o.RunId, by: By = None, store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Call a run off, with its sub-agents."""
    runs = o.runs_in(store)
    report(runs, runs.cancel(run_id, by=by), f"Cancelled {run_id}.", as_json)


@app.command()
def send(
    run_id: o.RunId,
    message: Annotated[str, Argument()],
    message_id: o.MessageId = None,
    by: By = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Add a user message, delivered as soon as the API allows."""
    runs = o.runs_in(store)
    report(runs, runs.send(run_id, message, message_id=message_id, by=by), "The message is saved.", as_json)


@app.command()
def limits(
    run_id: o.RunId,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    max_total_tokens: o.MaxTotalTokens = None,
    max_cost: o.MaxCost = None,
    max_seconds: o.MaxSeconds = None,
    max_repeats: o.MaxRepeats = None,
    by: By = None,
    store: o.Store = None,
    as_json: o.AsJson = False,
) -> None:
    """Change a run's limits."""
    changed, runs = o.limits_from(locals()), o.runs_in(store)
    run = runs.set_limits(run_id, changed, by=by) if changed.changes() else runs.get(run_id)
    report(runs, run, str(run.limits), as_json)


@app.command()
def requeue(run_id: o.RunId, by: By = None, store: o.Store = None, as_json: o.AsJson = False) -> None:
    """Have the workers resume a run."""
    runs = o.runs_in(store)
    report(runs, runs.requeue(run_id, by=by), f"Run {run_id} is the workers' to drive.", as_json)
