"""Can a run go on? `needs` is the one answer, and workers, resumes, the CLI and the inspector all go by it."""

from collections.abc import Iterable
from typing import Literal

from .caps import budget_reached, limit_reached
from .run_state import RunState
from .table import CAPPED, PAUSED, Reason

Need = Literal["driver", "decision", "higher-limit", "message", "resume"]

# Pauses that last until a person resumes or requeues the run.
UNTIL_RESUMED = ("requested", "crashed")
# Endings that asking again would only repeat. `None` is that of a finished run.
UNTIL_MESSAGE = (None, "refusal", "cancelled")
BY_URGENCY: tuple[Reason, ...] = ("in-doubt", "approval", "waiting")
WAYS_ON = {
    "approval": "Approve or deny each call in `pending`, then resume",
    "in-doubt": "Find out what happened, resolve each call in `pending`, then resume",
    "waiting": "Resume it once each call in `pending` has its answer or its signal, or has reached its deadline",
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
    """What must come next. Any `driver` may go on unasked; a `resume` is one that a person asks for.

    A `decision` is anything from outside that ends a call in `pending`.
    """
    if not run.at_rest:
        return "driver"
    if run.state == PAUSED:
        if run.reason in UNTIL_RESUMED:
            return "decision" if _needs_deciding(run) else "resume"
        has_changed = is_decided(run) or any(call.child_changed for call in run.calls)
        return "decision" if run.pending and not has_changed else "driver"
    if run.state == CAPPED:
        if run.reason == "context":
            return "driver" if run.inbox.has_news else "resume"
        return "higher-limit" if limit_reached(run) and not has_new_turn(run) else "driver"
    if run.inbox.has_news:
        return "driver"
    return "message" if run.reason in UNTIL_MESSAGE else "resume"


def has_new_turn(run: RunState) -> bool:
    """Whether a message has been sent to a run that only a limit of its last turn had stopped."""
    is_of_turn = run.reason in ("max-steps", "max-tokens", "max-repeats") and not budget_reached(run)
    return is_of_turn and run.inbox.has_news and bool(run.unread)


def is_due(run: RunState) -> bool:
    """Whether a driver that no person has sent, such as a worker, should take the run up."""
    if run.at_rest and run.steering.held:
        return False
    need = needs(run)
    return need == "driver" or (run.steering.requeued and need != "message")


def next_deadline(run: RunState) -> float | None:
    return min((call.deadline for call in run.pending if call.deadline is not None), default=None)


def due_at(run: RunState) -> float | None:
    """The time from which a worker has something to do for the run, if nothing else happens to it."""
    if run.parent or run.steering.is_idle_copy:
        return None
    if is_due(run):
        return run.updated_at
    return None if run.steering.held or run.reason in UNTIL_RESUMED else next_deadline(run)


def is_outage(run: RunState) -> bool:
    """Whether the run, or a sub-agent beside its wait, failed on something that time may mend."""
    if run.reason == "waiting":
        has_failed = any(call.status == "suspended" and call.child_reason == "api-error" for call in run.calls)
    else:
        has_failed = run.reason == "api-error" and run.tries.outage
    return has_failed and not run.steering.held


def is_decided(run: RunState) -> bool:
    """Whether what the run paused for has come. After a decision, other calls may run while a wait goes on."""
    if run.reason == "waiting":
        return not run.pending
    return run.reason in ("approval", "in-doubt") and not _needs_deciding(run)


def _needs_deciding(run: RunState) -> bool:
    return any(call.reason != "waiting" for call in run.pending)


def waiting_reason(reasons: Iterable[str]) -> Reason | None:
    """Why a run pauses: the most urgent of the reasons for which its calls wait."""
    found = set(reasons)
    return next((reason for reason in BY_URGENCY if reason in found), None)


def way_on(run: RunState) -> str:
    if not run.at_rest:
        return "Resume it unless it is still live"
    need = needs(run)
    reason = waiting_reason(call.reason for call in run.pending)
    if reason and (reason != "waiting" or need == "decision"):
        return WAYS_ON[reason]
    if need == "higher-limit" and (cap := limit_reached(run)):
        if cap.is_of_phase:
            return "Resume it with a message, or adopt a higher max_steps for the phase"
        return f"Resume it with a higher {cap.reason.replace('-', '_')}"
    return "Resume it" if need == "driver" else WAYS_ON[run.reason]


def explanation(run: RunState, other_way_on: str | None = None) -> str:
    reason = f" ({run.reason})" if run.reason else ""
    over = "its wait is over" if run.reason == "waiting" else "its calls have been decided"
    detail = over if is_decided(run) else run.detail
    because = f": {detail.rstrip('.')}" if detail else ""
    phase = f" in the phase {run.phase!r}" if run.phase else ""
    notes = len(run.notes)
    unread = f" It has {notes} unread message{'s' * (notes > 1)}." if notes else ""
    return f"Run {run.id!r} is {run.state}{reason}{phase}{because}.{unread} {other_way_on or way_on(run)}."
