"""After a call that can take an exit has succeeded: asking the guards, and planning to move or to stay."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from ...states import events as ev
from ...states import history
from ...states.errors import AgentMismatch, Blocked
from ...states.history import Content
from ...states.parts import Leaving
from ...states.phase_table import search, trigger_for
from ...states.run import Run
from ...tools.content import NO_OUTPUT
from ...tools.context import ToolContext
from ...tools.values import plain
from ..config import Config
from ..model import prices
from .hooking import reason_of


@dataclass(slots=True)
class ExitVerdict:
    """What the guards said of one `Leaving`."""

    held: list[int] = field(default_factory=list)
    error: str | None = None


def has_guards(run: Run[Any], trigger: str) -> bool:
    return any(exit.guarded for exit in run.phase_table.exits_for(run.phase or "", trigger).values())


def needs_verdict(run: Run[Any], leaving: Leaving) -> bool:
    """The guard of a `move_to` was asked before that call ran."""
    return leaving.status == "undecided" and bool(leaving.after) and has_guards(run, trigger_for(leaving.after, None))


def check_guards(config: Config, run: Run[Any]) -> None:
    """A guard is code, so it is not saved. A run must not go on towards one that today's agent has lost."""
    if run.phase is None or run.setup.phase_table == config.setup.phase_table:
        return
    table = run.phase_table
    for phase in search([run.phase], table.next_after):
        for place, exit in enumerate(table.phases[phase].exits):
            if exit.guarded and config.guard_for(phase, table.phases[phase].exits, place) is None:
                raise AgentMismatch(
                    f"Run {run.id!r} has an exit from {phase!r} to {exit.to!r} whose `when` this agent does not have, "
                    "or has on an exit that differs. "
                    "Resume it with the earlier agent, or with adopt=True to move it to today's phases."
                )


async def ask_guards(
    config: Config, run: Run[Any], trigger: str, ctx: ToolContext[Any], result: Content | None = None
) -> list[int]:
    """The place of the first exit whose guard holds, if any does. Raises `Blocked`, and then no exit may be taken."""
    phase = run.phase or ""
    for place, exit in run.phase_table.exits_for(phase, trigger).items():
        if not exit.guarded:
            break
        guard = config.guard_for(phase, run.saved_phase.exits, place)
        if guard is None:
            raise Blocked(f"this agent has no guard for the exit to {exit.to!r}")
        if result is None and "result" in guard.names:
            raise Blocked(f"the guard of the exit to {exit.to!r} needs the result, which was withheld")
        if await guard.ask({"result": _as_value(result or ""), "data": ctx.data, "ctx": ctx}, read=bool):
            return [place]
    return []


def _as_value(result: Content) -> Any:
    if any(block["type"] != "text" for block in history.blocks_of(result)):
        return plain(result)
    text = history.describe_all(result)
    try:
        return None if text == NO_OUTPUT else from_json(text, allow_inf_nan=False)
    except ValueError:
        return text


async def judge_exit(config: Config, run: Run[Any], leaving: Leaving, ctx: ToolContext[Any]) -> ExitVerdict:
    try:
        return ExitVerdict(await ask_guards(config, run, trigger_for(leaving.after, None), ctx, leaving.result))
    except Blocked as blocked:
        return ExitVerdict(error=reason_of(blocked))


def plan_exit(run: Run[Any], leaving: Leaving, verdict: ExitVerdict | None) -> ev.Plan:
    phase = run.phase or ""
    table = run.phase_table
    trigger = trigger_for(leaving.after, leaving.to)
    if leaving.status == "gated":
        return ev.Stopped(reason="approval", detail=f"waiting for approval of the move to {leaving.to!r}")
    if verdict and verdict.error:
        return ev.Stayed(error=verdict.error)
    is_cleared = leaving.status == "approved" or leaving.after is None
    if is_cleared:
        exit = next((exit for exit in table.exits_for(phase, trigger).values() if exit.to == leaving.to), None)
    else:
        exit = table.choose(phase, trigger, verdict.held if verdict else ())
    if exit is None:
        return ev.Stayed()
    if exit.approval and not is_cleared:
        return ev.ExitGated(to=exit.to, timeout=exit.approval_timeout)
    model = run.setup.model_in(exit.to)
    window = None if model == run.model else prices.window_of(model)
    return ev.Moved(phase=phase, to=exit.to, after=exit.after, window=window)
