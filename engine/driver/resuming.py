"""The events with which a driver takes up a saved run."""

from typing import Any, NamedTuple

from ...states import events as ev
from ...states.errors import InvalidInput
from ...states.readiness import has_new_turn, is_due, is_outage, needs
from ...states.run import Run
from ...states.table import CAPPED, PAUSED
from ..config import Config
from ..model import prices
from . import follow_ups
from .deploys import adoption, check_open_calls
from .exits import check_guards
from .recovery import crashes_of
from .start import Order, check_deps, has_deps


class Findings(NamedTuple):
    """What a resume learns from outside the run's own journal."""

    is_repeat: bool
    """The run has had the order's message before."""
    driver_died: bool
    unsettled_keys: dict[str, str] | None
    """Those of the sub-agents that the run has given up, if there are any."""


def resuming_events(config: Config, order: Order, run: Run[Any], findings: Findings) -> list[ev.Event]:
    """Empty if the order would change nothing."""
    is_repeat = findings.is_repeat
    if order.last_answer and run.state != CAPPED and not run.turn.last_answer and not is_repeat:
        raise InvalidInput(f"Only a capped run can be asked for a last answer. {run.explain()}")
    if order.unattended and not (is_due(run) or (order.after_outage and is_outage(run))):
        return []
    message = None if is_repeat else order.message
    agent_limits = config.limits if order.prompt is not None else None
    same_limits = (agent_limits or run.limits).changed(order.limits) == run.limits
    adopted = adoption(config, run) if order.adopt and run.setup != config.setup else None
    resumed = ev.Resumed(
        agent_limits=agent_limits,
        limits=order.limits or None,
        message=message,
        message_id=order.message_id if message else None,
        replaced=(message is not None and order.is_replaced) or None,
        aside=(message is not None and not follow_ups.is_scripted(run)) or None,
        begins_turn=has_new_turn(run) or None,
        last_answer=None if is_repeat else _last_answer(order, run),
        has_deps=(has_deps(config, order) and not run.origin.has_deps) or None,
        window=(adopted.window if adopted else prices.window_of(run.model)) if run.reason == "context" else None,
        crashes=(crashes_of(run, findings.driver_died) or None) if order.recovery else None,
        unsettled_keys=findings.unsettled_keys,
    )
    events: list[ev.Event] = [adopted, resumed] if adopted else [resumed]
    if not order.adopt:
        check_open_calls(config, run)
    is_asked = adopted or message or resumed.last_answer or order.unattended
    is_asked = is_asked or (run.steering.is_idle_copy and run.state == PAUSED)
    if not is_asked and _would_only_stop_again(run, same_limits):
        return []
    check_deps(config, order, run)
    if not adopted:
        check_guards(config, run)
    return events


def _would_only_stop_again(run: Run[Any], same_limits: bool) -> bool:
    """A doubt or a sub-agent's wait is worth another look, which today's code or the child's journal may settle."""
    need = needs(run)
    statuses = {call.status for call in run.calls}
    is_gated = run.reason == "approval" and (run.course.leaving is not None or "gated" in statuses)
    is_held = is_gated or (run.reason == "waiting" and "suspended" not in statuses)
    return need == "message" or (same_limits and ((need == "decision" and is_held) or need == "higher-limit"))


def _last_answer(order: Order, run: Run[Any]) -> bool | None:
    """One that is still owed is called off when the user has more to say, or more to spend."""
    if order.last_answer:
        return True
    goes_on = order.message or run.unread or run.limits.changed(order.limits) != run.limits
    return False if run.turn.last_answer and goes_on else None
