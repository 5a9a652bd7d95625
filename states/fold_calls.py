"""The part of the fold that follows each call from the reply that made it to its one result."""

import json

from . import data, history, keys
from . import events as ev
from .call import Call
from .errors import IllegalTransition
from .history import Content, Json
from .parts import Repeat
from .ruling import CallRowTaken, NewCall
from .run_state import RunState
from .usage import Spent


def find_call(run: RunState, event: ev.AboutCall) -> Call | None:
    """The open call that an event is about. An outcome can arrive after something else has closed it."""
    if event.step == run.steps and event.position < len(run.calls):
        call = run.calls[event.position]
        if call.status != "done":
            return call
    return None


def open_calls(run: RunState, blocks: list[Json], names: list[NewCall]) -> None:
    run.calls = [
        Call(named.id, block["name"], block["input"], position, named.idempotency_key, block)
        for position, (block, named) in enumerate(zip(blocks, names, strict=True))
    ]


def move_calls(run: RunState, event: ev.Event) -> None:
    """Take the call rows of an event's ruling. Once every call has a result, they join the history in call order."""
    for row in event.ruling.call_rows:
        call = run.calls[row.position]
        call.status = row.dest
        if isinstance(event, ev.AboutCall):
            _move_by_own_event(run, call, row, event)
        else:
            _move_with_run(run, call, row, event)
        if row.dest != "suspended":
            call.child_pending = ()
        if row.dest not in ("gated", "waiting"):
            call.deadline = None
        if (row.dest == "done") != (call.result is not None):
            raise IllegalTransition(f"'{event.type}' cannot leave a call {row.dest}")
    # The last calls are the likeliest to be open still.
    if all(call.status == "done" for call in reversed(run.calls)):
        run.messages.append(history.user([call.result for call in run.calls if call.result]))
        run.calls = []


def _move_by_own_event(run: RunState, call: Call, row: CallRowTaken, event: ev.AboutCall) -> None:
    match event:
        case ev.CallDispatched():
            call.attempts += 1
            call.is_hooked = True
            call.child = event.child
            call.child_changed = False
        case ev.CallGated():
            call.is_hooked = bool(event.hooked)
            call.approval_timeout = event.timeout
            call.deadline = deadline_after(event, event.timeout)
        case ev.CallEdited():
            call.input = event.input
            call.edit_notice = row.words
            call.is_hooked = True
            call.is_hooks_edit = True
            call.approved = False  # What runs must be what a person saw.
        case ev.CallReturned():
            _charge(run, call, event.spent)
            _close(call, row, event.content, event.is_error)
            _count_repeat(run, call, event.content if event.is_error else None, event.ruling.repeat_memory)
            run.tries.crashes = 0
        case ev.CallRefused():
            _close(call, row, event.error, is_error=True)
            _count_repeat(run, call, event.error, event.ruling.repeat_memory)
            if call.doubt and run.phase and run.saved_phase.may_end_with(call.name):
                run.course.held_at = run.steps
        case ev.BeginsWait():
            call.wait = event.terms
            call.deadline = deadline_after(event, event.terms.timeout)
            run.tries.crashes = 0
        case ev.Answered() if row.dest == "answered":
            call.answer = event.original or event.content
        case ev.CallDoubted():
            call.doubt = event.doubt
            call.detail = event.error
        case ev.CallWithdrawn():
            call.attempts -= 1
        case ev.CallSuspended():
            _charge(run, call, event.spent)
            call.detail = event.detail
            call.child_reason = event.reason
            call.child_pending = event.pending
        case ev.Approved():
            call.approved = True
            if row.words is not None:
                call.input = event.input
                call.edit_notice = row.words
                call.is_hooked = False
                call.is_hooks_edit = False
        case ev.Denied():
            _close(call, row, row.words or "", is_error=True)
        case ev.Answered() | ev.AnswerPassed() | ev.TimedOut():
            _close(call, row, event.content, event.is_error)
            _count_repeat(run, call, event.content if event.is_error else None, event.ruling.repeat_memory)
        case ev.Resolved() | ev.EndedLate():
            _close(call, row, event.content, event.is_error)
            if isinstance(event, ev.EndedLate) and event.by:  # What `reconcile` has found is progress, like any result.
                run.tries.crashes = 0
        case ev.RetryAllowed():
            call.retry_id = event.next_id
    if isinstance(event, ev.Outcome | ev.BeginsWait) and event.changes:
        run.data = data.changed(run.data, event.changes)


def deadline_after(event: ev.Event, timeout: float | None) -> float | None:
    return None if timeout is None else event.at + timeout


def _move_with_run(run: RunState, call: Call, row: CallRowTaken, event: ev.Event) -> None:
    if row.dest == "in-doubt":
        call.doubt = (call.doubt or "copied") if isinstance(event, ev.Copied) else "crash"
        call.detail = row.words
        call.child = None
    elif row.dest == "gated":
        call.deadline = call.deadline or deadline_after(event, call.approval_timeout)
    elif row.dest == "done" and isinstance(event, ev.Forked):
        _close(call, row, (event.results or {})[row.position], is_error=False)
    elif row.dest == "done":
        _close(call, row, row.words or "", is_error=True)
        if call.child:
            run.earlier.abandoned_children.append(call.child)


def revoke_approval(call: Call) -> None:
    """A person's edit goes with it, unless the call may have run with those arguments."""
    call.approved = False
    if not (call.attempts or call.is_hooks_edit):
        call.is_hooked &= call.edit_notice is None
        call.input = call.block["input"]
        call.edit_notice = None


def _close(call: Call, row: CallRowTaken, content: Content, is_error: bool | None) -> None:
    if call.edit_notice:
        # Filled in only here, so that an export has the arguments in one place to redact.
        notice = call.edit_notice.replace("{arguments}", json.dumps(call.input, ensure_ascii=False))
        block = history.text_block(notice)
        content = [row.notice_frame | {"content": [block]} if row.notice_frame else block, *history.blocks_of(content)]
    call.result = {"type": "tool_result", "tool_use_id": call.block["id"], "content": content}
    if is_error:
        call.result["is_error"] = True
    if call.block.get("toolset_name"):
        call.result["toolset_name"] = call.block["toolset_name"]


def _count_repeat(run: RunState, call: Call, error: Content | None, memory: int | None) -> None:
    """A success ends every series of its tool. A failure counts once in each step."""
    if memory is None:
        return
    step = run.steps
    repeats = run.tries.repeats
    repeats[:] = [repeat for repeat in repeats if step - repeat.step <= memory]
    if error is None:
        repeats[:] = [repeat for repeat in repeats if repeat.tool != call.name]
        return
    same = keys.digest(call.name, error)
    repeat = next((repeat for repeat in repeats if repeat.error_digest == same), None)
    if repeat is None:
        repeats.append(Repeat(call.name, same, 1, step))
    elif repeat.step != step:
        repeat.count += 1
        repeat.step = step


def _charge(run: RunState, call: Call, spent: Spent | None) -> None:
    """A sub-agent reports its totals, so what it reported before is taken back."""
    if spent is None:
        return
    if before := call.child_spent:
        run.usage.add(before.usage, -1)
        add_cost(run, -(before.cost or 0.0), -before.cache_savings)
    add_spent(run, spent)
    call.child_spent = spent


def add_cost(run: RunState, cost: float | None, cache_savings: float) -> None:
    run.cost = None if cost is None or run.cost is None else run.cost + cost
    if cache_savings:
        run.cache_savings += cache_savings


def add_spent(run: RunState, spent: Spent | None) -> None:
    if spent:
        run.usage.add(spent.usage)
        add_cost(run, spent.cost, spent.cache_savings)
