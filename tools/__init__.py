"""Defining, validating and running tools, and the built-in ones. Knows nothing of runs or stores."""

from .builtin.calculator import calculator
from .builtin.files import file_tools
from .definition import OutcomeUnknown, Tool, ToolContext, tool
from .mcp.tools import mcp_tools

__all__ = ["OutcomeUnknown", "Tool", "ToolContext", "calculator", "file_tools", "mcp_tools", "tool"]
