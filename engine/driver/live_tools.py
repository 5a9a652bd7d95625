"""Between a call in a run and an attempt at its tool: the arguments in, and the event out."""

import logging
from collections.abc import Callable
from typing import Any

from ...states import events as ev
from ...states.errors import StateloopError
from ...states.history import describe_all
from ...states.run import Call, Doubt, Run
from ...tools.definition import ToolContext
from ...tools.running import Attempt, Ending, Runner
from ..inputs import room_for
from ..journal.reader import amend
from ..runs.controls import tell_ancestors
from ..store import Store
from .planner import Screened

log = logging.getLogger("stateloop")

# An interrupt counts as a crash, so an idempotent tool runs again.
DOUBTS: dict[str, Doubt] = {"timeout": "timeout", "unknown": "unknown", "interrupted": "crash"}


def start_attempt(
    runner: Runner,
    run: Run[Any],
    call: Call,
    screened: Screened,
    deps: Any,
    on_end: Callable[[Ending], None],
    on_late: Callable[[Ending], None],
) -> Attempt:
    tool = screened.tool
    if tool is None or screened.arguments is None:
        raise RuntimeError(f"{call.name} was started without being screened.")
    function = tool.bind(screened.arguments, ToolContext(run.id, call.id, call.idempotency_key, deps))
    attempt = Attempt(function, room_for(run, call.position, len(run.calls)), on_end, on_late)
    runner.start(attempt, tool)
    return attempt


def _outcome_fields(ending: Ending) -> dict[str, Any]:
    return {
        "content": ending.content,
        "is_error": ending.kind == "error" or None,
        "seconds": round(ending.seconds, 6),
        "traceback": ending.traceback,
        "original": ending.original,
    }


def to_event(step: int, position: int, ending: Ending) -> ev.Event:
    if doubt := DOUBTS.get(ending.kind):
        return ev.CallDoubted(
            step=step,
            position=position,
            doubt=doubt,
            error=describe_all(ending.content),
            seconds=ending.seconds,
            traceback=ending.traceback,
        )
    return ev.CallEnded(step=step, position=position, **_outcome_fields(ending))


def save_late(store: Store, run_id: str, created_at: float, call: tuple[int, int, int], ending: Ending) -> None:
    def choose(now: Run[Any], live: bool) -> list[ev.Control]:
        # The id may have been deleted and used again.
        return [late] if now.created_at == created_at else []

    if ending.kind in ("result", "error"):
        step, position, attempt = call
        late = ev.EndedLate(step=step, position=position, attempt=attempt, **_outcome_fields(ending))
        try:
            tell_ancestors(store, amend(store, run_id, choose))
        except StateloopError:
            log.exception("A late result of run %s could not be saved", run_id)
