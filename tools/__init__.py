"""Defining, validating and running tools, and the built-in ones. Knows nothing of runs or stores."""

from .builtin.calculator import calculator
from .builtin.files import file_tools
from .builtin.waits import ask_user, sleep
from .call_checks import NotStarted
from .context import Data, ToolContext
from .definition import OutcomeUnknown, Tool, tool
from .mcp.tools import mcp_tools
from .waits import Wait

__all__ = [
    "Data", "NotStarted", "OutcomeUnknown", "Tool", "ToolContext", "Wait",
    "ask_user", "calculator", "file_tools", "mcp_tools", "sleep", "tool",
]  # fmt: skip
