"""What a run may spend, and the check that is made before it spends more."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from .errors import InvalidInput, explain

if TYPE_CHECKING:
    from .run import Run
    from .table import CapReason

Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Limits(BaseModel):
    """A run's limits. `None` lifts one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_steps: PositiveInt | None = 25
    """Model calls since the prompt, a follow-up, or a note to a run that had finished."""
    max_tokens: PositiveInt = 16_000
    """Output tokens in one reply, thinking included."""
    max_total_tokens: PositiveInt | None = None
    """Input, cache and output tokens over the whole run."""
    max_cost: Amount | None = None
    """US dollars over the whole run."""
    max_seconds: Amount | None = None
    """Working time over the whole run."""
    max_repeats: PositiveInt | None = 5
    """Steps in which one tool fails with the same error and has no success."""
    max_result_chars: Annotated[int, Field(ge=1000)] = 100_000
    """Text in one tool result."""
    max_reply_chars: Annotated[int, Field(ge=1000)] = 400_000
    """Text in all the results of one reply, shared equally among its calls."""

    if not TYPE_CHECKING:  # Type checkers keep the signature that pydantic gives it.

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InvalidInput(f"Those limits cannot be used: {explain(error)}.") from None

    def changes(self) -> dict[str, Any]:
        """The fields that were set on purpose."""
        return self.model_dump(exclude_unset=True)

    def changed(self, changes: dict[str, Any]) -> Limits:
        return Limits(**(self.model_dump() | changes))


def has_budget(limits: Limits) -> bool:
    return limits.max_total_tokens is not None or limits.max_cost is not None


def budget_reached(run: Run[Any]) -> tuple[CapReason, str] | None:
    limits = run.limits
    if limits.max_total_tokens is not None and run.usage.total_tokens >= limits.max_total_tokens:
        return (
            "max-total-tokens",
            f"{run.usage.total_tokens:,} of {limits.max_total_tokens:,} tokens are used",
        )
    if limits.max_cost is not None and run.cost is None:
        return "max-cost", "a model with no known price has answered, so the cost cap cannot be kept"
    if limits.max_cost is not None and (run.cost or 0.0) >= limits.max_cost:
        return "max-cost", f"${run.cost:.4f} of ${limits.max_cost:g} is spent"
    if limits.max_seconds is not None and run.seconds >= limits.max_seconds:
        return "max-seconds", f"{run.seconds:.1f} of {limits.max_seconds:g} working seconds are used"
    return None


def room_to_go_on(run: Run[Any]) -> tuple[str, float] | None:
    """The limit that holds a run back, and twice what the run has used of it or was allowed, whichever is more."""
    if not (reached := limit_reached(run)):
        return None
    name = reached[0].replace("-", "_")
    used = {"max_cost": run.cost or 0.0, "max_seconds": run.seconds, "max_total_tokens": run.usage.total_tokens}
    doubled = 2 * max(getattr(run.limits, name), used.get(name, 0))
    return name, doubled if isinstance(doubled, int) else float(f"{doubled:.3g}")


def seconds_left(run: Run[Any], now: float) -> float:
    """How long a request may take before the run's working time is used up. A last answer is past that already."""
    if run.limits.max_seconds is None or run.books.last_answer:
        return math.inf
    return run.limits.max_seconds - run.seconds - max(0.0, now - run.books.clock)


def limit_reached(run: Run[Any]) -> tuple[CapReason, str] | None:
    """The limit that forbids another model call, and a sentence about it."""
    limits, books = run.limits, run.books
    if limits.max_tokens <= books.cut_at_tokens:
        return "max-tokens", f"the reply was cut at {books.cut_at_tokens:,} tokens"
    for repeat in books.repeats:
        if limits.max_repeats is not None and repeat.count >= limits.max_repeats:
            return "max-repeats", f"{repeat.tool} failed the same way {repeat.count} times"
    if limits.max_steps is not None and run.steps - books.turn_began >= limits.max_steps:
        return "max-steps", f"it has used {run.steps - books.turn_began} of {limits.max_steps} model calls"
    return budget_reached(run)
