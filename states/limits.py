"""What a run may spend."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from .errors import InvalidInput, explain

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
        """A copy with these fields changed."""
        return Limits(**(self.model_dump() | changes))
