"""A sub-agent's call: the budget that the child gets, and what its ending means for the parent."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Protocol

from ...states import events as ev
from ...states.call import Call
from ...states.caps import budget_reached
from ...states.errors import AgentMismatch, Blocked, RunBusy, RunExists, RunNotFound
from ...states.history import Json
from ...states.keys import KeyChanges, unsettle
from ...states.limits import Limits
from ...states.run import Run
from ...states.table import CAPPED, FINISHED, PAUSED
from ...states.usage import Spent, Usage
from ...tools.running import Ending, returned
from ...tools.threads import in_thread
from ..journal.reader import Reading
from ..store import Store
from .attempts import Place
from .hooking import reason_of
from .ports import Report
from .review import Review


def allowance(parent: Run[Any], call: Call, own: Limits) -> Json:
    """The child's budgets: its own, or what it has spent plus its share of the parent's rest, if that is less."""
    limits = parent.limits
    spent = call.child_spent or Spent(Usage(), 0.0, 0.0, 0.0)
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
            keys |= unsettled_keys(store, run.earlier.abandoned_children + [call.child for call in begun if call.child])
            keys |= run.earlier.unsettled_keys
            for call in begun:
                keys |= unsettle(run, call)
    return keys


def _key_changes(child: Run[Any], left_below: dict[str, str]) -> KeyChanges:
    """The model may repeat a task that was given up half done, so a family shares its unsettled keys."""
    before = child.earlier.inherited_keys
    after = child.earlier.unsettled_keys | left_below
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


class Driver(Protocol):
    """The `Session` of a sub-agent."""

    store: Store

    async def run(self) -> Run[Any]: ...

    def stop(self, grace: float | None, interrupted: bool) -> None: ...


class ChildRun:
    """A sub-agent under way."""

    def __init__(self, driver: Driver, own_limits: Limits, review: Review, place: Place, report: Report) -> None:
        self.driver = driver
        self._own_limits = own_limits
        self._place = place
        self._review = review
        self._began = time.perf_counter()
        self.task = asyncio.create_task(self._drive(report))

    async def _drive(self, report: Report) -> None:
        item: ev.Event | Exception
        try:
            child = await self.driver.run()
            abandoned = child.earlier.abandoned_children
            left = await in_thread(unsettled_keys, self.driver.store, abandoned) if abandoned else {}
            item = self._suspension(child) or await self._result(child, _key_changes(child, left))
        except (RunBusy, AgentMismatch) as error:
            item = self._suspended(reason="requested", detail=str(error))
        except Blocked as blocked:
            item = await self._refusal(f"The sub-agent did not take the task: {reason_of(blocked)}")
        except RunExists as error:
            item = await self._refusal(str(error))
        except Exception as error:  # The store is at fault, not the task: the parent stops too.
            item = error
        report(item)

    async def _refusal(self, why: str) -> ev.Event:
        return self._place.event(await self._review.of(Ending("error", why)))

    def _suspended(self, **fields: Any) -> ev.CallSuspended:
        return ev.CallSuspended(step=self._place.step, position=self._place.position, **fields)

    def _suspension(self, child: Run[Any]) -> ev.CallSuspended | None:
        """For a child that can go on later."""
        if not child.at_rest or self._used_only_its_share(child):
            return self._suspended(spent=_spent(child))
        if child.state == PAUSED or child.reason == "api-error":
            detail = f"its sub-agent {child.id!r} is {child.state}: {child.detail}"
            return self._suspended(spent=_spent(child), reason=child.reason, detail=detail, pending=child.pending)
        return None

    async def _result(self, child: Run[Any], key_changes: KeyChanges) -> ev.Event:
        if child.state == FINISHED:
            ending = returned(child.text, self._review.room)
        else:
            ending = Ending(
                "error", f"The sub-agent gave no answer, and may have done part of the task: {child.detail}."
            )
        ending.seconds = time.perf_counter() - self._began
        event = self._place.event(await self._review.of(ending))
        return event.model_copy(update={"spent": _spent(child), "key_changes": key_changes or None})

    def _used_only_its_share(self, child: Run[Any]) -> bool:
        if child.state != CAPPED or child.reason not in ("max-total-tokens", "max-cost", "max-seconds"):
            return False
        return not budget_reached(child.model_copy(update={"limits": self._own_limits}))


def _spent(child: Run[Any]) -> Spent:
    return Spent(child.usage, child.cost, child.cache_savings, child.seconds)
