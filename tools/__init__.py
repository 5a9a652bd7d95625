"""Defining, validating and running tools, and the built-in ones. Knows nothing of runs or stores."""

from .arithmetic import calculator
from .definition import OutcomeUnknown, Tool, ToolContext, tool
from .files import file_tools
from .mcp import mcp_tools

__all__ = ["OutcomeUnknown", "Tool", "ToolContext", "calculator", "file_tools", "mcp_tools", "tool"]
