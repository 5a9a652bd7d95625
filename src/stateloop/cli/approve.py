"""`stateloop approve`, `deny` and `resolve`: decide a call that waits for a person."""

from typing import Annotated

from typer import Option

from .common.options import AsJson, By, CallId, RunId, Store, runs_in
from .common.output import name_call, print_change


def approve(
    run_id: RunId,
    call_id: CallId = None,
    edited: Annotated[str | None, Option("--input", help="Other arguments, as a JSON object.")] = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Let a gated call run."""
    from ..engine.inputs import checked_arguments

    runs = runs_in(store)
    arguments = None if edited is None else checked_arguments(edited)
    call_id, label = name_call(runs, run_id, call_id, "gated")
    print_change(runs, runs.approve(run_id, call_id, input=arguments, by=by), f"Approved {label}.", as_json)


def deny(
    run_id: RunId,
    call_id: CallId = None,
    reason: Annotated[str | None, Option(help="What to tell the model.")] = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a gated call."""
    runs = runs_in(store)
    call_id, label = name_call(runs, run_id, call_id, "gated")
    print_change(runs, runs.deny(run_id, call_id, reason=reason, by=by), f"Denied {label}.", as_json)


def resolve(
    run_id: RunId,
    call_id: CallId = None,
    result: Annotated[str | None, Option(help="It took effect, with this result.")] = None,
    error: Annotated[str | None, Option(help="It failed, with this error.")] = None,
    retry: Annotated[bool, Option("--retry", help="It had no effect; run it again.")] = False,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of a call in doubt."""
    runs = runs_in(store)
    call_id, label = name_call(runs, run_id, call_id, "in-doubt")
    given = {} if result is None else {"result": result}
    run = runs.resolve(run_id, call_id, **given, error=error, retry=retry, by=by, step=None)
    print_change(runs, run, f"Resolved {label}.", as_json)
