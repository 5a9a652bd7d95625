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

PauseReason = Literal["approval", "in-doubt", "requested", "crashed"]
CapReason = Literal["max-steps", "max-tokens", "max-total-tokens", "max-cost", "max-seconds", "max-repeats", "context"]
FailReason = Literal["api-error", "refusal", "protocol", "invalid-output", "cancelled"]
Reason = PauseReason | CapReason | FailReason

Fact = Literal[
    "calls", "no tools allowed", "summary", "blank summary", "invalid answer", "last invalid answer",
    "last discard", "last overflow", "last try", "message waiting", "open calls", "needs a message",
]  # fmt: skip

# What becomes of the reply that took the row. Without one, it stays out of the history.
Handling = Literal["keep", "continue", "summarise", "correct", "discard", "shrink"]


@dataclass(frozen=True)
class RunRow(Row[State]):
    when: Fact | None = None
    reason: Reason | None = None
    handling: Handling | None = None


TOOL_USE = ("tool_use",)
END = ("end_turn", "stop_sequence")
GO_ON = ("pause_turn", "compaction")
WINDOW = ("model_context_window_exceeded",)
SCHEMA = ("schema_enforcement_failed",)
UNKNOWN_STOP = "unknown_stop_reason"
OWN_TRIGGERS = {UNKNOWN_STOP, "too_long", "api_error", "calls_done", "cap", "pause", "cancel", "resume"}

_reply = partial(RunRow, sources=(AWAITING,))

REPLY_ROWS = (
    _reply(TOOL_USE + GO_ON, when="no tools allowed", dest=FAILED, reason="protocol"),
    _reply(TOOL_USE, when="calls", dest=DISPATCHING, handling="keep"),
    _reply(TOOL_USE, dest=FAILED, reason="protocol"),
    _reply(END + GO_ON, when="calls", dest=FAILED, reason="protocol"),
    _reply(END, when="blank summary", dest=FAILED, reason="protocol"),
    _reply(END, when="summary", dest=AWAITING, handling="summarise"),
    _reply(END, when="last invalid answer", dest=FAILED, reason="invalid-output"),
    _reply(END, when="invalid answer", dest=AWAITING, handling="correct"),
    _reply(END, when="message waiting", dest=AWAITING, handling="keep"),
    _reply(END, dest=FINISHED, handling="keep"),
    _reply(GO_ON, dest=AWAITING, handling="continue"),
    _reply(("max_tokens",), dest=CAPPED, reason="max-tokens"),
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
