"""`stateloop delete` and `prune`: remove runs."""

from typing import Annotated

from typer import Argument, Option

from .common.options import AsJson, Store, Tags, parse_age, read_tags, runs_in
from .common.output import print_done


def delete(
    run_id: Annotated[str | None, Argument(metavar="[RUN_ID]")] = None,
    tags: Tags = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove a run, or every run with the tags, and their sub-agents for good."""
    from ..display.formats import plural

    removed = runs_in(store).delete(run_id, tags=read_tags(tags))
    print_done(f"Deleted {run_id or plural(len(removed), 'run')}.", {"deleted": removed}, as_json)


def prune(
    older_than: Annotated[str, Option(help="How long since they were last touched, such as 30d.")],
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove old finished and cancelled runs."""
    from ..display.formats import plural

    removed = runs_in(store).prune(older_than=parse_age(older_than))
    print_done(f"Pruned {plural(len(removed), 'run')}.", {"deleted": removed}, as_json)
