"""The public names."""

from .engine.agent import Agent
from .engine.hooks import Hooks, ToolCall
from .engine.phases import Exit, Phase
from .engine.runs.api import Runs
from .engine.runs.async_api import AsyncRuns
from .engine.runs.index import RunInfo
from .engine.runs.originals import read_result
from .engine.runs.serialising import jsonable
from .engine.runs.timeline import Trace
from .engine.runs.transcript import Said
from .engine.runs.updates import (
    CallEnded,
    CallStarted,
    Discard,
    MessageDelivered,
    PhaseChanged,
    StateChanged,
    TextDelta,
    ThinkingDelta,
)
from .engine.runs.waits import Receipt
from .states.call import Pending
from .states.errors import (
    AgentMismatch,
    Blocked,
    IllegalTransition,
    InvalidDecision,
    InvalidInput,
    InvalidRecording,
    InvalidTool,
    ReplayMismatch,
    RunBusy,
    RunExists,
    RunNotFinished,
    RunNotFound,
    StateloopError,
    StoreError,
    ToolMismatch,
)
from .states.limits import Limits
from .states.run import Run
from .states.table import State
from .states.usage import Usage
from .tools import Data, NotStarted, OutcomeUnknown, Tool, ToolContext, Wait, tool

__all__ = [
    "Agent", "AgentMismatch", "AsyncRuns", "Blocked", "CallEnded", "CallStarted", "Data", "Discard", "Exit", "Hooks",
    "IllegalTransition", "InvalidDecision", "InvalidInput", "InvalidRecording", "InvalidTool", "Limits",
    "MessageDelivered", "NotStarted", "OutcomeUnknown", "Pending", "Phase", "PhaseChanged", "Receipt", "ReplayMismatch",
    "Run", "RunBusy", "RunExists", "RunInfo", "RunNotFinished", "RunNotFound", "Runs", "Said", "State", "StateChanged",
    "StateloopError", "StoreError", "TextDelta", "ThinkingDelta", "Tool", "ToolCall", "ToolContext", "ToolMismatch",
    "Trace", "Usage", "Wait", "jsonable", "read_result", "tool",
]  # fmt: skip
