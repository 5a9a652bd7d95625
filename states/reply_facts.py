"""The facts about a reply that the guards of the run's table name."""

from . import events as ev
from . import history
from .rulebook import Bounds
from .run_state import RunState
from .table import MAX_TOKENS, TOOL_USE, Fact
from .usage import read_usage

# No server has a smaller window.
MIN_WINDOW_TOKENS = 256


def reply_facts(bounds: Bounds, run: RunState, event: ev.Replied, has_calls: bool) -> list[Fact]:
    tries = run.tries
    is_blank = not history.text_of(event.message["content"]).strip()
    is_last_discard = tries.discards >= bounds.discards
    is_last_correction = tries.invalid_answers >= bounds.corrections
    is_last_overflow = tries.overflows >= bounds.overflows
    facts: list[Fact] = ["calls"] if has_calls else []
    if run.purpose == "summary":
        facts += ["no tools allowed", "blank summary" if is_blank else "summary"]
        if is_blank or has_calls:
            facts.append("unusable again" if is_last_discard else "unusable summary")
    elif run.turn.last_answer and (has_calls or (is_blank and not event.invalid)):
        facts.append("unusable again" if is_last_correction else "unusable last answer")
        facts += ["no tools allowed"] if has_calls else []
    if has_calls and event.message.get("stop_sequence"):
        facts.append("calls at a stop sequence")
    if _may_be_cut(run, event, has_calls):
        facts.append("may be cut")
    if event.message.get("stop_reason") in MAX_TOKENS and _has_filled_window(run, event):
        facts.append("window filled for good" if is_last_overflow else "window filled")
    if event.invalid:
        facts.append("last invalid answer" if is_last_correction else "invalid answer")
    if run.turn.last_answer and tries.late_pauses >= bounds.corrections:
        facts.append("last pause")
    if event.blocked:
        facts.append("last blocked answer" if is_last_correction else "blocked answer")
    if not has_calls and is_early(run):
        facts.append("last early answer" if is_last_correction else "early answer")
    if is_last_discard:
        facts.append("last discard")
    if is_last_overflow:
        facts.append("last overflow")
    if run.inbox.queued:
        facts.append("message waiting")
    return facts


def is_early(run: RunState) -> bool:
    """Whether an answer now would finish the run in a phase that is not final. A last answer may."""
    would_finish = run.purpose == "turn" and not run.inbox.queued
    return run.phase is not None and would_finish and not run.phase_table.may_finish_in(run.phase)


def _output_tokens(event: ev.Replied) -> int:
    return read_usage(event.message.get("usage")).output_tokens


def _may_be_cut(run: RunState, event: ev.Replied, has_calls: bool) -> bool:
    """A call that was cut can look whole, and a gateway may not say that it was."""
    if event.message.get("incomplete_content"):
        return True
    output = _output_tokens(event)
    # More than the limit is a sum over the API's inner calls, which says nothing against an honest `tool_use`.
    is_honest = event.message.get("stop_reason") in TOOL_USE and output > event.output_limit(run)
    return has_calls and output >= event.output_limit(run) and not is_honest


def _has_filled_window(run: RunState, event: ev.Replied) -> bool:
    """Whether it was cut far below the limit. A round count is an endpoint's own limit on output instead."""
    output = _output_tokens(event)
    is_round = output % 256 == 0 or output % 500 == 0
    return output < event.output_limit(run) / 2 and not is_round and event.context_tokens >= MIN_WINDOW_TOKENS
