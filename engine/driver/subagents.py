"""A sub-agent's call: the budget that the child gets, and what its ending means for the parent."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...states import events as ev
from ...states.errors import AgentMismatch, RunBusy, RunExists, RunNotFound
from ...states.keys import entries_of
from ...states.limits import Limits, budget_reached
from ...states.run import Call, Json, Run, Spent, Usage
from ...states.table import CAPPED, FINISHED, PAUSED
from ...tools.content import Room
from ...tools.running import Ending, returned
from ...tools.threads import in_thread
from ..inputs import room_for
from ..journal.reader import Reading
from ..store import Store
from .live_tools import to_event

if TYPE_CHECKING:
    from .session import Session


def allowance(parent: Run[Any], call: Call, own: Limits) -> Json:
    """The child's budgets: its own, or what it has spent plus its share of the parent's rest, if that is less."""
    limits, spent = parent.limits, call.child_spent or Spent(Usage(), 0.0, 0.0, 0.0)
    siblings = sum(bool(other.child) and other.status == "started" for other in parent.calls)
    shares: Json = {}
    if limits.max_total_tokens is not None:
        rest = limits.max_total_tokens - parent.usage.total_tokens
        shares["max_total_tokens"] = spent.usage.total_tokens + max(1, rest // siblings)
    if limits.max_cost is not None:
        shares["max_cost"] = (spent.cost or 0.0) + max(1e-9, (limits.max_cost - (parent.cost or 0.0)) / siblings)
    if limits.max_seconds is not None:
        shares["max_seconds"] = spent.seconds + max(1e-3, limits.max_seconds - parent.seconds)
    return {name: share for name, share in shares.items() if share < (getattr(own, name) or float("inf"))}


def unsettled_keys(store: Store, children: list[str]) -> dict[str, str]:
    """The keys of the calls whose outcome these runs and their sub-agents never learned."""
    keys: dict[str, str] = {}
    for child in children:
        with suppress(RunNotFound):  # It never started, or this is a copy of its parent alone.
            run = Reading(store, child).run
            begun = [call for call in run.calls if call.status != "done" and call.may_have_run]
            keys |= unsettled_keys(store, run.books.abandoned_children + [call.child for call in begun if call.child])
            keys |= run.books.unsettled_keys
            for call in begun:
                keys |= entries_of(run, call)
    return keys


def _key_changes(child: Run[Any], left_below: dict[str, str]) -> dict[str, str | None]:
    """The model may repeat a task that was given up half done, so a family shares its unsettled keys."""
    before, after = child.books.inherited_keys, child.books.unsettled_keys | left_below
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


class ChildRun:
    def __init__(
        self,
        session: "Session",
        own_limits: Limits,
        parent: Run[Any],
        call: Call,
        report: Callable[[ev.Event | BaseException], None],
    ) -> None:
        self._session, self._own_limits, self._report = session, own_limits, report
        self._step, self._position = parent.steps, call.position
        self.task = asyncio.create_task(self._drive(room_for(parent, call.position, len(parent.calls))))

    def stop(self, grace: float | None, interrupted: bool) -> None:
        self._session.stop(grace, interrupted)

    async def _drive(self, room: Room) -> None:
        began = time.perf_counter()
        try:
            child = await self._session.run()
            abandoned = child.books.abandoned_children
            left = await in_thread(unsettled_keys, self._session.store, abandoned) if abandoned else {}
            event = self._outcome(child, _key_changes(child, left), room, began)
        except (RunBusy, AgentMismatch) as error:
            event = ev.CallSuspended(step=self._step, position=self._position, reason="requested", detail=str(error))
        except RunExists as error:
            event = to_event(self._step, self._position, Ending("error", str(error)))
        except Exception as error:  # The store is at fault, not the task: the parent stops too.
            self._report(error)
            return
        self._report(event)

    def _outcome(self, child: Run[Any], key_changes: Json, room: Room, began: float) -> ev.Event:
        spent = Spent(child.usage, child.cost, child.cache_savings, child.seconds)
        suspended = ev.CallSuspended(step=self._step, position=self._position, spent=spent)
        if not child.at_rest or self._used_only_its_share(child):
            return suspended
        if child.state == PAUSED or child.reason == "api-error":
            detail = f"its sub-agent {child.id!r} is {child.state}: {child.detail}"
            return suspended.model_copy(update={"reason": child.reason, "detail": detail, "pending": (*child.pending,)})
        if child.state == FINISHED:
            ending = returned(child.text, room)
        else:
            ending = Ending(
                "error", f"The sub-agent gave no answer, and may have done part of the task: {child.detail}."
            )
        ending.seconds = time.perf_counter() - began
        return to_event(self._step, self._position, ending).model_copy(
            update={"spent": spent, "key_changes": key_changes or None}
        )

    def _used_only_its_share(self, child: Run[Any]) -> bool:
        if child.state != CAPPED or child.reason not in ("max-total-tokens", "max-cost", "max-seconds"):
            return False
        return not budget_reached(child.model_copy(update={"limits": self._own_limits}))
