"""Checking a call against today's tool: its arguments, and whether it needs approval."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from ...states.call import Call
from ...states.history import Json
from ...states.run import Run
from ...tools.definition import Tool
from ...tools.loops import call_users
from ...tools.threads import in_thread
from ...tools.values import describe_error, well_formed
from ..config import Config

PREDICATE_SECONDS = 30.0
MAX_REFUSAL_CHARS = 1_000

log = logging.getLogger("stateloop")


@dataclass(slots=True)
class Screened:
    """A call, checked against today's tool. Once `judge` has had it, it has either arguments or a problem."""

    given: Any
    """The arguments that were checked."""
    tool: Tool[..., Any] | None = None
    arguments: Json | None = None
    """As the tool's function takes them."""
    problem: str | None = None
    gated: bool | None = False
    """`None` until the predicate has been asked."""
    predicate_error: str | None = None

    @property
    def is_unchecked(self) -> bool:
        return self.arguments is None and self.problem is None


def screen(config: Config, run: Run[Any], call: Call, may_block: bool = False) -> Screened:
    """Unless it `may_block`, the user's own validators are left for `judge`."""
    tool = config.tools.get(call.name)
    offered = config.offered(run.setup)
    toolset = call.block.get("toolset_name")  # A toolset's member may share a name with one of the agent's tools.
    if tool is None or call.name not in offered or toolset:
        name = f"{toolset}.{call.name}" if toolset else call.name
        usable = ", ".join(name for name in config.tools if name in offered) or "none"
        return Screened(call.input, problem=f"There is no tool named {name[:200]!r}. The tools are: {usable}.")
    screened = Screened(call.input, tool, gated=None if callable(tool.approval) else bool(tool.approval))
    if may_block or not tool.has_validators:
        _validate(tool, screened)
    return screened


async def judge(calls: list[Screened]) -> None:
    """Ask the user's code about each, off the loop: its validators, or once those have passed, its predicate."""
    for screened in calls:
        if screened.tool and screened.arguments is not None:
            await _ask_predicate(screened.tool, screened.arguments, screened)
        elif screened.tool:
            await in_thread(_validate, screened.tool, screened)


def _validate(tool: Tool[..., Any], screened: Screened) -> None:
    try:
        screened.arguments = tool.validate(screened.given)
    except (Exception, SystemExit) as error:
        why = str(error) if type(error) is ValueError else describe_error(error)
        screened.problem = f"Invalid arguments for {tool.name}: {well_formed(why)}"
        screened.gated = False


async def _ask_predicate(tool: Tool[..., Any], arguments: Json, screened: Screened) -> None:
    try:
        async with asyncio.timeout(PREDICATE_SECONDS):
            verdict = await call_users(tool.bind_approval(arguments))
        if verdict is None:
            raise TypeError("it returned None, not True or False")
        screened.gated = bool(verdict)
    except Exception as error:
        log.exception("The approval predicate of %s failed, so the call needs approval", tool.name)
        screened.gated = True
        screened.predicate_error = describe_error(error)[:MAX_REFUSAL_CHARS]
