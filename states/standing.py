"""Questions about a run at rest: what it waits for, and whether it could go on."""

from typing import Any

from . import events as ev
from .limits import limit_reached
from .run import Run
from .table import CAPPED, FINISHED, PAUSED, Reason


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
        return run.reason != "requested" and (not run.pending or any(call.child_changed for call in run.calls))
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
