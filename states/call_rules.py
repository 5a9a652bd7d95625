"""The part of a ruling that concerns open calls: the rows that they take, and what becomes of their keys."""

from collections.abc import Iterable

from . import events as ev
from . import keys
from .call import Call
from .call_table import CallFact
from .fold_calls import find_call
from .keys import KeyChanges
from .phase_rules import why_refused
from .rulebook import Rulebook, Words
from .ruling import CallRowTaken, Ruling
from .run_state import RunState

TRIGGERS: dict[type[ev.AboutCall], str] = {
    ev.CallDispatched: "start",
    ev.CallEdited: "edit",
    ev.CallGated: "gate",
    ev.CallRefused: "refuse",
    ev.CallReturned: "return",
    ev.CallDoubted: "doubt",
    ev.CallWithdrawn: "withdraw",
    ev.CallSuspended: "suspend",
    ev.EndedLate: "return_late",
    ev.CallWaited: "wait",
    ev.WaitedLate: "wait_late",
    ev.Answered: "answer",
    ev.AnswerPassed: "pass",
    ev.TimedOut: "time_out",
    ev.Approved: "approve",
    ev.Denied: "deny",
    ev.Resolved: "resolve",
    ev.RetryAllowed: "retry",
}
# After these, a person may know the call by its id.
SHOWING_TRIGGERS = ("suspend", "resolve", "retry")
SHOWN_STATUSES = ("gated", "in-doubt", "waiting")


def rule_on_calls(book: Rulebook, run: RunState, event: ev.Event) -> Ruling:
    ruling = Ruling()
    match event:
        case ev.AboutCall():
            _about_call(book, run, event, ruling)
        case ev.Resumed():
            ruling.key_changes |= event.unsettled_keys or {}
            _recover_all(book, run, ruling)
            if asks_last_answer(run, event):
                _abandon_all(book, run, book.words.out_of_room, ruling)
        case ev.Stopped(reason="cancelled"):
            _abandon_all(book, run, book.words.cancelled, ruling)
        case ev.ChildChanged(pending=()):
            waiting = [call for call in run.calls if call.child == event.child and call.status == "suspended"]
            ruling.call_rows = [_row(book, call, "wake") for call in waiting]
        case ev.Copied():
            _copy_all(book, run, event, ruling)
    if ruling.key_changes:
        ruling.key_changes |= keys.trim(run, ruling.key_changes, book.bounds.unsettled_keys)
    if ruling.call_rows:
        ruling.shown_ids = _newly_shown(run, ruling.call_rows, book.bounds.shown_ids)
    return ruling


def asks_last_answer(run: RunState, event: ev.Resumed) -> bool:
    return bool(event.last_answer) and not run.turn.last_answer


def may_repeat(run: RunState, call: Call) -> bool:
    """Whether the journal lets a call in doubt run again unasked. One that timed out may still be running."""
    return call.doubt in ("crash", "copied") and was_idempotent(run, call)


def was_idempotent(run: RunState, call: Call) -> bool:
    """By the set-up under which it ran, since an attempt runs the code of its day."""
    return call.name in run.setup.idempotent and not call.began_unsafe


def _row(book: Rulebook, call: Call, trigger: str, facts: Iterable[CallFact] = ()) -> CallRowTaken:
    return CallRowTaken(call.position, trigger, book.call_table.choose(call.status, trigger, facts).dest)


def _about_call(book: Rulebook, run: RunState, event: ev.AboutCall, ruling: Ruling) -> None:
    call = find_call(run, event)
    if call is None or _is_overtaken(call, event):
        return
    facts: list[CallFact] = ["safe to repeat"] if may_repeat(run, call) else []
    if call.wait and call.wait.is_hooked:
        facts.append("hooks must see it")
    # With no reason, it only used up its share of the budget. Or a person's decision overtook this report.
    if isinstance(event, ev.CallSuspended) and (event.reason is None or call.child_changed):
        facts.append("sub-agent may go on")
    row = _row(book, call, TRIGGERS[type(event)], facts)
    ruling.call_rows.append(row)
    if isinstance(event, ev.Approved) and event.input not in (None, call.input):
        row.words = book.words.edited
    if isinstance(event, ev.CallEdited):
        row.words = book.words.edited_by_hook
    if isinstance(event, ev.Denied):
        row.words = book.words.denied_because.format(why=event.why) if event.why else book.words.denied
    if isinstance(event, ev.Outcome) and call.edit_notice:
        row.notice_frame = book.shaping.notice_frame(event.content)
    if row.dest == "done":
        ruling.key_changes = _key_changes(run, call, event)
        is_error = isinstance(event, ev.CallReturned | ev.TimedOut) and event.is_error
        has_failed = is_error or isinstance(event, ev.CallRefused)
        if has_failed or run.tries.repeats:
            ruling.repeat_memory = book.bounds.repeat_memory


def _is_overtaken(call: Call, event: ev.AboutCall) -> bool:
    """Whether the call has gone on since the attempt that a late event tells of."""
    if isinstance(event, ev.WaitedLate) and call.wait:
        return True
    return isinstance(event, ev.EndedLate | ev.WaitedLate) and event.attempt != call.attempts


def _key_changes(run: RunState, call: Call, event: ev.AboutCall) -> KeyChanges:
    """For a call that an event closes. That a retry failed says nothing of the try before it."""
    changes: KeyChanges = {}
    if isinstance(event, ev.Resolved) or (isinstance(event, ev.Outcome) and event.has_succeeded):
        changes |= keys.settle(run, call)
    elif call.attempts > 1 if isinstance(event, ev.EndedLate) else call.doubt:
        changes |= keys.unsettle(run, call)
    if isinstance(event, ev.CallReturned):
        changes |= event.key_changes or {}
    return changes


def _recover_all(book: Rulebook, run: RunState, ruling: Ruling) -> None:
    """Whoever was running these calls is gone."""
    for call in run.calls:
        if call.status in ("started", "suspended"):
            row = _row(book, call, "recover", ["sub-agent"] if call.child else [])
            row.words = book.words.process_stopped if row.dest == "in-doubt" else None
            ruling.call_rows.append(row)


def _abandon_all(book: Rulebook, run: RunState, sentence: str, ruling: Ruling) -> None:
    for call in run.calls:
        if call.status != "done":
            row = _row(book, call, "abandon")
            row.words = sentence.format(outcome=_how_far(book.words, call))
            ruling.call_rows.append(row)
            if call.may_have_run:
                ruling.key_changes |= keys.unsettle(run, call)


def _how_far(words: Words, call: Call) -> str:
    if call.wait:
        return words.was_answered if call.status == "answered" else words.was_waiting
    return words.may_have_run if call.may_have_run else words.never_started


def _copy_all(book: Rulebook, run: RunState, event: ev.Copied, ruling: Ruling) -> None:
    is_load = isinstance(event, ev.Loaded)
    for call in run.calls:
        # A load brings the sub-agents' journals with it. A fork does not.
        if call.status == "done" or call.wait or (call.child and is_load):
            continue
        facts: list[CallFact] = ["needed approval"] if call.approved or call.status == "gated" else []
        if call.may_have_run or (is_load and call.name not in run.setup.idempotent and not why_refused(run, call)):
            facts.append("original may have run it")
        row = _row(book, call, "copy", facts)
        if row.dest == "in-doubt":
            row.words = call.detail or book.words.original_may_have_run
        ruling.call_rows.append(row)
    if isinstance(event, ev.Forked) and run.calls:
        for position, content in (event.results or {}).items():
            row = _row(book, run.calls[position], "replace")
            row.notice_frame = book.shaping.notice_frame(content)
            ruling.call_rows.append(row)


def _newly_shown(run: RunState, rows: list[CallRowTaken], most: int) -> list[str]:
    known = run.earlier.shown_ids
    ids = [run.calls[row.position].id for row in rows if row.dest in SHOWN_STATUSES or row.trigger in SHOWING_TRIGGERS]
    return [call_id for call_id in ids if call_id not in known] if len(known) < most else []
