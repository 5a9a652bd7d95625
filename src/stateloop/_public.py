"""The public names."""

from .engine.agent import Agent
from .engine.driver.updates import CallEnded, CallStarted, Discard, PhaseChanged, StateChanged, TextDelta, ThinkingDelta
from .engine.hooks import Hooks, ToolCall
from .engine.phases import Exit, Phase
from .engine.runs.api import RunInfo, Runs
from .engine.runs.originals import read_result
from .engine.runs.timeline import Trace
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
from .tools import Data, OutcomeUnknown, Tool, ToolContext, tool

__all__ = [
    "Agent", "AgentMismatch", "Blocked", "CallEnded", "CallStarted", "Data", "Discard", "Exit", "Hooks",
    "IllegalTransition", "InvalidDecision", "InvalidInput", "InvalidRecording", "InvalidTool", "Limits",
    "OutcomeUnknown", "Pending", "Phase", "PhaseChanged", "ReplayMismatch", "Run", "RunBusy", "RunExists", "RunInfo",
    "RunNotFinished", "RunNotFound", "Runs", "State", "StateChanged", "StateloopError", "StoreError", "TextDelta",
    "ThinkingDelta", "Tool", "ToolCall", "ToolContext", "ToolMismatch", "Trace", "Usage", "read_result", "tool",
]  # fmt: skip
