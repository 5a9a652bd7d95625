"""Putting an order's prompt or message through the hooks, before anything is saved."""

from dataclasses import replace
from typing import Any

from ...states import fold, history
from ...states.errors import RunNotFound
from ...states.history import Content, Json
from ...states.run import Run
from ...tools.context import ToolContext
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
    message = checked_message(await hooked_message(config, order.message, await _context(config, order, run)))
    return replace(order, message=message, is_replaced=message != order.message)


async def _with_hooked_prompt(config: Config, store: Store, order: Order, given: Content) -> Order:
    try:
        saved = (await in_thread(Reading, store, order.run_id)).run.prompt
    except RunNotFound:
        saved = None
    # A sub-agent is given its task each time it goes on.
    is_known = saved is not None and (saved == given or order.parent is not None)
    if is_known and not order.history:
        return replace(order, prompt=saved)
    # The hooks get the context that the run begins with.
    ctx = await _context(config, order, fold.begin(first_events(config, order)[0]))
    earlier = order.history and [await _hooked_earlier(config, message, ctx) for message in order.history]
    prompt = saved if is_known else await hooked_message(config, given, ctx)
    return replace(order, prompt=prompt, history=earlier, is_replaced=prompt != given)


async def _hooked_earlier(config: Config, message: Json, ctx: ToolContext[Any]) -> Json:
    """What the user said in one message of a history. The results before it are no words of theirs."""
    content = message["content"]
    results = [block for block in history.blocks_of(content) if block["type"] == "tool_result"]
    said = content[len(results) :] if results else content
    if message["role"] != "user" or not said:
        return message
    hooked = await hooked_message(config, said, ctx)
    return history.user([*results, *history.blocks_of(hooked)] if results else hooked)


async def _context(config: Config, order: Order, run: Run[Any]) -> ToolContext[Any]:
    needs_deps = any("ctx" in hook.names for hook in config.hooks.message)
    return context_for(run, await deps_for(config, order.deps, run) if needs_deps else None)
