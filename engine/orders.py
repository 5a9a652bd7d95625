"""What a caller asked for: whether this agent may do it, and the events that say so."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..states import events as ev
from ..states import history
from ..states.errors import AgentMismatch, InvalidInput, RunExists, RunNotFound, ToolMismatch
from ..states.limits import limit_reached
from ..states.run import Content, Json, Run
from ..states.standing import can_go_on, is_outage, needs_message
from ..states.table import CAPPED
from ..tools import schemas
from . import prices, tracing
from .planner import screen
from .records import Reading, insert, stamped, taken, to_entries
from .spec import Spec, SubAgent
from .store import Store


@dataclass
class Order:
    """What the caller asked for. With a prompt it starts a run, or runs the same one again."""

    run_id: str
    prompt: Content | None = None
    message: Content | None = None
    limits: Json = field(default_factory=dict)
    adopt: bool = False
    last_answer: bool = False
    deps: Any = None
    parent: str | None = None
    unattended: bool = False
    """No person asked for this resume, so it must not undo a pause or repeat a failure."""
    after_outage: bool = False


def first_events(spec: Spec, order: Order, submitted: bool = False) -> list[ev.Event]:
    check_priced(spec, spec.setup.model, spec.limits.changed(order.limits).max_cost)
    started = ev.Started(
        run_id=order.run_id,
        agent=spec.name,
        parent=order.parent,
        submitted=submitted or None,
        nonce=secrets.token_hex(12),
        window=prices.window_of(spec.setup.model),
        limits=spec.limits,
        setup=spec.setup,
        prompt=order.prompt or "",
    )
    return [started, ev.Resumed(limits=order.limits)] if order.limits else [started]


def submit(spec: Spec, store: Store, order: Order) -> None:
    """Save a run with no driver. Submitting the same one again changes nothing."""
    if spec.name is None:
        raise InvalidInput("Workers find an agent's runs by its name. Give it one: Agent(name=...).")
    run, entries = to_entries(stamped(first_events(spec, order, submitted=True)))
    if not store.write(partial(insert, run, entries)):
        try:
            check_same_run(spec, order, Reading(store, order.run_id).run)
        except RunNotFound:
            raise taken(store, order.run_id) from None


def check_priced(spec: Spec, model: str, max_cost: float | None) -> None:
    if max_cost is None:
        return
    for name in (model, *[child.setup.model for child in spec.family()[1:]]):
        if not prices.is_priced(name):
            raise InvalidInput(
                f"max_cost cannot be enforced, because the price of {name!r} is not known. "
                "Use max_total_tokens instead, or upgrade genai-prices."
            )


def check_same_run(spec: Spec, order: Order, run: Run[Any]) -> None:
    if order.prompt is not None and (order.prompt, order.parent) != (run.prompt, run.parent):
        raise RunExists(f"Run {run.id!r} was started with another prompt. Use a new id, or resume it with a message.")
    if run.agent != spec.name:
        raise AgentMismatch(
            f"Run {run.id!r} belongs to the agent named {run.agent!r}, and this one is named {spec.name!r}. "
            "Resume it with the agent that started it."
        )
    if run.books.redacted:
        raise AgentMismatch(
            f"Run {run.id!r} was loaded from a redacted export, so it can be read and replayed but not resumed. "
            "Export the original with redact=False."
        )


def check_open_calls(spec: Spec, run: Run[Any]) -> None:
    """A call that the saved tool would have taken is not quietly failed because the code has changed."""
    saved = {definition.get("name"): definition for definition in run.setup.tools}
    for call in run.calls:
        definition = saved.get(call.name)
        if call.status in ("done", "gated") or definition is None or definition in spec.setup.tools:
            continue
        problem = screen(spec, run, call).problem
        if call.child and not isinstance(spec.tools.get(call.name), SubAgent):
            problem = "It is no longer a sub-agent."
        will_run = call.status == "queued" or call.child or call.name in run.setup.idempotent
        if problem and will_run and not schemas.problem_with(definition, call.input):
            raise ToolMismatch(
                f"Run {run.id!r} has an open call to {call.name} ({call.id}) that this agent cannot make. {problem} "
                "Resume it with the earlier tool, or with adopt=True to give the model an error instead."
            )


def resuming_events(spec: Spec, order: Order, run: Run[Any]) -> list[ev.Event]:
    """Empty if the order would change nothing."""
    if order.last_answer and run.state != CAPPED and not run.books.last_answer:
        raise InvalidInput(f"Only a capped run can be asked for a last answer. {run.explain()}")
    if order.unattended and not (can_go_on(run) or (order.after_outage and is_outage(run))):
        return []
    resumed = ev.Resumed(
        agent_limits=spec.limits if order.prompt is not None else None,
        limits=order.limits or None,
        # The same message again, before the first was answered, is a script that crashed and was rerun.
        message=None if order.message == run.books.follow_up else order.message,
        last_answer=order.last_answer or None,
    )
    if order.adopt and run.setup != spec.setup:
        return [_adoption(spec, run), resumed]
    if not order.adopt:
        check_open_calls(spec, run)
    if resumed.message or resumed.last_answer or order.unattended:
        return [resumed]
    same_limits = (resumed.agent_limits or run.limits).changed(order.limits) == run.limits
    waits = run.reason == "approval" and any(call.status == "gated" for call in run.calls)
    capped = run.state == CAPPED and limit_reached(run) is not None
    return [] if needs_message(run) or (same_limits and (waits or capped)) else [resumed]


def _adoption(spec: Spec, run: Run[Any]) -> ev.Adopted:
    old, new = run.setup, spec.setup
    if run.books.server_calls and old.tools != new.tools:
        raise AgentMismatch(
            f"Run {run.id!r} is in the middle of a server tool's call, and the API allows no change of tools "
            "there. Resume it once without adopt."
        )
    unbound = (old.model, old.system, old.tools) != (new.model, new.system, new.tools)
    dropped = history.count_thinking(run.messages) if unbound else 0
    if dropped:
        tracing.log.warning("Run %s adopts a new set-up and drops %d thinking blocks", run.id, dropped)
    return ev.Adopted(setup=new, window=prices.window_of(new.model), dropped_thinking=dropped)
