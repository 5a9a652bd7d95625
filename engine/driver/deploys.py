"""Where today's agent is not the one that a run was saved with: what it cannot do, and how the run adopts it."""

from typing import Any

from ...states import events as ev
from ...states import history
from ...states.call import Call
from ...states.call_rules import was_idempotent
from ...states.errors import AgentMismatch, ToolMismatch
from ...states.phase_rules import why_refused
from ...states.run import Run
from ...tools import schemas
from ..config import Config, SubAgent
from ..model import prices
from . import tracing
from .screening import screen


def _why_unusable(config: Config, run: Run[Any], call: Call) -> str | None:
    """What today's code has against a call that the saved tool would have taken."""
    definition = run.setup.definition_of(call.name)
    if not definition or definition in config.setup.tools or schemas.problem_with(definition, call.input):
        return None
    if why_refused(run, call):
        return None
    if call.child and not isinstance(config.tools.get(call.name), SubAgent):
        return "It is no longer a sub-agent."
    return screen(config, run, call, may_block=True).problem


def check_open_calls(config: Config, run: Run[Any]) -> None:
    """A call is not quietly failed because the code has changed."""
    for call in run.calls:
        will_run = call.status == "queued" or call.child or (was_idempotent(run, call) and not call.wait)
        if call.status not in ("done", "gated") and will_run and (problem := _why_unusable(config, run, call)):
            raise ToolMismatch(
                f"Run {run.id!r} has an open call to {call.name} ({call.id}) that this agent cannot make. {problem} "
                "Resume it with the earlier tool, or with adopt=True to give the model an error instead."
            )


def obstacle(config: Config, run: Run[Any]) -> str | None:
    """The way on, where approving a call would lead nowhere."""
    for call in run.calls:
        if call.status == "gated" and _why_unusable(config, run, call):
            return (
                f"This agent can no longer make the call to {call.name}. Deny it, resume with the earlier tool, "
                "or resume with adopt=True to give the model an error instead"
            )
    return None


def adoption(config: Config, run: Run[Any]) -> ev.Adopted:
    old = run.setup
    new = config.setup
    if run.turn.server_calls and not run.turn.abandoned and old.tools != new.tools:
        raise AgentMismatch(
            f"Run {run.id!r} is in the middle of a server tool's call, and the API allows no change of tools "
            "there. Resume it once without adopt, or cancel it and then adopt with a message."
        )
    table = new.phase_table
    if table and run.phase and run.phase not in table.phases:
        raise AgentMismatch(
            f"Run {run.id!r} is in the phase {run.phase!r}, which this agent does not have, so it cannot adopt. "
            "Resume it without adopt until it has left that phase, or keep a phase of that name."
        )
    model = new.model_in(run.phase if table else None)
    is_other = (run.model, old.system, old.tools) != (model, new.system, new.tools)
    drops_notices = run.hides_tools and (is_other or table != old.phase_table)
    begins_hiding = table and table.hides_tools and not (run.hides_tools or run.course.is_plain)
    # Thinking is bound to the tools as they are sent, and to each message before it.
    unbound = is_other or drops_notices or begins_hiding
    dropped = history.count_thinking(run.messages) if unbound else 0
    if dropped:
        tracing.log.warning("Run %s adopts a new set-up and drops %d thinking blocks", run.id, dropped)
    return ev.Adopted(
        setup=new, window=prices.window_of(model), dropped_thinking=dropped, drops_notices=drops_notices or None
    )
