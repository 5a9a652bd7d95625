"""Asking today's hooks about recorded text. What a hook removed was not saved, so that cannot be asked again."""

from collections.abc import Awaitable, Callable

from ...states.errors import Blocked
from ...states.history import Content
from .tape import Tape


async def ask_again(
    tape: Tape, kind: str, saved: Content, was_replaced: bool, ask: Callable[[], Awaitable[Content]]
) -> None:
    """What passed then must pass today. What did not must at least meet a hook."""
    if tape.has_no_agent:
        return
    has_hook = bool(getattr(tape.config.hooks, kind))
    if was_replaced and not has_hook:
        tape.fail(f"a {kind} hook replaced or blocked the {kind}, and today there is no such hook.")
    if has_hook and not was_replaced and not tape.is_masked(saved):
        try:
            tape.compare(f"the {kind}, as the hooks leave it,", saved, await ask())
        except Blocked as blocked:
            tape.fail(f"the {kind} passed, and today a hook blocks it: {blocked.reason}.")
