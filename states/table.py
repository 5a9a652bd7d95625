"""A run's life. Every change of its state is one of these rows.

A run works by going between `awaiting-model` and `dispatching-tools`, and rests in any other state. A reply's
`stop_reason` is its trigger. A guard names a fact about the run and the event, which `rules.py` works out.

The table is asked once, when an event is recorded, and the event keeps the row that it took. So a row can be added,
changed or removed, and no saved run reads differently.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Literal

from .machine import Row, Table


class State(StrEnum):
    """What the engine is doing with a run. It compares equal to its text, such as `"finished"`."""

    AWAITING_MODEL = "awaiting-model"
    DISPATCHING_TOOLS = "dispatching-tools"
    PAUSED = "paused"
    FINISHED = "finished"
    CAPPED = "capped"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


AWAITING, DISPATCHING, PAUSED, FINISHED, CAPPED, FAILED = State
WORKING = (AWAITING, DISPATCHING)

PauseReason = Literal["approval", "in-doubt", "waiting", "requested", "crashed"]
CapReason = Literal["max-steps", "max-tokens", "max-total-tokens", "max-cost", "max-seconds", "max-repeats", "context"]
FailReason = Literal["api-error", "refusal", "protocol", "invalid-output", "early-answer", "blocked", "cancelled"]
Reason = PauseReason | CapReason | FailReason

# `reply_facts.py` and `rules.py` work these out. Only format 1 has a row for a "blank summary".
Fact = Literal[
    "calls", "calls at a stop sequence", "may be cut", "no tools allowed", "window filled", "window filled for good",
    "summary", "blank summary", "unusable summary", "unusable last answer", "unusable again", "invalid answer",
    "last invalid answer", "last discard", "last overflow", "last try", "message waiting", "open calls",
    "needs a message", "last pause", "early answer", "last early answer", "blocked answer", "last blocked answer",
]  # fmt: skip

# What becomes of the reply that took the row. Without one, it stays out of the history.
Handling = Literal["keep", "continue", "summarise", "correct", "discard", "shrink"]


@dataclass(frozen=True)
class RunRow(Row[State]):
    when: Fact | None = None
    reason: Reason | None = None
    handling: Handling | None = None


TOOL_USE = ("tool_use",)
END_TURN = ("end_turn",)
END = (*END_TURN, "stop_sequence")
MAX_TOKENS = ("max_tokens",)
GO_ON = ("pause_turn", "compaction")
WINDOW = ("model_context_window_exceeded",)
SCHEMA = ("schema_enforcement_failed",)
UNKNOWN_STOP = "unknown_stop_reason"
OWN_TRIGGERS = {UNKNOWN_STOP, "too_long", "api_error", "calls_done", "cap", "pause", "cancel", "resume"}

_reply = partial(RunRow, sources=(AWAITING,))

REPLY_ROWS = (
    _reply(END, when="last blocked answer", dest=FAILED, reason="blocked"),
    _reply(END, when="blocked answer", dest=AWAITING, handling="correct"),
    # With tools turned off, a model may say nothing, and some endpoints let it make calls all the same.
    _reply(TOOL_USE + END, when="unusable again", dest=FAILED, reason="protocol"),
    _reply(TOOL_USE + END, when="unusable summary", dest=AWAITING, handling="discard"),
    _reply(TOOL_USE + END, when="unusable last answer", dest=AWAITING, handling="correct"),
    _reply(END, when="summary", dest=AWAITING, handling="summarise"),
    _reply(TOOL_USE + GO_ON, when="no tools allowed", dest=FAILED, reason="protocol"),
    _reply(TOOL_USE + END_TURN, when="may be cut", dest=CAPPED, reason="max-tokens"),
    _reply(END_TURN, when="calls at a stop sequence", dest=FAILED, reason="protocol"),
    # Gateways and Bedrock end some replies that hold whole calls with `end_turn`.
    _reply(TOOL_USE + END_TURN, when="calls", dest=DISPATCHING, handling="keep"),
    _reply(TOOL_USE, dest=FAILED, reason="protocol"),
    _reply(("stop_sequence", *GO_ON), when="calls", dest=FAILED, reason="protocol"),
    _reply(END, when="last early answer", dest=FAILED, reason="early-answer"),
    _reply(END, when="early answer", dest=AWAITING, handling="correct"),
    _reply(END, when="last invalid answer", dest=FAILED, reason="invalid-output"),
    _reply(END, when="invalid answer", dest=AWAITING, handling="correct"),
    _reply(END, when="message waiting", dest=AWAITING, handling="keep"),
    _reply(END, dest=FINISHED, handling="keep"),
    _reply(GO_ON, when="last pause", dest=FAILED, reason="protocol"),
    _reply(GO_ON, dest=AWAITING, handling="continue"),
    # Local servers stop with `max_tokens` when their window is full.
    _reply(MAX_TOKENS, when="window filled for good", dest=CAPPED, reason="context"),
    _reply(MAX_TOKENS, when="window filled", dest=AWAITING, handling="shrink"),
    _reply(MAX_TOKENS, dest=CAPPED, reason="max-tokens"),
    _reply(WINDOW, when="last overflow", dest=CAPPED, reason="context"),
    _reply(WINDOW, dest=AWAITING, handling="shrink"),
    _reply(SCHEMA, when="last discard", dest=FAILED, reason="invalid-output"),
    _reply(SCHEMA, dest=AWAITING, handling="discard"),
    _reply(("refusal",), dest=FAILED, reason="refusal"),
    _reply(("server_timeout", UNKNOWN_STOP), dest=FAILED, reason="protocol"),
)

RUN_TABLE = Table(
    *REPLY_ROWS,
    RunRow(("too_long",), (AWAITING,), CAPPED, when="last overflow", reason="context"),
    RunRow(("too_long",), (AWAITING,), AWAITING),
    RunRow(("api_error",), WORKING, FAILED, when="last try", reason="api-error"),
    RunRow(("api_error",), (AWAITING,), AWAITING),
    RunRow(("calls_done",), (DISPATCHING,), AWAITING),
    # `cap` and `pause` take their reason from the event.
    RunRow(("cap",), WORKING, CAPPED),
    RunRow(("pause",), (*WORKING, PAUSED), PAUSED),
    RunRow(("cancel",), tuple(State), FAILED, reason="cancelled"),
    RunRow(("resume",), (FINISHED,), FINISHED, when="needs a message"),
    RunRow(("resume",), (FAILED,), FAILED, when="needs a message"),
    RunRow(("resume",), (PAUSED, CAPPED, FAILED), DISPATCHING, when="open calls"),
    RunRow(("resume",), (PAUSED, FINISHED, CAPPED, FAILED), AWAITING),
)
