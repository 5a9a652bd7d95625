"""The state machine. Every change of state is one of these rows, and nothing else sets the state.

Rows of one trigger are tried in order, and the first whose guard holds is taken. A guard is the name of a
fact that the fold has worked out about the run and the event.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from types import SimpleNamespace
from typing import Literal

from transitions import Machine, MachineError

from .errors import IllegalTransition


class State(StrEnum):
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
class Row:
    triggers: tuple[str, ...]
    sources: tuple[State, ...]
    dest: State
    when: Fact | None = None
    reason: Reason | None = None
    handling: Handling | None = None


TOOL_USE = ("tool_use",)
END = ("end_turn", "stop_sequence")
GO_ON = ("pause_turn", "compaction")
WINDOW = ("model_context_window_exceeded",)
SCHEMA = ("schema_enforcement_failed",)
UNKNOWN_STOP = "unknown_stop_reason"

_reply = partial(Row, sources=(AWAITING,))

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

ROWS = (
    *REPLY_ROWS,
    Row(("too_long",), (AWAITING,), CAPPED, when="last overflow", reason="context"),
    Row(("too_long",), (AWAITING,), AWAITING),
    Row(("api_error",), WORKING, FAILED, when="last try", reason="api-error"),
    Row(("api_error",), (AWAITING,), AWAITING),
    Row(("calls_done",), (DISPATCHING,), AWAITING),
    # `cap` and `pause` take their reason from the event.
    Row(("cap",), WORKING, CAPPED),
    Row(("pause",), (*WORKING, PAUSED), PAUSED),
    Row(("cancel",), tuple(State), FAILED, reason="cancelled"),
    Row(("resume",), (FINISHED,), FINISHED, when="needs a message"),
    Row(("resume",), (FAILED,), FAILED, when="needs a message"),
    Row(("resume",), (PAUSED, CAPPED, FAILED), DISPATCHING, when="open calls"),
    Row(("resume",), (PAUSED, FINISHED, CAPPED, FAILED), AWAITING),
)

STOP_REASONS = frozenset(trigger for row in REPLY_ROWS for trigger in row.triggers) - {UNKNOWN_STOP}


def _holds(row: Row, facts: frozenset[Fact], taken: list[Row]) -> bool:
    return row.when is None or row.when in facts


def _take(row: Row, facts: frozenset[Fact], taken: list[Row]) -> None:
    taken.append(row)


@cache
def machine() -> Machine:
    """The table as a `transitions` machine, shared by all runs."""
    built = Machine(model=None, states=[s.value for s in State], initial=AWAITING.value, auto_transitions=False)
    for row in ROWS:
        for trigger in row.triggers:
            built.add_transition(
                trigger,
                [source.value for source in row.sources],
                row.dest.value,
                conditions=partial(_holds, row),
                after=partial(_take, row),
            )
    return built


@cache  # The answer depends on the arguments alone, and opening a long run asks thousands of times.
def choose(state: State, trigger: str, facts: frozenset[Fact] = frozenset()) -> Row:
    """Fire a trigger on the machine and return the row that it took."""
    taken: list[Row] = []
    try:
        machine().events[trigger].trigger(SimpleNamespace(state=state.value), facts, taken)
        return taken[0]
    except (MachineError, LookupError):
        raise IllegalTransition(f"'{trigger}' cannot happen in the state '{state}'") from None
