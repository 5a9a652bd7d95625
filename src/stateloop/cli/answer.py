"""`stateloop answer` and `signal`: end a wait."""

import json
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, Option

from ..states.errors import InvalidDecision, InvalidInput
from .common.options import AsJson, By, RunId, Store, runs_in
from .common.output import name_call, print_change, print_done


def answer(
    run_id: RunId,
    words: Annotated[list[str], Argument(metavar="[CALL_ID] VALUE", help="Text, or JSON if the wait's type needs it.")],
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Answer a call that is waiting."""
    from ..tools.waits import answer_from_text

    runs = runs_in(store)
    schemas = {call.id: call.answer_schema for call in runs.get(run_id).pending}
    if len(words) > 2 or words[-1] in schemas:
        raise InvalidInput("Give the answer last, and in quotes if it has spaces.")
    call_id, label = name_call(runs, run_id, words[0] if words[1:] else None, "waiting")
    value = answer_from_text(schemas.get(call_id), words[-1])
    print_change(runs, runs.answer(run_id, call_id, value, by=by), f"Answered {label}.", as_json)


def signal(
    key: Annotated[str, Argument()],
    value: Annotated[str | None, Argument(metavar="[VALUE]", help="JSON, or else plain text.")] = None,
    signal_id: Annotated[str | None, Option(help="What a repeat is known by, in place of its value.")] = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """End the waits on a key, or keep the signal for the first to come."""
    from ..engine.runs.waits import KEPT_SECONDS

    runs = runs_in(store)
    given = None if value is None else _as_meant(value)
    try:
        receipt = runs.signal(key, given, signal_id=signal_id, by=by)
    except InvalidDecision as misfit:
        raise InvalidDecision(f"{misfit} To send text that looks like JSON, put it in double quotes.") from None
    said = {
        "delivered": f"Delivered to {', '.join(receipt.runs)}.",
        "kept": f"Nothing in {runs.store.name} waits on that key, so it is kept for {KEPT_SECONDS // 86_400} days.",
        "repeat": "That signal has come before, so nothing was changed. To send a new one, give a --signal-id.",
    }
    print_done(said[receipt.status], receipt, as_json)


def _as_meant(text: str) -> Any:
    """JSON, unless it is a number that would come out otherwise, such as the version 1.10."""
    from ..engine.inputs import checked_json

    with suppress(InvalidInput):
        value = checked_json("The value", text)
        return text if type(value) in (int, float) and json.dumps(value) != text else value
    return text
