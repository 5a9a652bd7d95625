"""`stateloop pause` and `cancel`: stop a run, for now or altogether."""

from .common.options import AsJson, By, RunId, Store, runs_in
from .common.output import print_change


def pause(run_id: RunId, by: By = None, store: Store = None, as_json: AsJson = False) -> None:
    """Stop a run once what is under way has ended."""
    runs = runs_in(store)
    run = runs.pause(run_id, by=by)
    print_change(runs, run, f"Run {run_id} is {run.state if run.at_rest else 'pausing'}.", as_json)


def cancel(run_id: RunId, by: By = None, store: Store = None, as_json: AsJson = False) -> None:
    """Call a run off, with its sub-agents."""
    runs = runs_in(store)
    print_change(runs, runs.cancel(run_id, by=by), f"Cancelled {run_id}.", as_json)
