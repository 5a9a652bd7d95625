"""The part of the fold that takes in what comes from outside the run's driver."""

from . import events as ev
from . import history
from .fold_calls import deadline_after, revoke_approval
from .run_state import RunState
from .table import PAUSED, WORKING


def noted(run: RunState, event: ev.Noted) -> None:
    run.inbox.receive(event.message, run.progress.seq, is_note=True)
    run.steering.held = bool(event.held)


def pause_requested(run: RunState, event: ev.PauseRequested) -> None:
    run.steering.pause_requested = run.state in (*WORKING, PAUSED)
    run.steering.held = True


def cancel_requested(run: RunState, event: ev.CancelRequested) -> None:
    run.steering.cancel_requested = True
    run.inbox.has_news = False
    del run.inbox.queued[: event.withdrawn or 0]


def limits_changed(run: RunState, event: ev.LimitsChanged) -> None:
    run.limits = run.limits.changed(event.limits)
    run.steering.held = bool(event.held)


def requeued(run: RunState, event: ev.Requeued) -> None:
    run.steering.submitted = True
    run.steering.requeued = True
    run.steering.is_idle_copy = False
    run.steering.held = False


def child_changed(run: RunState, event: ev.ChildChanged) -> None:
    for call in run.calls:
        if call.child == event.child and call.status == "suspended":
            call.child_pending = event.pending
            call.child_changed |= not event.pending
        elif call.child == event.child and call.status == "started":
            call.child_changed = True


def _copied(run: RunState, event: ev.Copied) -> None:
    run.parent = event.parent
    # New keys: the original's later calls may be different ones at the same steps.
    run.origin.nonce = event.nonce
    # Neither a worker nor `resume --all` takes a copy up.
    run.steering.is_idle_copy = True
    run.steering.submitted = False
    run.steering.requeued = False
    if (leaving := run.course.leaving) and leaving.status == "approved":
        leaving.status = "gated"
        leaving.deadline = deadline_after(event, leaving.approval_timeout)
    for row in event.ruling.call_rows:
        if row.trigger == "copy":
            run.calls[row.position].is_copied = True
            revoke_approval(run.calls[row.position])


def loaded(run: RunState, event: ev.Loaded) -> None:
    _copied(run, event)
    run.origin.redacted |= event.redacted


def forked(run: RunState, event: ev.Forked) -> None:
    _copied(run, event)
    run.forked_from = run.id
    run.id = event.run_id
    run.created_at = event.at
    run.effects_after_fork = event.effects
    run.steering.pause_requested = False
    run.steering.cancel_requested = False
    if event.results and not run.calls and run.messages:  # The results have joined the history already.
        run.messages = [*run.messages[:-1], history.with_results(run.messages[-1], event.results)]
