"""The part of the fold that follows each call from the reply that made it to its one result."""

import json
from typing import Any

from . import events as ev
from . import keys
from .history import blocks_of, text_block, user
from .run import Call, Content, Json, Repeat, Run, Spent

# A failure that has not come back within this many steps is not a loop.
REPEAT_MEMORY_STEPS = 4
NEVER_STARTED = "This call was never started, and had no effect"
MAY_HAVE_RUN = "This call was started but its outcome is unknown; it may have taken effect"


def open_calls(run: Run[Any], blocks: list[Json], event: ev.Replied) -> None:
    calls: list[Call] = []
    ids: set[str] = set()
    new_ids = event.call_ids or {}
    for position, block in enumerate(blocks):
        call_id = new_ids.get(position) or (f"{block['id']}~{position}" if block["id"] in ids else block["id"])
        ids.add(call_id)
        key = keys.for_call(run, block, calls, event.v)
        calls.append(Call(call_id, block["name"], block["input"], position, key, block))
    run.calls = calls


def find(run: Run[Any], event: ev.AboutCall) -> Call | None:
    """The open call that an event is about. An outcome can arrive after something else has closed it."""
    if event.step == run.steps and 0 <= event.position < len(run.calls):
        call = run.calls[event.position]
        if call.status != "done":
            return call
    return None


def close(call: Call, content: Content, is_error: bool | None) -> None:
    if call.edited:
        edit = f"A person changed this call's arguments to {json.dumps(call.input, ensure_ascii=False)}."
        content = [text_block(edit), *blocks_of(content)]
    call.result = {"type": "tool_result", "tool_use_id": call.block["id"], "content": content}
    if is_error:
        call.result["is_error"] = True
    if call.block.get("toolset_name"):
        call.result["toolset_name"] = call.block["toolset_name"]
    call.status, call.child_pending = "done", ()


def answer_if_all_closed(run: Run[Any]) -> bool:
    """Put the results in the history, in call order, once every call has one."""
    calls = run.calls
    for call in reversed(calls):
        if call.status != "done":
            return False
    if calls:
        run.messages.append(user([call.result for call in calls if call.result]))
        run.calls = []
    return bool(calls)


def note_asked(run: Run[Any], call: Call) -> None:
    run.books.asked_ids[call.id] = None


def abandon_all(run: Run[Any], because: str) -> None:
    for call in run.calls:
        if call.status != "done":
            if call.may_have_run:
                keys.give_up(run, call)
            if call.child:
                run.books.abandoned_children.append(call.child)
            close(call, f"{MAY_HAVE_RUN if call.may_have_run else NEVER_STARTED}: {because}.", is_error=True)


def orphan_all(run: Run[Any]) -> None:
    """Whoever was running these calls is gone. A sub-agent has its own journal, so it is never in doubt."""
    for call in run.calls:
        call.child_changed = False
        if call.child and call.status in ("started", "suspended"):
            call.status, call.child_pending = "queued", ()
        elif call.status == "started":
            call.status, call.doubt, call.detail = "in-doubt", "crash", "Its process stopped"
            note_asked(run, call)


def child_changed(run: Run[Any], event: ev.ChildChanged) -> None:
    for call in run.calls:
        if call.child == event.child and call.status == "suspended":
            call.child_pending = event.pending
            if not event.pending:
                call.status, call.child_changed = "queued", True
        elif call.child == event.child and call.status == "started":
            call.child_changed = True


def distrust_all(run: Run[Any], event: ev.Copied) -> None:
    """A copy holds no approvals, and cannot know what its original did next."""
    loaded = isinstance(event, ev.Loaded)
    for call in run.calls:
        if call.status == "done" or (call.child and loaded):
            continue
        gated = call.approved or call.status == "gated"
        call.approved = False
        if call.may_have_run or (loaded and call.name not in run.setup.idempotent):
            call.status, call.doubt = "in-doubt", call.doubt or "copied"
            call.detail = call.detail or "The run that this one was copied from may have made the call"
            call.child, call.child_pending = None, ()
        else:
            call.status = "gated" if gated else "queued"
        if call.edited and not call.attempts:
            call.input, call.edited = call.block["input"], False


def replace_results(run: Run[Any], results: dict[int, Content]) -> None:
    for position, content in results.items():
        if run.calls:
            close(run.calls[position], content, is_error=False)
        elif run.messages:
            blocks = list(run.messages[-1]["content"])
            kept = {key: value for key, value in blocks[position].items() if key != "is_error"}
            blocks[position] = kept | {"content": content}
            run.messages = [*run.messages[:-1], user(blocks)]
    answer_if_all_closed(run)


def _count_repeat(run: Run[Any], call: Call, error: Content | None) -> None:
    books, step = run.books, run.steps
    books.repeats = [
        repeat
        for repeat in books.repeats
        if step - repeat.step <= REPEAT_MEMORY_STEPS and (error is not None or repeat.tool != call.name)
    ]
    if error is None:
        return
    same = keys.digest(call.name, error)
    for repeat in books.repeats:
        if repeat.error_digest == same:
            repeat.count, repeat.step = repeat.count + (repeat.step != step), step
            return
    books.repeats.append(Repeat(call.name, same, 1, step))


def add_cost(run: Run[Any], cost: float | None, cache_savings: float) -> None:
    run.cost = None if cost is None or run.cost is None else run.cost + cost
    if cache_savings:
        run.cache_savings += cache_savings


def add_spent(run: Run[Any], spent: Spent | None) -> None:
    if spent:
        run.usage.add(spent.usage)
        add_cost(run, spent.cost, spent.cache_savings)


def _charge(run: Run[Any], call: Call, spent: Spent | None) -> None:
    if spent is None:
        return
    if before := call.child_spent:
        run.usage.add(before.usage, -1)
        add_cost(run, -(before.cost or 0.0), -before.cache_savings)
    add_spent(run, spent)
    call.child_spent = spent


def apply(run: Run[Any], call: Call, event: ev.AboutCall) -> None:
    # A call that a dead driver left running can be resolved before any event has put it in doubt.
    if isinstance(event, ev.CallGated | ev.CallDoubted | ev.CallSuspended | ev.Control):
        note_asked(run, call)
    match event:
        case ev.CallStarted():
            call.status, call.child, call.attempts = "started", event.child, call.attempts + 1
            call.child_changed = False
        case ev.CallEnded():
            _charge(run, call, event.spent)
            close(call, event.content, event.is_error)
            run.books.crashes = 0
            if not event.is_error:
                keys.settle(run, call)
            elif call.doubt:  # That a retry failed says nothing of the try before it.
                keys.keep(run, call)
            if event.key_changes:
                keys.change(run, event.key_changes)
            if event.is_error or run.books.repeats:
                _count_repeat(run, call, event.content if event.is_error else None)
        case ev.CallGated():
            call.status = "gated"
        case ev.CallRefused():
            if call.doubt:
                keys.give_up(run, call)
            close(call, event.error, is_error=True)
            _count_repeat(run, call, event.error)
        case ev.CallDoubted():
            call.status, call.doubt, call.detail = "in-doubt", event.doubt, event.error
        case ev.CallWithdrawn():
            call.status, call.attempts = "queued", call.attempts - 1
        case ev.CallSuspended():
            _charge(run, call, event.spent)
            # With no reason, the child only used up its share of the budget, and may be given another.
            call.status = "suspended" if event.reason else "queued"
            call.child_reason, call.detail, call.child_pending = event.reason, event.detail, event.pending
            if call.child_changed:  # The decision overtook this report.
                call.status, call.child_pending = "queued", ()
        case ev.Approved() if call.status == "gated":
            call.status, call.approved = "queued", True
            if event.input is not None and event.input != call.input:
                call.input, call.edited = event.input, True
        case ev.Denied():
            if call.doubt:
                keys.keep(run, call)
            close(call, f"A person denied this call{f': {event.why}' if event.why else '.'}", True)
        case ev.Resolved():
            keys.settle(run, call)
            close(call, event.content, event.is_error)
        case ev.RetryAllowed():
            call.status = "queued"
            call.retry_id = event.next_id
        case ev.EndedLate() if event.attempt == call.attempts:
            if not event.is_error:
                keys.settle(run, call)
            elif call.attempts > 1:
                keys.keep(run, call)
            close(call, event.content, event.is_error)
