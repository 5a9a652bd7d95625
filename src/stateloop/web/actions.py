"""Each button of the page, as one call to `Runs`."""

from typing import Any

from ..engine.inputs import checked_arguments, checked_json
from ..engine.runs.api import Runs
from ..states.errors import InvalidInput
from ..states.limits import Limits
from ..tools.waits import answer_from_text

Form = dict[str, str]


def whole_number(text: str | None) -> int | None:
    if text and not (text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"{text[:40]!r} is not a whole number.")
    return int(text) if text else None


def act(runs: Runs, form: Form) -> tuple[str, str]:
    """Returns the run to show next, and what to tell the person."""
    run_id = form.get("id", "")
    call = form.get("call", "")
    text = form.get("text", "")
    step = whole_number(form.get("step"))
    notes = whole_number(form.get("notes"))
    match form.get("action"):
        case "approve":
            runs.approve(run_id, call, step=step, notes=notes)
            return run_id, "Approved."
        case "approve-edited":
            runs.approve(run_id, call, input=checked_arguments(text), step=step, notes=notes)
            return run_id, "Approved with your arguments."
        case "deny":
            runs.deny(run_id, call, reason=text or None, step=step)
            return run_id, "Denied."
        case "resolve-result":
            runs.resolve(run_id, call, result=text, step=step)
            return run_id, "Resolved as done."
        case "resolve-error":
            runs.resolve(run_id, call, error=text or "The call did not take effect.", step=step)
            return run_id, "Resolved as failed."
        case "resolve-retry":
            runs.resolve(run_id, call, retry=True, step=step)
            return run_id, "The call may run again."
        case "answer" | "choose" as action:
            schema = next((each.answer_schema for each in runs.get(run_id).pending if each.id == call), None)
            value = checked_json("The choice", text) if action == "choose" else answer_from_text(schema, text)
            runs.answer(run_id, call, value, step=step)
            return run_id, "Answered."
        case "pause":
            run = runs.pause(run_id)
            return run_id, f"The run is {run.state}." if run.at_rest else "It pauses when what is under way has ended."
        case "cancel":
            runs.cancel(run_id)
            return run_id, "Cancelled."
        case "send":
            runs.send(run_id, text)
            return run_id, "The note is saved."
        case "limits":
            changes: dict[str, Any] = {form.get("limit", ""): text}
            runs.set_limits(run_id, Limits(**changes))
            return run_id, "The limit is changed."
        case "fork":
            return runs.fork(run_id, step=step).id, f"This is a fork of {run_id}."
        case "resume":
            return run_id, "Resuming."
    raise InvalidInput("That is not one of the page's actions.")
