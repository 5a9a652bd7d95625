"""Test an agent with no key and no network."""

from .crashes import crash_at_every_step
from .rules import check_request
from .scripted import ScriptedModel, api_error, call, reply, text, thinking, tool_results

__all__ = [
    "ScriptedModel", "api_error", "call", "check_request", "crash_at_every_step", "reply", "text", "thinking",
    "tool_results",
]  # fmt: skip
