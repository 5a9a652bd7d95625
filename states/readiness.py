"""Can a run go on? `needs` is the one answer, and workers, resumes, the CLI and the inspector all go by it."""

from collections.abc import Iterable
from typing import Literal

from .caps import limit_reached
from .run_state import RunState
from .table import CAPPED, PAUSED, Reason

Need = Literal["driver", "decision", "higher-limit", "message", "resume"]

# Pauses that last until a person resumes or requeues the run.
UNTIL_RESUMED = ("requested", "crashed")
# Endings that asking again would only repeat. `None` is that of a finished run.
UNTIL_MESSAGE = (None, "refusal", "cancelled")
WAYS_ON = {
    "approval": "Approve or deny each call in `pending`, then resume",
    "in-doubt": "Find out what happened, resolve each call in `pending`, then resume",
    "requested": "Resume it",
    "crashed": "Find out why, then resume or requeue it",
    "context": "Resume it with a shorter message, fork it before the oversized step, or adopt a set-up that fits",
    "api-error": "Resume it once the cause is gone",
    "refusal": "Resume it with a new message, or adopt another model",
    "protocol": "Resume it to ask again",
    "invalid-output": "Resume it to ask again",
    "early-answer": "Resume it to ask again, with a message if it needs to know more",
    "blocked": "Resume it to ask again",
    "cancelled": "Resume it with a new message",
    None: "Resume it with a message to go on",
}


def needs(run: RunState) -> Need:
    """What must come next. Any `driver` may go on unasked; a `resume` is one that a person asks for."""
    if not run.at_rest:
        return "driver"
    if run.state == PAUSED:
        is_until_resumed = run.reason in UNTIL_RESUMED
        if run.pending and (is_until_resumed or not any(call.child_changed for call in run.calls)):
            return "decision"
        return "resume" if is_until_resumed else "driver"
    if run.state == CAPPED:
        if run.reason == "context":
            return "driver" if run.inbox.has_news else "resume"
        return "higher-limit" if limit_reached(run) else "driver"
    if run.inbox.has_news:
        return "driver"
    return "message" if run.reason in UNTIL_MESSAGE else "resume"


def is_due(run: RunState) -> bool:
    """Whether a driver that no person has sent, such as a worker, should take the run up."""
    if run.at_rest and run.steering.held:
        return False
    need = needs(run)
    return need == "driver" or (run.steering.requeued and need != "message")


def is_outage(run: RunState) -> bool:
    """Whether the run failed on something that time may mend."""
    return run.reason == "api-error" and run.tries.outage and not run.steering.held


def is_decided(run: RunState) -> bool:
    """Whether the run paused for calls that have all been decided since."""
    return run.reason in ("approval", "in-doubt") and not run.pending


def waiting_reason(reasons: Iterable[str]) -> Reason | None:
    """Why a run pauses, from why each of its calls waits. A doubt is the more urgent."""
    found = set(reasons)
    if "in-doubt" in found:
        return "in-doubt"
    return "approval" if "approval" in found else None


def way_on(run: RunState) -> str:
    if not run.at_rest:
        return "Resume it unless it is still live"
    if reason := waiting_reason(call.reason for call in run.pending):
        return WAYS_ON[reason]
    need = needs(run)
    if need == "higher-limit" and (cap := limit_reached(run)):
        if cap.is_of_phase:
            return "Resume it with a message, or adopt a higher max_steps for the phase"
        return f"Resume it with a higher {cap.reason.replace('-', '_')}"
    return "Resume it" if need == "driver" else WAYS_ON[run.reason]


def explanation(run: RunState, other_way_on: str | None = None) -> str:
    reason = f" ({run.reason})" if run.reason else ""
    detail = "its calls have been decided" if is_decided(run) else run.detail
    because = f": {detail.rstrip('.')}" if detail else ""
    phase = f" in the phase {run.phase!r}" if run.phase else ""
    notes = len(run.notes)
    unread = f" It has {notes} unread message{'s' * (notes > 1)}." if notes else ""
    return f"Run {run.id!r} is {run.state}{reason}{phase}{because}.{unread} {other_way_on or way_on(run)}."
