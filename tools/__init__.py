"""Defining, validating and running tools, and the built-in ones. Knows nothing of runs or stores."""

from .builtin.calculator import calculator
from .builtin.files import file_tools
from .context import Data, ToolContext
from .definition import OutcomeUnknown, Tool, tool
from .mcp.tools import mcp_tools

__all__ = ["Data", "OutcomeUnknown", "Tool", "ToolContext", "calculator", "file_tools", "mcp_tools", "tool"]
