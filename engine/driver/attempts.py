"""Between a call in a run and an attempt at its tool: the arguments in, and the event out."""

from collections.abc import Callable
from typing import NamedTuple

from ...states import events as ev
from ...states.call import Doubt
from ...states.history import Json, describe_all
from ...tools.running import Attempt, Ending, Runner
from .review import Review
from .screening import Screened

# An interrupt counts as a crash, so an idempotent tool runs again.
DOUBTS: dict[str, Doubt] = {"timeout": "timeout", "unknown": "unknown", "interrupted": "crash"}


class Place(NamedTuple):
    """Which attempt at which call an ending belongs to, however far the run has gone since."""

    step: int
    position: int
    attempt: int

    def event(self, ending: Ending) -> ev.AboutCall:
        if doubt := DOUBTS.get(ending.kind):
            error = describe_all(ending.content)
            return ev.CallDoubted(**self._about(ending), doubt=doubt, error=error, traceback=ending.traceback)
        if ending.terms:
            return ev.CallWaited(**self._about(ending), terms=ending.terms, changes=ending.changes)
        return ev.CallReturned(**self._about(ending), **outcome_of(ending))

    def late_event(self, ending: Ending, by: str | None = None) -> ev.Control | None:
        """`None` if the ending says nothing of what became of the call."""
        about: Json = {**self._about(ending), "attempt": self.attempt, "by": by}
        if ending.terms:
            return ev.WaitedLate(**about, terms=ending.terms, changes=ending.changes)
        return None if ending.kind in DOUBTS else ev.EndedLate(**about, **outcome_of(ending))

    def _about(self, ending: Ending) -> Json:
        return {"step": self.step, "position": self.position, "seconds": round(ending.seconds, 6)}


def outcome_of(ending: Ending) -> Json:
    """The fields of an `Outcome`."""
    return {
        "content": ending.content,
        "is_error": ending.kind == "error" or None,
        "traceback": ending.traceback,
        "original": ending.original,
        "replaced": ending.is_replaced or None,
        "withheld": ending.is_withheld or None,
        "changes": ending.changes,
    }


def start_attempt(
    runner: Runner,
    screened: Screened,
    review: Review,
    on_end: Callable[[Ending], None],
    on_late: Callable[[Ending], None],
) -> Attempt:
    """Its ending has yet to be reviewed."""
    tool = screened.tool
    if tool is None or screened.arguments is None:
        raise RuntimeError("A call was started without being screened.")
    attempt = Attempt(tool.bind(screened.arguments, review.context, review.data), review.room, on_end, on_late)
    runner.start(attempt, tool)
    return attempt
