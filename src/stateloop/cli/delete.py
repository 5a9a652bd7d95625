"""`stateloop delete` and `prune`: remove runs."""

from typing import Annotated

from typer import Option

from .common.options import AsJson, RunId, Store, parse_age, runs_in
from .common.output import print_done


def delete(run_id: RunId, store: Store = None, as_json: AsJson = False) -> None:
    """Remove a run and its sub-agents for good."""
    runs_in(store).delete(run_id)
    print_done(f"Deleted {run_id}.", {"deleted": [run_id]}, as_json)


def prune(
    older_than: Annotated[str, Option(help="How long since they were last touched, such as 30d.")],
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove old finished and cancelled runs."""
    from ..display.formats import plural

    removed = runs_in(store).prune(older_than=parse_age(older_than))
    print_done(f"Pruned {plural(len(removed), 'run')}.", {"deleted": removed}, as_json)
