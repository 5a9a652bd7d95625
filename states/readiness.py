"""Questions about a run at rest: what it waits for, and whether it could go on."""

from typing import Any

from . import events as ev
from .limits import limit_reached
from .run import Run
from .table import CAPPED, FINISHED, PAUSED, Reason

MAX_CRASHES = 3
# Pauses that last until a person resumes or requeues the run.
UNTIL_RESUMED = ("requested", "crashed")
WAYS_ON = {
    "approval": "Approve or deny each call in `pending`, then resume",
    "in-doubt": "Find out what happened, resolve each call in `pending`, then resume",
    "requested": "Resume it",
    "crashed": "Find out why, then resume or requeue it",
    "context": "Fork it before the oversized step, or adopt a model with a larger window",
    "api-error": "Resume it once the cause is gone",
    "refusal": "Resume it with a new message, or adopt another model",
    "protocol": "Resume it to ask again",
    "invalid-output": "Resume it to ask again",
    "cancelled": "Resume it with a new message",
}


def needs_message(run: Run[Any]) -> bool:
    """Whether a resume would only ask again what has been answered, refused or called off."""
    return (run.state == FINISHED or run.reason in ("refusal", "cancelled")) and not run.books.has_news


def waiting_reason(run: Run[Any]) -> Reason | None:
    reasons = {call.reason for call in run.pending}
    return "in-doubt" if "in-doubt" in reasons else "approval" if reasons else None


def is_decided(run: Run[Any]) -> bool:
    return run.reason in ("approval", "in-doubt") and not run.pending


def can_go_on(run: Run[Any]) -> bool:
    """Whether a driver would get anywhere without a person's word."""
    if run.at_rest and run.books.held:
        return False
    if run.books.woken and not needs_message(run):
        return True
    if run.state == PAUSED:
        return run.reason not in UNTIL_RESUMED and (not run.pending or any(call.child_changed for call in run.calls))
    if run.state == CAPPED:
        return run.reason != "context" and not limit_reached(run)
    return not run.at_rest or run.books.has_news


def is_outage(run: Run[Any]) -> bool:
    """Whether the run failed on something that time may mend."""
    return run.reason == "api-error" and run.books.outage and not run.books.held


def requested_stop(run: Run[Any]) -> ev.Stopped | None:
    if run.books.cancel_requested:
        return ev.Stopped(reason="cancelled", detail="a person cancelled it")
    if run.books.pause_requested:
        return ev.Stopped(reason="requested", detail="a person paused it")
    return None


def set_aside(run: Run[Any]) -> ev.Stopped | None:
    """The stop for a run that keeps killing its process."""
    if run.books.crashes < MAX_CRASHES or run.at_rest:
        return None
    during = ", ".join(call.name for call in run.calls if call.status == "in-doubt")
    detail = f"it is set aside, since its process died {run.books.crashes} times in a row"
    return ev.Stopped(reason=waiting_reason(run) or "crashed", detail=detail + (during and f" during {during}"[:500]))


def way_on(run: Run[Any]) -> str:
    if not run.at_rest:
        return "Resume it unless it is still live"
    if reason := waiting_reason(run):
        return WAYS_ON[reason]
    if run.books.has_news and run.reason in (None, "refusal", "cancelled"):
        return "Resume it"
    if run.reason is None:
        return "Resume it with a message to go on"
    if run.state == CAPPED and run.reason != "context":
        limit = limit_reached(run)
        return f"Resume it with a higher {limit[0].replace('-', '_')}" if limit else "Resume it"
    return "Resume it" if is_decided(run) else WAYS_ON[run.reason]


def explanation(run: Run[Any], other_way_on: str | None = None) -> str:
    reason = f" ({run.reason})" if run.reason else ""
    detail = "its calls have been decided" if is_decided(run) else run.detail
    because = f": {detail.rstrip('.')}" if detail else ""
    notes = len(run.notes)
    unread = f" It has {notes} unread message{'s' * (notes > 1)}." if notes else ""
    return f"Run {run.id!r} is {run.state}{reason}{because}.{unread} {other_way_on or way_on(run)}."
