"""Tools with which the model waits: for the user, or for a time."""

from typing import Annotated

from pydantic import Field

from ..definition import tool
from ..waits import MAX_QUESTION_CHARS, MAX_TIMEOUT, Sleep, Wait

MAX_CHOICES = 100


@tool(idempotent=True)
def ask_user(
    question: Annotated[str, Field(pattern=r"\S", max_length=MAX_QUESTION_CHARS)],
    choices: Annotated[list[str], Field(max_length=MAX_CHOICES)] | None = None,
) -> Wait:
    """Ask the user a question, and get their answer. Use it when you cannot go on without knowing.

    Args:
        question: The whole question, in plain words.
        choices: The only answers that the user may give. Leave it out to let them write freely.
    """
    limited = Field(json_schema_extra={"enum": list(choices)} if choices else None)
    return Wait(question=question, answer_type=Annotated[str, limited])


@tool(idempotent=True)
def sleep(seconds: Annotated[float, Field(ge=0, le=MAX_TIMEOUT.total_seconds())]) -> Wait:
    """Wait for some time before going on. It costs nothing, so it can be hours or days.

    Args:
        seconds: How long to wait.
    """
    return Sleep(timeout=seconds)
