"""Putting an order's prompt or message through the hooks, before anything is saved."""

from dataclasses import replace
from typing import Any

from ...states import fold
from ...states.errors import RunNotFound
from ...states.history import Content
from ...states.run import Run
from ...tools.threads import in_thread
from ..config import Config
from ..inputs import checked_message
from ..journal.reader import Reading
from ..store import Store
from .follow_ups import find_earlier
from .hooking import context_for, hooked_message
from .start import Order, check_deps, check_same_run, deps_for, first_events


async def hooked_order(config: Config, store: Store, order: Order) -> Order:
    """Raises `Blocked`. What the run is known to have had already is not asked about again."""
    if order.prompt is not None:
        return await _with_hooked_prompt(config, store, order, order.prompt)
    if order.message is None:
        return order
    run = (await in_thread(Reading, store, order.run_id)).run
    check_same_run(config, order, run)
    if await in_thread(find_earlier, store, run, order.message, order.message_id):
        return order
    check_deps(config, order, run)
    message = checked_message(await _hooked(config, order, run, order.message))
    return replace(order, message=message, is_replaced=message != order.message)


async def _with_hooked_prompt(config: Config, store: Store, order: Order, given: Content) -> Order:
    try:
        saved = (await in_thread(Reading, store, order.run_id)).run.prompt
    except RunNotFound:
        saved = None
    if saved is not None and (saved == given or order.parent):  # A sub-agent is given its task each time it goes on.
        return replace(order, prompt=saved)
    # The hooks get the context that the run begins with.
    prompt = await _hooked(config, order, fold.begin(first_events(config, order)[0]), given)
    return replace(order, prompt=prompt, is_replaced=prompt != given)


async def _hooked(config: Config, order: Order, run: Run[Any], message: Content) -> Content:
    needs_deps = any("ctx" in hook.names for hook in config.hooks.message)
    deps = await deps_for(config, order.deps, run) if needs_deps else None
    return await hooked_message(config, message, context_for(run, deps))
