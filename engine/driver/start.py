"""What a caller asked for: whether this agent may do it, and the events that say so."""

import asyncio
import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ...states import events as ev
from ...states import fold, history, keys
from ...states.call import Call
from ...states.call_rules import was_idempotent
from ...states.errors import AgentMismatch, InvalidInput, RunExists, RunNotFound, ToolMismatch
from ...states.history import Content, Json
from ...states.phase_rules import why_refused
from ...states.readiness import is_due, is_outage, needs
from ...states.run import Run
from ...states.run_state import Setup
from ...states.table import CAPPED
from ...tools import schemas
from ...tools.loops import call_users
from ...tools.values import describe_error
from ..config import Config, SubAgent
from ..inputs import checked_message
from ..journal.append import extended, insert, taken
from ..journal.reader import Reading
from ..journal.rows import to_entries
from ..model import prices
from ..store import Store
from . import follow_ups, tracing
from .exits import check_guards
from .hooking import context_for, hooked_message
from .recovery import crashes_of
from .screening import screen


@dataclass
class Order:
    """What the caller asked for. With a prompt it starts a run, or runs the same one again."""

    run_id: str
    prompt: Content | None = None
    message: Content | None = None
    message_id: str | None = None
    limits: Json = field(default_factory=dict)
    """Only the fields to change."""
    adopt: bool = False
    last_answer: bool = False
    deps: Any = None
    data: Json | None = None
    is_replaced: bool = False
    """A hook has changed its prompt or its message."""
    parent: str | None = None
    unattended: bool = False
    """No person asked for this resume, so it must not undo a pause or repeat a failure."""
    after_outage: bool = False
    """It may try a run that failed on an outage of the API."""
    recovery: asyncio.Lock | None = None
    """Given where runs are recovered in bulk, which counts their crashes. Last tries take turns on it."""
    inherited_keys: dict[str, str] = field(default_factory=dict)
    """For a sub-agent: its parent's unsettled keys."""


def first_events(config: Config, order: Order, submitted: bool = False) -> list[ev.Event]:
    check_priced(config, config.setup, config.limits.changed(order.limits).max_cost)
    started = ev.Started(
        run_id=order.run_id,
        agent=config.name,
        parent=order.parent,
        submitted=submitted or None,
        nonce=secrets.token_hex(12),
        window=prices.window_of(config.setup.model_in(None)),
        limits=config.limits,
        setup=config.setup,
        prompt=order.prompt or "",
        replaced=order.is_replaced or None,
        data=order.data or None,
        has_deps=(_has_deps(config, order) and not submitted) or None,
        unsettled_keys=order.inherited_keys or None,
    )
    return [started, ev.Resumed(limits=order.limits)] if order.limits else [started]


async def with_hooked_prompt(config: Config, order: Order) -> Order:
    """Raises `Blocked`. The run does not exist yet, so the hooks get the context that it would begin with."""
    run = fold.begin(first_events(config, order)[0])
    prompt = await _hooked(config, order, run, order.prompt or "")
    return replace(order, prompt=prompt, is_replaced=prompt != order.prompt)


async def with_hooked_message(config: Config, order: Order, run: Run[Any]) -> Order:
    """Raises `Blocked`."""
    _check_deps(config, order, run)
    message = checked_message(await _hooked(config, order, run, order.message or ""))
    return replace(order, message=message, is_replaced=message != order.message)


async def _hooked(config: Config, order: Order, run: Run[Any], message: Content) -> Content:
    needs_deps = any("ctx" in hook.names for hook in config.hooks.message)
    deps = await deps_for(config, order.deps, run) if needs_deps else None
    return await hooked_message(config, message, context_for(run, deps))


def submit(config: Config, store: Store, order: Order) -> None:
    """Save a run with no driver. Submitting the same one again changes nothing."""
    if config.name is None:
        raise InvalidInput("Workers find an agent's runs by its name. Give it one: Agent(name=...).")
    run, entries = to_entries(extended([], first_events(config, order, submitted=True)))
    if not store.write(partial(insert, run, entries)):
        try:
            check_same_run(config, order, Reading(store, order.run_id).run)
        except RunNotFound:
            raise taken(store, order.run_id) from None


def check_priced(config: Config, setup: Setup, max_cost: float | None) -> None:
    if max_cost is None:
        return
    for name in (*setup.models, *[model for child in config.family()[1:] for model in child.setup.models]):
        if not prices.is_priced(name):
            raise InvalidInput(
                f"max_cost cannot be enforced, because the price of {name!r} is not known. "
                "Use max_total_tokens instead, or upgrade genai-prices."
            )


def check_same_run(config: Config, order: Order, run: Run[Any]) -> None:
    if order.prompt is not None and (order.prompt, order.parent) != (run.prompt, run.parent):
        raise RunExists(f"Run {run.id!r} was started with another prompt. Use a new id, or resume it with a message.")
    if order.data and keys.digest(order.data) != run.origin.data_digest:
        raise RunExists(f"Run {run.id!r} was started with other data. Use a new id, or resume it.")
    if run.agent != config.name:
        raise AgentMismatch(
            f"Run {run.id!r} belongs to the agent named {run.agent!r}, and this one is named {config.name!r}. "
            "Resume it with the agent that started it."
        )
    if run.origin.redacted:
        raise AgentMismatch(
            f"Run {run.id!r} was loaded from a redacted export, so it can be read and replayed but not resumed. "
            "Export the original with redact=False."
        )


def _has_deps(config: Config, order: Order) -> bool:
    return order.deps is not None or config.deps is not None


def _check_deps(config: Config, order: Order, run: Run[Any]) -> None:
    if run.origin.has_deps and not _has_deps(config, order) and config.passes_on_deps():
        raise AgentMismatch(
            f"Run {run.id!r} was given deps, and its tools would now get none. Pass deps= again, or have the agent "
            "build them with Agent(deps=function), which the CLI, the inspector and workers use too."
        )


async def deps_for(config: Config, given: Any, run: Run[Any]) -> Any:
    if given is not None or config.deps is None:
        return given
    try:
        return await call_users(partial(config.deps, run))
    except Exception as error:
        raise AgentMismatch(
            f"The agent's deps function failed for run {run.id!r}, so nothing was run: {describe_error(error)}. "
            "Mend that, then resume the run."
        ) from error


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


def _check_open_calls(config: Config, run: Run[Any]) -> None:
    """A call is not quietly failed because the code has changed."""
    for call in run.calls:
        will_run = call.status == "queued" or call.child or was_idempotent(run, call)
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
    adopted = _adoption(config, run) if order.adopt and run.setup != config.setup else None
    resumed = ev.Resumed(
        agent_limits=agent_limits,
        limits=order.limits or None,
        message=message,
        message_id=order.message_id if message else None,
        replaced=(message is not None and order.is_replaced) or None,
        aside=(message is not None and not follow_ups.is_scripted(run)) or None,
        last_answer=None if is_repeat else _last_answer(order, run),
        has_deps=(_has_deps(config, order) and not run.origin.has_deps) or None,
        window=(adopted.window if adopted else prices.window_of(run.model)) if run.reason == "context" else None,
        crashes=(crashes_of(run, findings.driver_died) or None) if order.recovery else None,
        unsettled_keys=findings.unsettled_keys,
    )
    events: list[ev.Event] = [adopted, resumed] if adopted else [resumed]
    if not order.adopt:
        _check_open_calls(config, run)
    need = needs(run)
    # A doubt or a sub-agent's wait is worth another look, which today's code or the child's journal may settle.
    has_own_gate = run.course.leaving or any(call.status == "gated" for call in run.calls)
    is_gated = need == "decision" and run.reason == "approval" and has_own_gate
    is_asked = len(events) > 1 or message or resumed.last_answer or order.unattended
    if not is_asked and (need == "message" or (same_limits and (is_gated or need == "higher-limit"))):
        return []
    _check_deps(config, order, run)
    if not adopted:
        check_guards(config, run)
    return events


def _last_answer(order: Order, run: Run[Any]) -> bool | None:
    """One that is still owed is called off when the user has more to say, or more to spend."""
    if order.last_answer:
        return True
    goes_on = order.message or run.unread or run.limits.changed(order.limits) != run.limits
    return False if run.turn.last_answer and goes_on else None


def _adoption(config: Config, run: Run[Any]) -> ev.Adopted:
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
    unbound = is_other or drops_notices or begins_hiding
    dropped = history.count_thinking(run.messages) if unbound else 0
    if dropped:
        tracing.log.warning("Run %s adopts a new set-up and drops %d thinking blocks", run.id, dropped)
    return ev.Adopted(
        setup=new, window=prices.window_of(model), dropped_thinking=dropped, drops_notices=drops_notices or None
    )
