"""The checks that are made before a run spends more."""

import math
from typing import NamedTuple

from .limits import Limits
from .run_state import RunState
from .table import CapReason


class Cap(NamedTuple):
    """A limit that has been reached."""

    reason: CapReason
    detail: str
    is_of_phase: bool = False
    """It is the phase's own `max_steps`, which no `Limits` can raise."""


def has_budget(limits: Limits) -> bool:
    return limits.max_total_tokens is not None or limits.max_cost is not None


def budget_reached(run: RunState) -> Cap | None:
    limits = run.limits
    if limits.max_total_tokens is not None and run.usage.total_tokens >= limits.max_total_tokens:
        return Cap(
            "max-total-tokens",
            f"{run.usage.total_tokens:,} of {limits.max_total_tokens:,} tokens are used",
        )
    if limits.max_cost is not None and run.cost is None:
        return Cap("max-cost", "a model with no known price has answered, so the cost cap cannot be kept")
    if limits.max_cost is not None and (run.cost or 0.0) >= limits.max_cost:
        return Cap("max-cost", f"${run.cost:.4f} of ${limits.max_cost:g} is spent")
    if limits.max_seconds is not None and run.seconds >= limits.max_seconds:
        return Cap("max-seconds", f"{run.seconds:.1f} of {limits.max_seconds:g} working seconds are used")
    return None


def room_to_go_on(run: RunState) -> tuple[str, float] | None:
    """The limit that holds a run back, and twice what the run has used of it or was allowed, whichever is more."""
    if not (reached := limit_reached(run)) or reached.is_of_phase:
        return None
    name = reached.reason.replace("-", "_")
    used = {"max_cost": run.cost or 0.0, "max_seconds": run.seconds, "max_total_tokens": run.usage.total_tokens}
    doubled = 2 * max(getattr(run.limits, name), used.get(name, 0))
    return name, doubled if isinstance(doubled, int) else float(f"{doubled:.3g}")


def seconds_left(run: RunState, now: float) -> float:
    """How long a request may take before the run's working time is used up. A last answer is past that already."""
    if run.limits.max_seconds is None or run.turn.last_answer:
        return math.inf
    return run.limits.max_seconds - run.seconds - max(0.0, now - run.progress.clock)


def limit_reached(run: RunState) -> Cap | None:
    """The limit that forbids another model call."""
    limits = run.limits
    steps = run.steps - run.turn.began
    if limits.max_tokens <= run.tries.cut_at_tokens:
        return Cap("max-tokens", f"the reply was cut at {run.tries.cut_at_tokens:,} tokens")
    for repeat in run.tries.repeats:
        if limits.max_repeats is not None and repeat.count >= limits.max_repeats:
            return Cap("max-repeats", f"{repeat.tool} failed the same way {repeat.count} times")
    in_phase = min(steps, run.steps - run.course.entered_at)
    if run.phase and (most := run.saved_phase.max_steps) and in_phase >= most:
        return Cap("max-steps", f"it has used {in_phase} of the {most} model calls of the phase {run.phase!r}", True)
    if limits.max_steps is not None and steps >= limits.max_steps:
        return Cap("max-steps", f"it has used {steps} of {limits.max_steps} model calls")
    return budget_reached(run)
