"""The fold: a run is its events, applied in order.

It decides nothing. It reads no table, bound, clock or price list, and has no words of its own: each event brings its
ruling. What it does with a saved event must never change, and the golden files hold it to that.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import events as ev
from . import fold_controls, fold_phases, fold_replies, history, keys
from .call import Call
from .errors import IllegalTransition
from .fold_calls import find_call, move_calls
from .fold_replies import replace_history
from .parts import Course, EarlierCalls, Inbox, Origin, Progress, Queued, Steering, Window
from .ruling import RowTaken
from .run import Run
from .run_state import RunState
from .table import AWAITING, DISPATCHING, FAILED, FINISHED, PAUSED, WORKING, Reason, State

# What folding a journal that stateloop did not write can raise.
MALFORMED = (IllegalTransition, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
# Working time is the time between a driver's own events. These others can follow any length of rest.
AFTER_REST = (ev.Control, ev.Resumed, ev.Adopted, ev.Stopped)


class Moment(NamedTuple):
    """An event that has been folded, with what it touched."""

    event: ev.Event
    step: int = 0
    source: State = AWAITING
    """The run's state before it."""
    call: Call | None = None
    """The call that it was about, if that was still open."""
    phase: str | None = None
    """The run's phase before it."""

    @property
    def row(self) -> RowTaken | None:
        return self.event.ruling.row


def begin(event: ev.Event) -> Run[Any]:
    """The run as its first event leaves it."""
    if not isinstance(event, ev.Started):
        raise IllegalTransition(f"a journal begins with 'started', not '{event.type}'")
    inherited = event.unsettled_keys or {}
    table = event.setup.phase_table
    earlier = event.history or []
    origin = Origin(event.nonce, bool(event.has_deps))
    origin.data_digest = keys.digest_if_any(event.data)
    origin.history_digest = keys.digest_if_any(earlier)
    return Run(
        id=event.run_id,
        agent=event.agent,
        parent=event.parent,
        created_at=event.at,
        updated_at=event.at,
        limits=event.limits,
        setup=event.setup,
        prompt=event.prompt,
        messages=[*earlier, history.user(event.prompt)],
        # After a history, the prompt is a follow-up like any other.
        inbox=Inbox(opening=earlier[0]["content"], quotes=[event.prompt]) if earlier else Inbox(),
        phase=table.start if table else None,
        data=event.data or {},
        tags=event.tags or {},
        course=Course(is_announced=table is None),
        origin=origin,
        progress=Progress(clock=event.at),
        steering=Steering(submitted=bool(event.submitted)),
        window=Window(event.window),
        earlier=EarlierCalls(unsettled_keys=dict(inherited), inherited_keys=inherited),
    )


def apply(run: RunState, event: ev.Event) -> Moment:
    """Change `run` in place by one event."""
    ruling = event.ruling
    source = run.state
    phase = run.phase
    call = None
    _keep_time(run, event)
    if ruling.row:
        _take_row(run, ruling.row, ruling.detail)
    if isinstance(event, ev.AboutCall):
        call = find_call(run, event)
        _check_call_rows(call, event)
    else:
        HANDLERS[type(event)](run, event)
    if ruling.leaving_call is not None:
        fold_phases.begin_leaving(run, event, ruling.leaving_call)
    if ruling.call_rows:
        move_calls(run, event)
        run.earlier.shown_ids |= dict.fromkeys(ruling.shown_ids)
    if ruling.key_changes:
        changed = run.earlier.unsettled_keys | ruling.key_changes
        run.earlier.unsettled_keys = {entry: key for entry, key in changed.items() if key is not None}
    if run.state in ((AWAITING, FINISHED) if run.calls else (DISPATCHING,)):
        raise IllegalTransition(f"'{event.type}' leaves the run {run.state} with {len(run.calls)} open calls")
    return Moment(event, event.step if isinstance(event, ev.AboutCall) else run.steps, source, call, phase)


def fold(events: Iterable[ev.Event]) -> Run[Any]:
    """The run that a whole journal makes."""
    rest = iter(events)
    run = begin(next(rest))
    for event in rest:
        apply(run, event)
    return run


def _keep_time(run: RunState, event: ev.Event) -> None:
    progress = run.progress
    progress.seq += 1
    run.updated_at = event.at
    if not isinstance(event, AFTER_REST):
        if event.at > progress.clock and run.state in WORKING:
            run.seconds += event.at - progress.clock
        progress.clock = event.at


def _check_call_rows(call: Call | None, event: ev.AboutCall) -> None:
    rows = event.ruling.call_rows
    if (rows or isinstance(event, ev.Plan)) and not (call and [row.position for row in rows] == [call.position]):
        raise IllegalTransition(f"'{event.type}' names no open call")


def _take_row(run: RunState, row: RowTaken, detail: str | None) -> None:
    if row.source != run.state:
        raise IllegalTransition(f"'{row.trigger}' was taken from the state '{row.source}', not '{run.state}'")
    if row.dest != row.source or row.dest in WORKING:
        edge = row.source + " " + row.dest
        run.progress.edges[edge] = run.progress.edges.get(edge, 0) + 1
    run.state = row.dest
    if row.dest not in WORKING and row.trigger != "resume":
        _come_to_rest(run, row.reason, detail)


def _come_to_rest(run: RunState, reason: Reason | None, detail: str | None) -> None:
    run.reason = reason
    run.detail = detail
    run.steering.pause_requested = False
    run.steering.requeued = False
    run.tries.crashes = 0
    if run.state != PAUSED and reason != "api-error":
        run.inbox.follow_up = None
        run.turn.last_answer = False
    if run.state == FAILED and reason != "cancelled":
        run.inbox.has_news = False  # Only a message that is sent afterwards revives the run.
    if reason in ("refusal", "cancelled"):
        run.turn.abandoned = True
        run.window.summary_cut = None


def _begin_turn(run: RunState) -> None:
    run.turn.began = run.steps
    run.tries.cut_at_tokens = 0
    run.tries.repeats = []


def _started(run: RunState, event: ev.Started) -> None:
    raise IllegalTransition("a run is started only once")


def _resumed(run: RunState, event: ev.Resumed) -> None:
    run.limits = (event.agent_limits or run.limits).changed(event.limits or {})
    run.progress.clock = event.at
    run.steering.requeued = False
    run.steering.held = False
    run.steering.is_idle_copy = False
    run.origin.has_deps |= bool(event.has_deps)
    run.tries.crashes = event.crashes or 0
    if event.window:
        run.window.size = event.window
        run.window.must_shrink = False
    for call in run.calls:
        call.child_changed = False
    if event.unsettled_keys is not None:
        run.earlier.abandoned_children = []
    if event.message is not None:
        run.inbox.receive(event.message, run.progress.seq)
        run.inbox.follow_up = event.message
        run.inbox.follow_up_seq = run.progress.seq
    if event.message is not None or event.begins_turn:
        _begin_turn(run)
    if event.last_answer is False:
        run.inbox.queued = [message for message in run.inbox.queued if message.from_user]
        run.turn.last_answer = False
    if event.ruling.words is not None:
        run.inbox.queued.append(Queued(event.ruling.words, from_user=False))
        run.turn.last_answer = True
    if event.ruling.row and not run.at_rest:
        run.reason = None
        run.detail = None
        run.stop_details = None
        run.inbox.has_news = False
        run.tries.start_afresh()


def _adopted(run: RunState, event: ev.Adopted) -> None:
    messages = history.without_system_messages(run.messages) if event.drops_notices else list(run.messages)
    replace_history(run, history.without_thinking(messages) if event.dropped_thinking else messages)
    fold_phases.adopt_phases(run, event)
    if event.setup.tools != run.setup.tools:
        run.turn.container = None
    for call in run.calls:
        call.began_unsafe |= call.may_have_run and call.name not in run.setup.idempotent
    run.setup = event.setup
    run.window.size = event.window
    run.tries.cut_at_tokens = 0
    run.inbox.has_news |= run.reason == "refusal"


def _delivered(run: RunState, event: ev.Delivered) -> None:
    inbox = run.inbox
    turn = run.turn
    if turn.server_calls:  # The turn was abandoned, or this would have waited for their results.
        replace_history(run, history.without_server_calls(run.messages, turn.server_calls))
    for message in inbox.queued:
        run.messages = history.with_user_message(run.messages, message.content)
    inbox.quotes += inbox.from_user
    for index in sorted(event.ruling.unquoted, reverse=True):
        del inbox.quotes[index]
    inbox.queued = []
    inbox.has_news = False
    turn.server_calls = []
    turn.unfinished = False
    turn.answered = False
    if event.begins_turn:
        _begin_turn(run)


def _note_replaced(run: RunState, event: ev.NoteReplaced) -> None:
    queued = run.inbox.queued
    queued[[message.note for message in queued].index(event.note)] = Queued(event.message)


def _summary_planned(run: RunState, event: ev.SummaryPlanned) -> None:
    run.window.summary_cut = event.cut
    run.window.summary_clip = event.clip
    run.window.summary_request = history.text_of(event.ruling.words or "")


def _stopped(run: RunState, event: ev.Stopped) -> None:
    reason = event.row.reason
    run.detail = event.detail
    run.tries.outage = reason == "api-error"
    if reason == "cancelled":
        run.steering.cancel_requested = False
        fold_phases.reopen_exit(run)


HANDLERS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.Replied: fold_replies.replied,
    ev.RequestFailed: fold_replies.request_failed,
    ev.RequestDropped: fold_replies.request_dropped,
    ev.Started: _started,
    ev.Resumed: _resumed,
    ev.Adopted: _adopted,
    ev.Delivered: _delivered,
    ev.SummaryPlanned: _summary_planned,
    ev.Repaired: fold_replies.repaired,
    ev.Stopped: _stopped,
    ev.NoteReplaced: _note_replaced,
    ev.Moved: fold_phases.moved,
    ev.Stayed: fold_phases.stayed,
    ev.ExitGated: fold_phases.exit_gated,
    ev.ExitDecided: fold_phases.exit_decided,
    ev.Announced: fold_phases.announced,
    ev.Noted: fold_controls.noted,
    ev.PauseRequested: fold_controls.pause_requested,
    ev.CancelRequested: fold_controls.cancel_requested,
    ev.LimitsChanged: fold_controls.limits_changed,
    ev.Requeued: fold_controls.requeued,
    ev.ChildChanged: fold_controls.child_changed,
    ev.Loaded: fold_controls.loaded,
    ev.Forked: fold_controls.forked,
}
