"""The fold: a run is its events, applied in order. It reads no clock and no price list."""

from collections.abc import Callable, Iterable
from typing import Any, get_args

from . import calls, history, keys
from . import events as ev
from .errors import IllegalTransition
from .readiness import needs_message, waiting_reason
from .run import LAST_ANSWER, Books, Content, Json, Run, Sent, Usage
from .table import (
    AWAITING,
    DISPATCHING,
    FAILED,
    PAUSED,
    STOP_REASONS,
    UNKNOWN_STOP,
    WORKING,
    CapReason,
    Fact,
    Reason,
    Row,
    choose,
)

MAX_DISCARDS = 2
MAX_CORRECTIONS = 2
MAX_OVERFLOWS = 6
STOP_TRIGGERS = {"cancelled": "cancel", "api-error": "api_error"} | dict.fromkeys(get_args(CapReason), "cap")

# What folding a journal that stateloop did not write can raise.
MALFORMED = (IllegalTransition, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


def begin(event: ev.Event) -> Run[Any]:
    if not isinstance(event, ev.Started):
        raise IllegalTransition(f"a journal begins with 'started', not '{event.type}'")
    return Run(
        id=event.run_id,
        agent=event.agent,
        parent=event.parent,
        usage=Usage(),
        created_at=event.at,
        updated_at=event.at,
        limits=event.limits,
        setup=event.setup,
        prompt=event.prompt,
        messages=[history.user(event.prompt)],
        books=Books(
            nonce=event.nonce,
            window=event.window,
            clock=event.at,
            submitted=bool(event.submitted),
            has_deps=bool(event.has_deps),
            unsettled_keys=dict(event.unsettled_keys or {}),
            inherited_keys=event.unsettled_keys or {},
        ),
    )


def apply(run: Run[Any], event: ev.Event) -> Row | None:
    """Advance `run` in place by one event, and return the row of the table that it took, if any."""
    handler, is_work = _HANDLERS[type(event)]
    run.updated_at = at = event.at
    if is_work:
        books = run.books
        if at > books.clock and run.state in WORKING:
            run.seconds += at - books.clock
        books.clock = at
    return handler(run, event)


def fold(events: Iterable[ev.Event]) -> Run[Any]:
    rest = iter(events)
    run = begin(next(rest))
    for event in rest:
        apply(run, event)
    return run


def _fire(run: Run[Any], trigger: str, facts: Iterable[Fact] = (), reason: Reason | None = None) -> Row:
    row = choose(run.state, trigger, frozenset(facts))
    if row.dest != run.state or row.dest in WORKING:
        edge, edges = run.state + " " + row.dest, run.books.edges
        edges[edge] = edges.get(edge, 0) + 1
    run.state = row.dest
    if row.dest not in WORKING and trigger != "resume":
        run.reason = row.reason or reason
        run.books.pause_requested = run.books.woken = False
        run.books.crashes = 0
        if run.state != PAUSED and run.reason != "api-error":
            run.books.follow_up, run.books.last_answer = None, False
        if run.state == FAILED and run.reason != "cancelled":
            run.books.has_news = False  # Only a message that is sent afterwards revives the run.
        if run.reason in ("refusal", "cancelled"):
            run.books.turn_abandoned, run.books.summary_cut = True, None
    return row


def _reply_facts(run: Run[Any], event: ev.Replied, text: str, has_calls: bool) -> list[Fact]:
    books = run.books
    facts: list[Fact] = ["calls"] if has_calls else []
    if books.summary_cut is not None:
        facts += ["no tools allowed", "summary" if text.strip() else "blank summary"]
    elif books.last_answer and has_calls:
        facts.append("no tools allowed")
    if event.invalid:
        facts.append("last invalid answer" if books.invalid_answers >= MAX_CORRECTIONS else "invalid answer")
    if books.discards >= MAX_DISCARDS:
        facts.append("last discard")
    if books.overflows >= MAX_OVERFLOWS:
        facts.append("last overflow")
    if books.inbox:
        facts.append("message waiting")
    return facts


def _replied(run: Run[Any], event: ev.Replied) -> Row:
    message, books = event.message, run.books
    content = history.to_echo(message["content"])
    client_calls = [block for block in content if block["type"] == "tool_use"]
    text, stop = history.text_of(message["content"]), message.get("stop_reason")
    facts = _reply_facts(run, event, text, bool(client_calls))
    row = _fire(run, stop if stop in STOP_REASONS else UNKNOWN_STOP, facts)

    run.steps += 1
    run.usage.add(history.billed_usage(message))
    calls.add_cost(run, event.cost, event.cache_savings or 0.0)
    books.api_errors = books.crashes = 0
    if books.summary_cut is None:
        run.text = text
    if container := message.get("container"):
        books.container = container["id"]

    match row.handling:
        case "keep":
            _keep(run, message, content, mid_turn=False)
            books.last_answer, books.invalid_answers = LAST_ANSWER in books.inbox, 0
            books.answered = not client_calls
            calls.open_calls(run, client_calls, event)
        case "continue":
            _keep(run, message, history.without_trailing_space(content), mid_turn=True)
        case "correct":
            _keep(run, message, content, mid_turn=False)
            books.invalid_answers += 1
            run.messages.append(history.user(f"That answer is not valid. Correct it.\n{event.invalid}"))
        case "summarise":
            kept = history.without_thinking(run.messages[books.summary_cut :])
            _reset(run, [history.checkpoint(run.prompt, books.said, text), *kept])
        case "discard":
            books.discards += 1
        case "shrink":
            filled = history.context_tokens(message) if books.summary_cut is None else 0
            _overflow(run, tokens=None, window=filled)
        case None:
            _explain_stop(run, event, len(client_calls))
    return row


def _keep(run: Run[Any], message: Json, content: list[Json], mid_turn: bool) -> None:
    books = run.books
    if content:
        run.messages.append({"role": "assistant", "content": content})
    books.mid_turn, books.turn_abandoned, books.cut_at_tokens = mid_turn, False, 0
    still_going = mid_turn or run.state == DISPATCHING
    books.server_calls = history.open_server_calls(books.server_calls, content) if still_going else []
    books.measured_tokens, books.measured_messages = history.context_tokens(message), len(run.messages)
    books.window = max(books.window, books.measured_tokens)  # A guess that was too low has been disproved.
    books.discards = books.overflows = 0


def _explain_stop(run: Run[Any], event: ev.Replied, call_count: int) -> None:
    run.stop_details = details = event.message.get("stop_details")
    came = f"the reply stopped with {event.message.get('stop_reason')!r}"
    if run.reason == "max-tokens":
        run.books.cut_at_tokens = run.limits.max_tokens
        run.detail = f"the reply was cut at {run.limits.max_tokens:,} tokens"
    elif run.reason == "refusal":
        run.detail = str((details or {}).get("explanation") or "the model declined to answer")
    elif run.reason == "protocol":
        asked = "" if run.purpose == "turn" else f", where a {run.purpose} was asked for"
        run.detail = f"{came} and held {call_count} tool calls{asked}"
    else:
        run.detail = event.invalid or came


def _reset(run: Run[Any], messages: list[Json]) -> None:
    """Only this replaces the list, so a reader that holds the same list knows that it has only grown."""
    books = run.books
    run.messages = messages
    books.measured_tokens = books.measured_messages = 0
    books.summary_cut = books.summary_clip = None
    books.must_shrink = False


def _overflow(run: Run[Any], tokens: int | None, window: int | None) -> None:
    books = run.books
    if tokens and books.summary_cut is None:
        books.measured_tokens, books.measured_messages = tokens, len(run.messages)
    books.window = min(books.window, window or books.window)
    books.overflows += 1
    books.must_shrink = True
    books.summary_cut = books.summary_clip = None


def _request_dropped(run: Run[Any], event: ev.RequestDropped) -> None:
    calls.add_spent(run, event.spent)


def _request_failed(run: Run[Any], event: ev.RequestFailed) -> Row:
    books = run.books
    calls.add_spent(run, event.spent)
    if event.kind == "too-long":
        row = _fire(run, "too_long", ["last overflow"] if books.overflows >= MAX_OVERFLOWS else [])
        _overflow(run, event.tokens, event.window)
    else:
        row = _fire(run, "api_error", ["last try"] if event.retry_in is None else [])
        books.api_errors += 1
        if event.kind == "container":
            books.container = None
    if run.at_rest:
        books.outage = event.kind == "passing"
        run.detail = event.error + (f" (request id {event.request_id})" if event.request_id else "")
    return row


def _about_call(run: Run[Any], event: ev.AboutCall) -> Row | None:
    if call := calls.find(run, event):
        calls.apply(run, call, event)
    elif isinstance(event, ev.Decision):
        raise IllegalTransition(f"'{event.type}' names no open call")
    if calls.answer_if_all_closed(run) and run.state == DISPATCHING:
        return _fire(run, "calls_done")
    return None


def _stopped(run: Run[Any], event: ev.Stopped) -> Row:
    row = _fire(run, STOP_TRIGGERS.get(event.reason, "pause"), ["last try"], event.reason)
    run.detail, run.books.outage = event.detail, event.reason == "api-error"
    if event.reason == "cancelled":
        run.books.cancel_requested = False
        calls.abandon_all(run, "the run was cancelled")
        calls.answer_if_all_closed(run)
    return row


def _resumed(run: Run[Any], event: ev.Resumed) -> Row | None:
    books = run.books
    books.clock, books.woken, books.held = event.at, False, False
    run.limits = (event.agent_limits or run.limits).changed(event.limits or {})
    books.has_deps |= bool(event.has_deps)
    books.crashes = event.crashes or 0
    if event.unsettled_keys is not None:
        keys.change(run, event.unsettled_keys)
        books.abandoned_children = []
    calls.orphan_all(run)
    if event.message is not None:
        _receive(run, event.message, Sent(event.message_id, keys.digest(event.message), bool(event.aside)))
        _begin_turn(run)
        books.follow_up = event.message
    if event.last_answer is False:
        books.inbox = [message for message in books.inbox if message != LAST_ANSWER]
        books.last_answer = False
    if event.last_answer and not books.last_answer:
        calls.abandon_all(run, "a limit was reached")
        calls.answer_if_all_closed(run)
        books.inbox.append(LAST_ANSWER)
        books.last_answer = True
    if not run.at_rest:
        return None
    facts: list[Fact] = ["open calls"] if run.calls else []
    row = _fire(run, "resume", ["needs a message"] if needs_message(run) else facts)
    if not run.at_rest:
        run.reason = run.detail = run.stop_details = None
        books.api_errors = books.discards = books.invalid_answers = books.overflows = 0
        books.has_news = False
    return row


def _adopted(run: Run[Any], event: ev.Adopted) -> None:
    books = run.books
    _reset(run, history.without_thinking(run.messages) if event.dropped_thinking else list(run.messages))
    if event.setup.tools != run.setup.tools:
        books.container = None
    run.setup, books.window, books.cut_at_tokens = event.setup, event.window, 0
    books.has_news = books.has_news or run.reason == "refusal"


def _delivered(run: Run[Any], event: ev.Delivered) -> None:
    books = run.books
    if books.server_calls:  # The turn was abandoned, or this would have waited for their results.
        _reset(run, history.without_server_calls(run.messages, books.server_calls))
    books.mid_turn, books.server_calls = False, []
    run.messages += map(history.user, books.inbox)
    books.said = history.latest_words(books.said + [words for words in books.inbox if words != LAST_ANSWER])
    books.inbox = []
    books.has_news = books.answered = False
    if event.begins_turn:
        _begin_turn(run)


def _begin_turn(run: Run[Any]) -> None:
    books = run.books
    books.turn_began = run.steps
    books.cut_at_tokens = 0
    books.repeats = []


def _summary_planned(run: Run[Any], event: ev.SummaryPlanned) -> None:
    run.books.summary_cut, run.books.summary_clip = event.cut, event.clip


def _noted(run: Run[Any], event: ev.Noted) -> None:
    _receive(run, event.message, Sent(event.message_id, None))
    run.books.held = bool(event.held)


def _receive(run: Run[Any], message: Content, sent: Sent) -> None:
    run.books.inbox.append(message)
    run.books.sent.append(sent)
    run.books.has_news = True


def _pause_requested(run: Run[Any], event: ev.PauseRequested) -> None:
    run.books.pause_requested = run.state in (AWAITING, DISPATCHING, PAUSED)
    run.books.held = True


def _cancel_requested(run: Run[Any], event: ev.CancelRequested) -> None:
    run.books.cancel_requested = True
    run.books.has_news = False
    del run.books.inbox[: event.withdrawn or 0]


def _limits_changed(run: Run[Any], event: ev.LimitsChanged) -> None:
    run.limits = run.limits.changed(event.limits)
    run.books.held = bool(event.held)


def _requeued(run: Run[Any], event: ev.Requeued) -> None:
    run.books.submitted, run.books.woken, run.books.held = True, True, False


def _copied(run: Run[Any], event: ev.Loaded | ev.Forked) -> Row | None:
    calls.distrust_all(run, event)
    # New keys: the original's later calls may be different ones at the same steps.
    run.books.nonce, run.parent = event.nonce, event.parent
    if isinstance(event, ev.Loaded):
        run.books.redacted = run.books.redacted or event.redacted
    else:
        calls.replace_results(run, event.results or {})
        run.id, run.forked_from = event.run_id, run.id
        run.created_at, run.effects_after_fork = event.at, event.effects
        run.books.pause_requested = run.books.cancel_requested = False
    # A copy waits to be resumed by name; neither a worker nor `resume --all` takes it up.
    run.books.submitted = run.books.woken = False
    if run.at_rest and run.state != PAUSED:
        return None
    run.detail = f"it was {event.type}"
    return _fire(run, "pause", reason=waiting_reason(run) or "requested")


def _started(run: Run[Any], event: ev.Started) -> None:
    raise IllegalTransition("a run is started only once")


_Handler = Callable[[Run[Any], Any], Row | None]
_BY_TYPE: dict[type[ev.Event], _Handler] = {
    ev.Started: _started,
    ev.Resumed: _resumed,
    ev.Adopted: _adopted,
    ev.Replied: _replied,
    ev.RequestFailed: _request_failed,
    ev.RequestDropped: _request_dropped,
    ev.Delivered: _delivered,
    ev.SummaryPlanned: _summary_planned,
    ev.Stopped: _stopped,
    ev.ChildChanged: calls.child_changed,
    ev.PauseRequested: _pause_requested,
    ev.CancelRequested: _cancel_requested,
    ev.LimitsChanged: _limits_changed,
    ev.Requeued: _requeued,
    ev.Noted: _noted,
    ev.Loaded: _copied,
    ev.Forked: _copied,
}
# Working time is the time between a driver's own events. These others can follow any length of rest.
_AFTER_REST = (ev.Control, ev.Resumed, ev.Adopted, ev.Stopped)
_HANDLERS: dict[type[ev.Event], tuple[_Handler, bool]] = {
    kind: (
        _about_call if issubclass(kind, ev.AboutCall) else _BY_TYPE[kind],
        not issubclass(kind, _AFTER_REST),
    )
    for kind in get_args(ev.AnyEvent)
}
