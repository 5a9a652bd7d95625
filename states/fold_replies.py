"""The part of the fold that takes in how each request ended."""

from . import events as ev
from . import history
from .fold_calls import add_cost, add_spent, open_calls
from .history import Json
from .run_state import RunState
from .table import DISPATCHING, WORKING


def replied(run: RunState, event: ev.Replied) -> None:
    message = event.message
    ruling = event.ruling
    is_summary = run.purpose == "summary"
    run.steps += 1
    run.usage.add(event.usage)
    add_cost(run, event.cost, event.cache_savings or 0.0)
    run.tries.api_errors = 0
    run.tries.crashes = 0
    if not is_summary:
        run.text = history.text_of(message["content"])
    if container := message.get("container"):
        run.turn.container = container["id"]

    match event.row.handling:
        case "keep":
            _keep(run, event, unfinished=False)
            open_calls(run, history.client_calls(event.kept), ruling.new_calls)
            run.turn.last_answer = run.inbox.asks_last_answer
            run.turn.answered = not run.calls
            run.tries.invalid_answers = 0
        case "continue":
            _keep(run, event, unfinished=True)
            run.tries.late_pauses += run.turn.last_answer
        case "correct":
            if ruling.drops_server_calls:
                replace_history(run, history.without_server_calls(run.messages, run.turn.server_calls))
            _keep(run, event, unfinished=False)
            run.messages = history.with_user_message(run.messages, ruling.words or "")
            run.tries.invalid_answers += 1
        case "summarise":
            prompt = history.blocks_of(run.inbox.opening or run.prompt)
            opening = history.user(prompt + history.blocks_of(ruling.words or ""))
            replace_history(run, [opening, *history.without_thinking(run.messages[run.window.summary_cut :])])
            run.course.is_announced &= run.phase is None
        case "discard":
            run.tries.discards += 1
        case "shrink":
            _overflow(run, tokens=None, window=None if is_summary else event.context_tokens)
        case None:
            run.stop_details = message.get("stop_details")
            if run.reason == "max-tokens":
                run.tries.cut_at_tokens = event.output_limit(run)


def _keep(run: RunState, event: ev.Replied, unfinished: bool) -> None:
    if event.kept:
        run.messages.append({"role": "assistant", "content": event.kept})
    if run.phase and any(block["type"] == "compaction" for block in event.kept):
        run.course.is_announced = False
    turn = run.turn
    is_under_way = unfinished or run.state == DISPATCHING
    turn.server_calls = history.open_server_calls(turn.server_calls, event.kept) if is_under_way else []
    turn.unfinished = unfinished
    turn.abandoned = False
    window = run.window
    window.measure(event.context_tokens, len(run.messages))
    window.size = max(window.size, window.measured_tokens)  # A guess that was too low has been disproved.
    run.tries.cut_at_tokens = 0
    run.tries.discards = 0
    run.tries.overflows = 0


def _overflow(run: RunState, tokens: int | None, window: int | None) -> None:
    if tokens and run.purpose != "summary":
        run.window.measure(tokens, len(run.messages))
    if window:
        run.window.size = min(run.window.size, window)
    run.window.must_shrink = True
    run.window.forget_summary()
    run.tries.overflows += 1


def request_failed(run: RunState, event: ev.RequestFailed) -> None:
    add_spent(run, event.spent)
    if event.kind == "too-long":
        _overflow(run, event.tokens, event.window)
    else:
        run.tries.api_errors += 1
    if event.repair:
        _repair(run, event.repair)
    if event.kind == "container":
        run.turn.container = None
    if event.row.dest not in WORKING:
        run.tries.outage = event.kind == "passing"


def request_dropped(run: RunState, event: ev.RequestDropped) -> None:
    add_spent(run, event.spent)
    run.text = event.text or run.text


def repaired(run: RunState, event: ev.Repaired) -> None:
    _repair(run, event.repair)


def _repair(run: RunState, repair: ev.Repair) -> None:
    if repair.drops_notices:
        run.messages = history.without_system_messages(run.messages)
        run.course.is_plain = True
        run.course.is_announced = False
    if not run.prompt:  # An outline has no history to repair.
        replace_history(run, [])
        return
    messages = history.edited(run.messages, repair.edits)
    if messages[0] is not run.messages[0]:
        length = len(history.blocks_of(run.inbox.opening or run.prompt))
        run.inbox.opening = history.blocks_of(messages[0]["content"])[:length]
    replace_history(run, history.without_thinking(messages) if repair.drops_thinking else messages)


def replace_history(run: RunState, messages: list[Json]) -> None:
    """With a new list, so that a reader that holds the same list knows that it has only grown."""
    run.messages = messages
    run.window.rewrites += 1
    run.window.must_shrink = False
    run.window.measure(0, 0)
    run.window.forget_summary()
