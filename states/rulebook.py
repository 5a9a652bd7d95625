"""Everything that decides what an event does: the two tables, the bounds, the shaping and the engine's own sentences.

Change any of it freely. It is read when an event is recorded, and never when one is read back.
"""

from collections.abc import Callable
from dataclasses import dataclass

from . import shaping
from .call_table import CALL_TABLE, CallRow
from .history import Content, Json
from .machine import Table
from .readiness import needs
from .run_state import RunState
from .table import OWN_TRIGGERS, RUN_TABLE, RunRow


@dataclass(frozen=True)
class Bounds:
    discards: int
    """Replies in a row that are thrown away and asked for again."""
    corrections: int
    """Invalid or missing answers in a row that go back to the model."""
    overflows: int
    """Times in a row that the history is shrunk because the API refused it."""
    repeat_memory: int
    """A failure that has not come back within this many steps is not a loop."""
    quoted_chars: int
    """Of the user's later messages, in a compacted history."""
    unsettled_keys: int
    shown_ids: int
    """Past this many calls that have waited for a person, every new call gets an id of the engine's making."""


@dataclass(frozen=True)
class Words:
    """Templates for `str.format`."""

    # For the model.
    correction: str
    no_answer: str
    last_answer: str
    summary_request: str
    quote: str
    summary: str
    clipped: str
    never_started: str
    may_have_run: str
    cancelled: str
    out_of_room: str
    denied: str
    denied_because: str
    edited: str
    # For people.
    process_stopped: str
    original_may_have_run: str
    copied: str
    cut: str
    declined: str
    stopped_with: str
    broke_protocol: str
    asked_for: str
    request_id: str
    # Format 1 had no phases, hooks or waits.
    edited_by_hook: str = ""
    blocked_answer: str = ""
    early_answer: str = ""
    exit_denied: str = ""
    blocked: str = ""
    answered_early: str = ""
    was_waiting: str = ""
    was_answered: str = ""
    slept: str = ""
    wait_timed_out: str = ""
    approval_timed_out: str = ""
    exit_timed_out: str = ""


@dataclass(frozen=True)
class Shaping:
    """As in `shaping.py`."""

    echo: Callable[[list[Json]], list[Json]]
    unquoted: Callable[[list[Content], int], list[int]]
    quotes: Callable[[RunState], list[str]]
    notice_frame: Callable[[Content], Json | None]


@dataclass(frozen=True)
class Rulebook:
    run_table: Table[RunRow]
    call_table: Table[CallRow]
    bounds: Bounds
    shaping: Shaping
    words: Words
    needs_message: Callable[[RunState], bool]
    """Whether asking the model again would only repeat how the run ended."""

    @property
    def stop_reasons(self) -> frozenset[str]:
        """Those that the run's table has rows for."""
        return frozenset(trigger for row in self.run_table.rows for trigger in row.triggers) - OWN_TRIGGERS


RULEBOOK = Rulebook(
    RUN_TABLE,
    CALL_TABLE,
    Bounds(
        discards=2,
        corrections=2,
        overflows=6,
        repeat_memory=4,
        quoted_chars=20_000,
        unsettled_keys=1_000,
        shown_ids=1_000,
    ),
    Shaping(shaping.echo, shaping.unquoted, shaping.quotes, shaping.notice_frame),
    Words(
        correction="That answer is not valid. Correct it.\n{problems}\nAnswer only with JSON of this schema:\n{schema}",
        no_answer="Your reply held no answer. You cannot use tools now, so answer in text.",
        last_answer="A limit has been reached. Without using tools, give the best answer that you can from here.",
        summary_request=(
            "The conversation above is about to be replaced by a summary, and the task itself will be shown again. "
            "Write that summary, in at most {words} words and without calling tools: every order or rule from the "
            "user that still holds, in their words; what has been done; every action that must not be repeated; the "
            "facts, names and figures that are still needed, those in images and documents too; and what remains."
        ),
        quote="<later_user_message>\n{text}\n</later_user_message>",
        summary=(
            "The work so far was summarised to make room. Carry on from where it stands.\n<summary>\n{text}\n</summary>"
        ),
        clipped=(
            "The last step was too long to read whole. The summary covers at most the first {chars:,} characters of "
            "each text in it, and none of its images or PDFs."
        ),
        never_started="This call was never started, and had no effect",
        may_have_run="This call was started but its outcome is unknown; it may have taken effect",
        cancelled="{outcome}: the run was cancelled.",
        out_of_room="{outcome}: a limit was reached.",
        denied="A person denied this call.",
        denied_because="A person denied this call: {why}",
        edited="A person changed this call's arguments to {arguments}.",
        process_stopped="Its process stopped",
        original_may_have_run="The run that this one was copied from may have made the call",
        copied="it was {how}",
        cut="the reply was cut at {tokens:,} tokens",
        declined="the model declined to answer",
        stopped_with="the reply stopped with {stop_reason!r}",
        broke_protocol="the reply stopped with {stop_reason!r} and held {calls} tool calls",
        asked_for=", where a {purpose} was asked for",
        request_id=" (request id {id})",
        edited_by_hook="A check changed this call's arguments to {arguments}.",
        blocked_answer="Your answer was withheld, and nobody has seen it: {why}\nAnswer again.",
        early_answer="You cannot finish in the phase {phase!r}, so that answer was not taken. {possible}",
        exit_denied="A person denied the move to the phase {to!r}.",
        blocked="a hook blocked the answer: {why}",
        answered_early="the model answered in the phase {phase!r}, which is not final",
        was_waiting="This call ran, and was still waiting for its result",
        was_answered="This call ran and its result had come, but had yet to be checked and cannot be shown",
        slept="The time has passed.",
        wait_timed_out="This call ran, but its result did not come within {seconds:,.10g} seconds.",
        approval_timed_out="Nobody approved this call in time, so it was denied.",
        exit_timed_out="Nobody approved the move to the phase {to!r} in time, so it was denied.",
    ),
    needs_message=lambda run: needs(run) == "message",
)
