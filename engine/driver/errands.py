"""What a driver looks up outside before it pauses a run: an early signal, the time, or what became of a call in doubt.

Each finding is appended like anyone else's, under the store's lock, so it cannot race a person or a late result.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.run import Run
from ...tools.call_checks import NotStarted
from ...tools.checks import Broken
from ...tools.running import returned
from ...tools.threads import in_thread
from ..config import Config
from ..journal.append import amend
from ..runs import waits
from ..runs.controls import is_past, retry_of
from ..store import Store
from . import strays
from .attempts import Place
from .questions import Question
from .recovery import set_aside
from .review import Review
from .screening import screen

BY = "reconcile"
MAX_ATTEMPTS = 3
# A call that timed out may still be running.
MAY_RUN_AGAIN = ("crash", "unknown")


class Errands:
    """Each is done once by each driver."""

    def __init__(self, config: Config, store: Store, deps: Callable[[], Any]) -> None:
        self._config = config
        self._store = store
        self._deps = deps
        self._done: set[tuple[Place, str]] = set()

    def next(self, run: Run[Any]) -> Question | None:
        for call in run.calls:
            if found := self._for_call(run, call):
                name, errand = found
                mark = (Place(run.steps, call.position, call.attempts), name)
                if mark not in self._done and not (run.at_rest or set_aside(run)):
                    return partial(self._do, mark, errand)
        return None

    def _for_call(self, run: Run[Any], call: Call) -> tuple[str, Question] | None:
        """With a name that tells it from the call's other errands."""
        overdue = max(filter(is_past, call.deadlines), default=None)
        if overdue or waits.key_of(call):
            name = f"deadline {overdue}" if overdue else "signal"
            return name, partial(in_thread, waits.catch_up, self._store, run.id)
        tool = self._config.tools.get(call.name) if call.status == "in-doubt" else None
        return ("doubt", partial(self._reconcile, run, call)) if tool and tool.reconciler else None

    async def _do(self, mark: tuple[Place, str], errand: Question) -> None:
        await errand()
        self._done = {mark, *(other for other in self._done if other[0].step == mark[0].step)}

    async def _reconcile(self, run: Run[Any], call: Call) -> None:
        place = Place(run.steps, call.position, call.attempts)
        with suppress(Broken):  # It has been logged, and the doubt stays.
            if finding := await self._ask(run, call, place):
                await in_thread(amend, self._store, run.id, partial(_if_still_in_doubt, place, finding))

    async def _ask(self, run: Run[Any], call: Call, place: Place) -> ev.Control | None:
        screened = await in_thread(screen, self._config, run, call, True)
        if screened.tool is None or screened.arguments is None:
            return None
        # Before the check, since an attempt that ends after it may have had its effect in between.
        is_running = await in_thread(strays.is_running, self._store, call.idempotency_key)
        review = Review(self._config, run, call, screened.arguments, self._deps())
        try:
            result = await screened.tool.reconciled(screened.arguments, review.context, review.data)
        except NotStarted:
            is_over = call.doubt in MAY_RUN_AGAIN and not (is_running or call.is_copied)
            return retry_of(run, call, BY) if is_over and place.attempt < MAX_ATTEMPTS else None
        return place.late_event(await review.of(await in_thread(returned, result, review.room)), BY)


def _if_still_in_doubt(place: Place, finding: ev.Control, run: Run[Any], live: bool) -> list[ev.Control]:
    in_doubt = [Place(run.steps, call.position, call.attempts) for call in run.calls if call.status == "in-doubt"]
    return [finding] if place in in_doubt else []
