"""`stateloop send`: add a message to a run."""

from typing import Annotated

from typer import Argument

from .common.options import AsJson, By, MessageId, RunId, Store, runs_in
from .common.output import print_change


def send(
    run_id: RunId,
    message: Annotated[str, Argument()],
    message_id: MessageId = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Add a user message, delivered as soon as the API allows."""
    runs = runs_in(store)
    print_change(runs, runs.send(run_id, message, message_id=message_id, by=by), "The message is saved.", as_json)
