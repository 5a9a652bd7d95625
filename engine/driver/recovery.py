"""Telling a run that kills its process from the runs that merely die beside it."""

import asyncio
from typing import Any

from ...states import events as ev
from ...states.readiness import waiting_reason
from ...states.run import Run
from ...states.run_state import RunState

MAX_CRASHES = 3


def set_aside(run: RunState) -> ev.Stopped | None:
    """The stop for a run that keeps killing its process."""
    if run.tries.crashes < MAX_CRASHES or run.at_rest:
        return None
    during = ", ".join(call.name for call in run.calls if call.status == "in-doubt")
    detail = f"it is set aside, since its process died {run.tries.crashes} times in a row"
    reason = waiting_reason(call.reason for call in run.pending if call.reason != "waiting") or "crashed"
    return ev.Stopped(reason=reason, detail=detail + (during and f" during {during}"[:500]))


def crashes_of(run: Run[Any], driver_died: bool) -> int:
    """How many drivers in a row have died. A death while only sub-agents were running is theirs to count."""
    running = [call for call in run.calls if call.status == "started"]
    was_delegating = bool(running) and all(call.child for call in running)
    return run.tries.crashes + (driver_died and not was_delegating)


class LastTry:
    """Runs take their last try one at a time, each until it makes progress, so only the one at fault dies again."""

    def __init__(self, turns: asyncio.Lock | None) -> None:
        self._turns = turns
        self._has_turn = False

    async def had_to_wait(self, run: Run[Any]) -> bool:
        """If so, the run may have changed meanwhile."""
        if self._turns is None or self._has_turn or run.tries.crashes != MAX_CRASHES - 1:
            return False
        await self._turns.acquire()
        self._has_turn = True
        return True

    def close(self) -> None:
        if self._turns and self._has_turn:
            self._has_turn = False
            self._turns.release()

    def turns_for_child(self) -> asyncio.Lock | None:
        """A sub-agent must not wait for the turn that its parent holds."""
        return asyncio.Lock() if self._has_turn else self._turns
