"""Ruling on an event: which rows it takes and which words it adds."""

import json
from collections.abc import Iterable
from typing import get_args

from . import events as ev
from . import fold, history, keys, phase_rules
from .call_rules import asks_last_answer, rule_on_calls
from .fold import Moment
from .history import Json
from .readiness import waiting_reason
from .reply_facts import is_early, reply_facts
from .rulebook import RULEBOOK, Rulebook, Words
from .ruling import RowTaken, Ruling
from .run_state import RunState
from .table import DISPATCHING, PAUSED, UNKNOWN_STOP, WORKING, CapReason, Fact, Reason

STOP_TRIGGERS = {"cancelled": "cancel", "api-error": "api_error"} | dict.fromkeys(get_args(CapReason), "cap")


def enact(run: RunState, event: ev.Event) -> Moment:
    """Take in a new event: rule on it by today's rulebook, save the ruling in it, and fold it."""
    event.ruling = rule(RULEBOOK, run, event)
    return fold.apply(run, event)


def rule(book: Rulebook, run: RunState, event: ev.Event) -> Ruling:
    """What `event` would do to `run`. Raises `IllegalTransition` if a table has no row for it."""
    ruling = rule_on_calls(book, run, event)
    ruling.leaving_call = phase_rules.leaving_call(run, event, ruling)
    match event:
        case ev.AboutCall():
            if ruling.call_rows and run.state == DISPATCHING and _closes_last_call(run, ruling):
                ruling.row = _row(book, run, "calls_done")
        case ev.Replied():
            _replied(book, run, event, ruling)
        case ev.RequestFailed():
            _request_failed(book, run, event, ruling)
        case ev.Stopped():
            ruling.row = _row(book, run, STOP_TRIGGERS.get(event.reason, "pause"), ["last try"], event.reason)
        case ev.Resumed():
            _resumed(book, run, event, ruling)
        case ev.Delivered():
            ruling.unquoted = book.shaping.unquoted([*run.inbox.quotes, *run.inbox.from_user], book.bounds.quoted_chars)
        case ev.SummaryPlanned():
            ruling.words = book.words.summary_request
        case ev.Announced():
            ruling.words = phase_rules.notice(run)
        case ev.ExitDecided(timed_out=True):
            ruling.words = book.words.exit_timed_out.format(to=event.to)
        case ev.ExitDecided(approved=False):
            ruling.words = " ".join(filter(None, (book.words.exit_denied.format(to=event.to), event.why)))
        case ev.Copied():
            _copied(book, run, event, ruling)
    return ruling


def _row(
    book: Rulebook, run: RunState, trigger: str, facts: Iterable[Fact] = (), reason: Reason | None = None
) -> RowTaken:
    row = book.run_table.choose(run.state, trigger, facts)
    return RowTaken(trigger, run.state, row.dest, row.reason or reason, row.handling)


def _closes_last_call(run: RunState, ruling: Ruling) -> bool:
    moved = ruling.call_rows[0]
    # The last calls are the likeliest to be open still.
    others = (call for call in reversed(run.calls) if call.position != moved.position)
    return moved.dest == "done" and all(call.status == "done" for call in others)


def _replied(book: Rulebook, run: RunState, event: ev.Replied, ruling: Ruling) -> None:
    came = event.message["content"]
    kept = book.shaping.echo(came)
    calls = history.client_calls(kept)
    stop = event.message.get("stop_reason")
    trigger = stop if stop in book.stop_reasons else UNKNOWN_STOP
    ruling.row = _row(book, run, trigger, reply_facts(book.bounds, run, event, bool(calls)))
    match ruling.row.handling:
        case "keep":
            ruling.new_calls = keys.name_calls(run, calls, book.bounds.shown_ids)
        case "continue":
            kept = history.without_trailing_space(kept)
        case "correct" if event.blocked:
            ruling.words = book.words.blocked_answer.format(why=event.blocked)
            ruling.detail = book.words.blocked.format(why=event.blocked)
        case "correct" if is_early(run):
            ruling.words = book.words.early_answer.format(phase=run.phase, possible=phase_rules.what_is_possible(run))
            ruling.detail = book.words.answered_early.format(phase=run.phase)
        case "correct" if event.invalid and not calls:
            # It shows the schema, since some endpoints ignore the request's.
            schema = json.dumps((run.setup.answer_format or {}).get("schema"), ensure_ascii=False)
            ruling.words = book.words.correction.format(problems=event.invalid, schema=schema)
        case "correct":
            kept = []
            ruling.drops_server_calls = bool(run.turn.server_calls)
            ruling.words = book.words.no_answer
        case "summarise":
            ruling.words = _summary_blocks(book, run, history.text_of(came))
        case None:
            ruling.detail = _why_stopped(book.words, run, event, ruling.row.reason, len(calls))
    if kept != came and ruling.row.handling in ("keep", "continue", "correct"):
        ruling.kept = kept


def _summary_blocks(book: Rulebook, run: RunState, summary: str) -> list[Json]:
    """What follows the prompt in a compacted history: the user's own later words, then the summary."""
    quotes = [book.words.quote.format(text=text) for text in book.shaping.quotes(run) if text]
    clipped = book.words.clipped.format(chars=clip) if (clip := run.window.summary_clip) else ""
    return [history.text_block(text) for text in (*quotes, book.words.summary.format(text=summary), clipped) if text]


def _why_stopped(words: Words, run: RunState, event: ev.Replied, reason: Reason | None, calls: int) -> str:
    stop = event.message.get("stop_reason")
    if reason == "max-tokens":
        return words.cut.format(tokens=event.output_limit(run))
    if reason == "refusal":
        return str((event.message.get("stop_details") or {}).get("explanation") or words.declined)
    if reason == "blocked":
        return words.blocked.format(why=event.blocked)
    if reason == "early-answer":
        return words.answered_early.format(phase=run.phase)
    if reason == "protocol":
        asked = "" if run.purpose == "turn" else words.asked_for.format(purpose=run.purpose)
        return words.broke_protocol.format(stop_reason=stop, calls=calls) + asked
    return event.invalid or words.stopped_with.format(stop_reason=stop)


def _request_failed(book: Rulebook, run: RunState, event: ev.RequestFailed, ruling: Ruling) -> None:
    if event.kind == "too-long":
        is_last = run.tries.overflows >= book.bounds.overflows
        ruling.row = _row(book, run, "too_long", ["last overflow"] if is_last else [])
    else:
        ruling.row = _row(book, run, "api_error", ["last try"] if event.retry_in is None else [])
    if ruling.row.dest not in WORKING:
        ruling.detail = event.error + (book.words.request_id.format(id=event.request_id) if event.request_id else "")


def _resumed(book: Rulebook, run: RunState, event: ev.Resumed, ruling: Ruling) -> None:
    gives_up = asks_last_answer(run, event)
    if gives_up:
        ruling.words = book.words.last_answer
    if not run.at_rest:
        return
    facts: list[Fact] = []
    if book.needs_message(run) and event.message is None:
        facts.append("needs a message")
    elif run.calls and not gives_up:
        facts.append("open calls")
    ruling.row = _row(book, run, "resume", facts)


def _copied(book: Rulebook, run: RunState, event: ev.Copied, ruling: Ruling) -> None:
    """A copy waits to be resumed by name."""
    if run.at_rest and run.state != PAUSED:
        return
    statuses = {row.position: row.dest for row in ruling.call_rows}
    reasons = ["approval" if status == "gated" else status for status in statuses.values()]
    reasons += [inner.reason for call in run.calls if call.position not in statuses for inner in call.child_pending]
    reasons += ["approval"] if run.course.leaving and run.course.leaving.status != "undecided" else []
    reason = waiting_reason(reason for reason in reasons if reason != "waiting")
    ruling.row = _row(book, run, "pause", reason=reason or "requested")
    ruling.detail = book.words.copied.format(how=event.type)
