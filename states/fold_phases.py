"""The part of the fold that follows a run from phase to phase."""

from . import events as ev
from . import history
from .errors import IllegalTransition
from .fold_calls import deadline_after
from .parts import Leaving
from .phase_table import MOVE_TO
from .run_state import RunState


def begin_leaving(run: RunState, event: ev.Event, position: int) -> None:
    call = run.calls[position]
    leaving = Leaving(f"exit-{run.steps}-{position}", call.id, call.idempotency_key)
    if call.name == MOVE_TO:
        leaving.to = call.input.get("phase")
    else:
        leaving.after = call.name
    if isinstance(event, ev.Forked):
        leaving.result = (event.results or {})[position]
    elif isinstance(event, ev.Outcome) and not event.is_error:
        leaving.result = event.original or event.content
    run.course.leaving = leaving


def _leaving(run: RunState, event: ev.Event) -> Leaving:
    if run.course.leaving is None:
        raise IllegalTransition(f"'{event.type}' follows no call that could take an exit")
    return run.course.leaving


def moved(run: RunState, event: ev.Moved) -> None:
    _leaving(run, event)
    if event.phase != run.phase or event.to not in run.phase_table.next_after(event.phase):
        raise IllegalTransition(f"the run is in the phase {run.phase!r}, which has no such exit to {event.to!r}")
    course = run.course
    counts = course.moves.setdefault(event.phase, {})
    counts[event.to] = counts.get(event.to, 0) + 1
    course.leaving = None
    course.left = event.phase
    course.entered_at = run.steps
    course.is_announced = False
    run.phase = event.to
    run.window.size = event.window or run.window.size


def stayed(run: RunState, event: ev.Stayed) -> None:
    _leaving(run, event)
    run.course.leaving = None
    if event.error:
        run.course.held_at = run.steps


def exit_gated(run: RunState, event: ev.ExitGated) -> None:
    leaving = _leaving(run, event)
    leaving.to = event.to
    leaving.status = "gated"
    leaving.approval_timeout = event.timeout
    leaving.deadline = deadline_after(event, event.timeout)


def exit_decided(run: RunState, event: ev.ExitDecided) -> None:
    leaving = _leaving(run, event)
    leaving.status = "approved"
    leaving.deadline = None
    if not event.approved:
        run.course.leaving = None
        run.course.held_at = run.steps
        run.course.remark = history.text_of(event.ruling.words or "")
        run.course.is_announced = False


def reopen_exit(run: RunState) -> None:
    """The call did succeed, so its exit is not forgotten. It is decided afresh if the run goes on."""
    if leaving := run.course.leaving:
        leaving.status = "undecided"


def announced(run: RunState, event: ev.Announced) -> None:
    course = run.course
    course.notice = {"role": "system" if run.hides_tools else "user", "content": event.ruling.words}
    course.is_announced = True
    course.remark = ""
    run.messages = history.before_system_message(run.messages)
    run.messages.append(course.notice)


def adopt_phases(run: RunState, event: ev.Adopted) -> None:
    """Before the run takes the new set-up."""
    table = event.setup.phase_table
    if table != run.setup.phase_table or event.drops_notices:
        run.course.is_announced = False
        reopen_exit(run)
    if table is None:
        run.phase = None
        run.course.leaving = None
    elif run.phase is None:
        run.phase = table.start
        run.course.entered_at = run.steps
    if table is None or run.course.left not in table.phases:
        run.course.left = None
