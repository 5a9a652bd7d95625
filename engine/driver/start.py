"""What a caller asked for: whether this agent may do it, and the events that start a run."""

import asyncio
import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...states import events as ev
from ...states import keys
from ...states.errors import AgentMismatch, InvalidInput, RunExists, RunNotFound
from ...states.history import Content, Json
from ...states.run import Run
from ...states.run_state import Setup
from ...tools.loops import call_users
from ...tools.values import describe_error
from ..config import Config
from ..journal.append import extended, insert, taken
from ..journal.reader import Reading
from ..journal.rows import to_entries
from ..model import prices
from ..store import Store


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
    tags: dict[str, str] | None = None
    history: list[Json] | None = None
    is_replaced: bool = False
    """A hook has changed its prompt or its message."""
    parent: str | None = None
    unattended: bool = False
    """No person asked for this resume, so it must not undo a pause or repeat a failure."""
    after_outage: bool = False
    """It may try a run that failed on an outage of the API."""
    streams: bool = False
    """Every reply is streamed, since a watcher may join in the middle of one."""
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
        history=order.history or None,
        data=order.data or None,
        tags=order.tags or None,
        has_deps=(has_deps(config, order) and not submitted) or None,
        unsettled_keys=order.inherited_keys or None,
    )
    return [started, ev.Resumed(limits=order.limits)] if order.limits else [started]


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
    for what, given, saved in (
        ("other data", order.data, run.origin.data_digest),
        ("another history", order.history, run.origin.history_digest),
        ("other tags", order.tags, keys.digest_if_any(run.tags)),
    ):
        if given is not None and keys.digest_if_any(given) != saved:
            raise RunExists(f"Run {run.id!r} was started with {what}. Use a new id, or resume it.")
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


def has_deps(config: Config, order: Order) -> bool:
    return order.deps is not None or config.deps is not None


def check_deps(config: Config, order: Order, run: Run[Any]) -> None:
    if run.origin.has_deps and not has_deps(config, order) and config.passes_on_deps():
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
