"""Checking a call against the run's phase and today's code: its tool, its arguments, the hooks, and its approval."""

from dataclasses import dataclass
from typing import Any

from ...states.call import Call
from ...states.errors import Blocked
from ...states.history import Json
from ...states.phase_rules import what_is_possible, why_refused
from ...states.phase_table import trigger_for
from ...states.run import Run
from ...tools.checks import Broken
from ...tools.context import ToolContext
from ...tools.definition import Tool
from ...tools.threads import in_thread
from ...tools.values import describe_error, well_formed
from ..config import Config
from ..phases import move_to
from .exits import ask_guards, has_guards
from .hooking import hooked_arguments, reason_of

MAX_REFUSAL_CHARS = 4_000


@dataclass(slots=True)
class Screened:
    """What is known of a call. Once it `is_judged`, it has a problem, new arguments, or arguments to run with."""

    given: Any
    """The arguments that were checked."""
    tool: Tool[..., Any] | None = None
    arguments: Json | None = None
    """As the tool's function takes them."""
    problem: str | None = None
    is_barred: bool = False
    """The problem is the user's own rule, and no fault of the tool or its arguments."""
    edited: Json | None = None
    """A hook's, in place of those given."""
    gated: bool = False
    approval_timeout: float | None = None
    predicate_error: str | None = None
    is_judged: bool = True
    """False while the user's code has yet to be asked."""


def is_cleared(call: Call) -> bool:
    """A person has approved it, or it is a sub-agent that has begun."""
    return call.approved or call.child is not None


def screen(config: Config, run: Run[Any], call: Call, may_block: bool = False) -> Screened:
    """Unless it `may_block`, the user's own validators are left for `judge`."""
    if problem := why_refused(run, call):
        return Screened(call.input, problem=problem, is_barred=True)
    tool = config.tool_for(run, call.name)
    offered = config.offered(run.setup)
    toolset = call.block.get("toolset_name")  # A toolset's member may share a name with one of the agent's tools.
    if tool is None or call.name not in offered or toolset:
        name = f"{toolset}.{call.name}" if toolset else call.name
        usable = ", ".join(name for name in config.tools if name in offered) or "none"
        return Screened(call.input, problem=f"There is no tool named {name[:200]!r}. The tools are: {usable}.")
    screened = Screened(call.input, tool, gated=bool(tool.approval), approval_timeout=tool.approval_timeout)
    if may_block or not tool.has_validators:
        _validate(tool, screened)
    is_guarded = tool is move_to and not screened.problem and has_guards(run, _trigger(call))
    if tool is move_to and not (screened.problem or is_guarded):
        _take_exit(run, call, screened, [])
    has_hooks = config.hooks.call and not call.is_hooked
    has_predicate = tool.predicate and not is_cleared(call)
    needs_asking = screened.arguments is None or has_hooks or has_predicate or is_guarded
    screened.is_judged = bool(screened.problem) or not needs_asking
    return screened


async def judge(config: Config, run: Run[Any], call: Call, screened: Screened, ctx: ToolContext[Any]) -> None:
    """Ask the user's code, off the loop: the validators, then the hooks, then the guard or the predicate."""
    tool = screened.tool
    if tool and screened.arguments is None:
        await in_thread(_validate, tool, screened)
    try:
        if tool and screened.arguments is not None:
            if config.hooks.call and not call.is_hooked:
                screened.edited = await hooked_arguments(config, call, screened.arguments, ctx)
            if screened.edited is None and tool is move_to:
                _take_exit(run, call, screened, await ask_guards(config, run, _trigger(call), ctx))
            elif screened.edited is None and tool.predicate and not is_cleared(call):
                await _ask_predicate(tool, screened.arguments, screened, ctx)
    except Blocked as blocked:
        screened.problem = f"Blocked, and not run: {reason_of(blocked)}"
        screened.is_barred = True
    screened.is_judged = True


def _validate(tool: Tool[..., Any], screened: Screened) -> None:
    try:
        screened.arguments = tool.validate(screened.given)
    except (Exception, SystemExit) as error:
        why = str(error) if type(error) is ValueError else describe_error(error)
        screened.problem = f"Invalid arguments for {tool.name}: {well_formed(why)}"


async def _ask_predicate(tool: Tool[..., Any], arguments: Json, screened: Screened, ctx: ToolContext[Any]) -> None:
    try:
        screened.gated = await tool.needs_approval(arguments, ctx)
    except Broken as broken:
        screened.gated = True
        screened.predicate_error = describe_error(broken.__cause__ or broken)[:MAX_REFUSAL_CHARS]


def _trigger(call: Call) -> str:
    return trigger_for(None, call.input.get("phase"))


def _take_exit(run: Run[Any], call: Call, screened: Screened, held: list[int]) -> None:
    if exit := run.phase_table.choose(run.phase or "", _trigger(call), held):
        screened.gated = exit.approval
        screened.approval_timeout = exit.approval_timeout
        return
    screened.is_barred = True
    why = "its condition does not hold yet" if has_guards(run, _trigger(call)) else "there is no such way on"
    screened.problem = f"The run cannot move to {call.input.get('phase')!r:.200}: {why}. {what_is_possible(run)}"
