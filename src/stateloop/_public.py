"""The public names."""

from .engine.agent import Agent
from .engine.originals import read_result
from .engine.runs import RunInfo, Runs
from .engine.timeline import Trace
from .engine.updates import CallEnded, CallStarted, Discard, StateChanged, TextDelta, ThinkingDelta
from .states.errors import (
    AgentMismatch,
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
from .states.run import Pending, Run, Usage
from .states.table import State
from .tools import OutcomeUnknown, Tool, ToolContext, tool

__all__ = [
    "Agent", "AgentMismatch", "CallEnded", "CallStarted", "Discard", "IllegalTransition", "InvalidDecision",
    "InvalidInput", "InvalidRecording", "InvalidTool", "Limits", "OutcomeUnknown", "Pending", "ReplayMismatch",
    "Run", "RunBusy", "RunExists", "RunInfo", "RunNotFinished", "RunNotFound", "Runs", "State", "StateChanged",
    "StateloopError", "StoreError", "TextDelta", "ThinkingDelta", "Tool", "ToolContext", "ToolMismatch", "Trace",
    "Usage", "read_result", "tool",
]  # fmt: skip
