"""`stateloop limits`: change what a run may spend."""

from .common.options import (
    AsJson,
    By,
    MaxCost,
    MaxRepeats,
    MaxSeconds,
    MaxSteps,
    MaxTokens,
    MaxTotalTokens,
    RunId,
    Store,
    limits_from,
    runs_in,
)
from .common.output import print_change


def limits(
    run_id: RunId,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
    max_seconds: MaxSeconds = None,
    max_repeats: MaxRepeats = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Change a run's limits."""
    changed = limits_from(locals())
    runs = runs_in(store)
    run = runs.set_limits(run_id, changed, by=by) if changed.changes() else runs.get(run_id)
    print_change(runs, run, str(run.limits), as_json)
