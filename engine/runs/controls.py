"""What people do to a run from outside: decide its calls, pause it, cancel it."""

import getpass
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from ...states import events as ev
from ...states.call import PENDING_REASONS, Call, Pending
from ...states.errors import InvalidDecision, InvalidInput, RunNotFound
from ...states.history import Content, Json
from ...states.readiness import UNTIL_RESUMED, is_due, is_outage, needs
from ...states.run import Run
from ...states.table import FINISHED, PAUSED
from ..journal.append import amend, amend_within
from ..journal.reader import Reading
from ..store import Store
from ..store.connection import Connection

Waiting = Literal["gated", "in-doubt", "waiting"]
STATUSES = {reason: status for status, reason in PENDING_REASONS.items()}
NONE_WAITING = {"gated": "needs approval", "in-doubt": "is in doubt", "waiting": "waits for an answer"}
NOT_WAITING = {
    "gated": "is waiting for approval; approve or deny it",
    "in-doubt": "is in doubt; resolve it",
    "waiting": "is waiting; answer or signal it",
    "answered": "has been answered already",
    "started": "is running",
    "suspended": "is a sub-agent; decide the calls that it is waiting on",
    "queued": "needs no decision, or has been decided already",
    "done": "has been decided or has ended already",
}


def who(by: str | None) -> str | None:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def is_past(deadline: float | None) -> bool:
    return deadline is not None and deadline <= time.time()


def only_pending(run: Run[Any], waiting: Waiting) -> Pending:
    """The one call that waits in this way."""
    found = [call for call in run.pending if call.reason == PENDING_REASONS[waiting]]
    if not found:
        others = [f"Call {call.id!r} {NOT_WAITING[STATUSES[call.reason]]}." for call in run.pending[:3]]
        raise InvalidDecision(" ".join([f"No call of run {run.id!r} {NONE_WAITING[waiting]}.", *others]))
    if len(found) > 1:
        listed = ", ".join(f"{call.id!r} ({call.name})" for call in found)
        raise InvalidDecision(f"Run {run.id!r} has several calls waiting for that. Name one: {listed}.")
    return found[0]


def decide(
    store: Store,
    run_id: str,
    named: str | None,
    waiting: Waiting,
    step: int | None,
    make: Callable[[Run[Any], Call], ev.Control],
    notes: int | None = None,
    make_for_exit: Callable[[str], ev.Control] | None = None,
) -> Run[Any]:
    """Append `make`'s event to whichever run of the family holds the call, and return the named run.

    `step` and `notes` are what the person saw: the run's step, and how many unread notes the call had.
    `make_for_exit` is for a move that waits, and gets the phase that it leads to.
    """
    if not isinstance(named, str | None):
        raise InvalidInput("Name the call by its id, such as `run.pending[0].id`.")
    descent: list[tuple[str, str]] = []

    def choose(run: Run[Any], live: bool) -> list[ev.Control]:
        if step is not None and step != run.steps:
            raise InvalidDecision(f"Run {run.id!r} has moved on since step {step}. Look at it again.")
        call_id = only_pending(run, waiting).id if named is None else named
        seen = next((call for call in run.pending if call.id == call_id), None)
        if seen and is_past(seen.deadline):
            raise InvalidDecision(f"Call {call_id!r} of run {run.id!r} has passed its deadline, and so has timed out.")
        if seen and notes is not None and len(seen.notes) > notes:
            raise InvalidDecision(f"A note has been sent to run {run.id!r} since you looked. Read it, then decide.")
        if (leaving := run.course.leaving) and leaving.id == call_id and leaving.status == "gated":
            if make_for_exit is None:
                raise InvalidDecision(f"Call {call_id!r} of run {run.id!r} {NOT_WAITING['gated']}.")
            return [make_for_exit(leaving.to or "")]
        for call in run.calls:
            if call.child and call_id.startswith(f"{call.id}/"):
                descent.append((call.child, call_id.removeprefix(f"{call.id}/")))
                return []
            if call.pending_id == call_id:
                orphaned = call.status == "started" and not live and not call.child
                status = "in-doubt" if orphaned else call.status
                if status != waiting:
                    raise InvalidDecision(f"Call {call_id!r} of run {run.id!r} {NOT_WAITING[status]}.")
                return [make(run, call)]
        pending = ", ".join(repr(call.id) for call in run.pending) or "none"
        raise InvalidDecision(
            f"Run {run.id!r} has no open call {call_id!r}; it is unknown or decided already. Pending: {pending}."
        )

    def then(tables: Connection, run: Run[Any]) -> None:
        if not descent:
            tell_ancestors(store, tables, run)

    run = amend(store, run_id, choose, then)
    if descent:
        decide(store, *descent[0], waiting, None, make, None, make_for_exit)
        return Reading(store, run_id).run
    return run


def retry_of(run: Run[Any], call: Call, by: str | None) -> ev.RetryAllowed:
    return ev.RetryAllowed(step=run.steps, position=call.position, by=by, next_id=f"{call.id}~try{call.attempts + 1}")


def tell_ancestors(store: Store, tables: Connection, child: Run[Any]) -> None:
    """A parent shows what its sub-agents wait for, and goes on when they can.

    It is told in the transaction that changed the child, so that no crash can leave it asleep.
    """

    def choose(parent: Run[Any], live: bool) -> list[ev.Control]:
        is_open = any(call.child == child.id and call.status != "done" for call in parent.calls)
        can_go_on = needs(child) == "driver" and all(call.reason == "waiting" for call in child.pending)
        return [ev.ChildChanged(child=child.id, pending=() if can_go_on else tuple(child.pending))] if is_open else []

    if child.parent and child.at_rest:
        tell_ancestors(store, tables, amend_within(store, tables, child.parent, choose))


def unread_around(store: Store, run: Run[Any]) -> list[str]:
    """The unread messages that bear on a run's calls: its own, its sub-agents' and its ancestors'."""
    notes = _unread_below(store, run)
    member = run
    while member.parent:
        member = Reading(store, member.parent).run
        notes = member.unread + notes
    return notes


def _unread_below(store: Store, run: Run[Any]) -> list[str]:
    notes = run.unread
    for call in run.calls:
        if call.child and call.status != "done":
            with suppress(RunNotFound):  # It has not started yet.
                notes += _unread_below(store, Reading(store, call.child).run)
    return notes


def send(store: Store, run_id: str, message: Content, message_id: str | None, by: str | None) -> Run[Any]:
    def choose(run: Run[Any], live: bool) -> list[ev.Control]:
        return [ev.Noted(message=message, message_id=message_id, held=_stays_held(run), by=by)]

    def then(tables: Connection, run: Run[Any]) -> None:
        if run.pending:
            tell_ancestors(store, tables, run)

    return amend(store, run_id, choose, then)


def set_limits(store: Store, run_id: str, changes: Json, by: str | None) -> Run[Any]:
    return amend(store, run_id, lambda run, live: [ev.LimitsChanged(limits=changes, held=_stays_held(run), by=by)])


def _stays_held(run: Run[Any]) -> bool | None:
    """Only a resume or a requeue ends a pause."""
    return run.steering.held or None


def pause(store: Store, run_id: str, by: str | None) -> Run[Any]:
    def choose(run: Run[Any], live: bool) -> list[ev.Control]:
        can_move = is_due(run) or is_outage(run) or (run.state == PAUSED and run.reason not in UNTIL_RESUMED)
        return [ev.PauseRequested(by=by)] if can_move else []

    return amend(store, run_id, choose)


def cancel(store: Store, run_id: str, by: str | None, unless_finished: bool = False) -> Run[Any]:
    def choose(run: Run[Any], live: bool) -> list[ev.Control]:
        is_over = needs(run) == "message" and run.reason != "refusal"
        if is_over and run.state == FINISHED and not unless_finished:
            raise InvalidDecision(f"Run {run.id!r} has finished, so there is nothing to cancel.")
        return [] if is_over else [ev.CancelRequested(by=by, withdrawn=len(run.inbox.queued) or None)]

    run = amend(store, run_id, choose, None if unless_finished else partial(tell_ancestors, store))
    cancel_children(store, run_id, by)
    return run


def cancel_children(store: Store, run_id: str, by: str | None = None) -> None:
    children: list[str] = store.read(lambda tables: tables.children(run_id), [])
    for child in children:
        cancel(store, child, by, unless_finished=True)
