"""`Wait`, as a tool returns it, and the check on what ends it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import from_json

from ..states.call import WaitTerms
from . import schemas
from .schemas import Json
from .values import plain, well_formed

if TYPE_CHECKING:
    from jsonschema import FormatChecker

MAX_KEY_CHARS = 200
MAX_QUESTION_CHARS = 100_000
MAX_TIMEOUT = timedelta(days=3_650)
# JSON has these as text, so a schema tells them from other text only by their formats.
FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}

Timeout = float | timedelta | None


@dataclass(frozen=True, kw_only=True)
class Wait:
    """Return this from a tool whose result will come from outside. The run pauses until then, and holds nothing."""

    key: str | None = None
    """`Runs.signal` with this key ends the wait. `Runs.answer` ends any."""
    timeout: Timeout = None
    """Seconds, or a `timedelta`, after which the model gets an error result."""
    question: str | None = None
    """For the person who is to answer."""
    answer_type: Any = None
    """What the answer or the signal's value must be. Its JSON schema is saved, and checked with no agent code."""


class Sleep(Wait):
    """A wait whose timeout is no error."""


def terms_of(wait: Wait) -> WaitTerms:
    """Raises if it cannot be saved."""
    question = wait.question
    if question is not None and not (isinstance(question, str) and len(question) <= MAX_QUESTION_CHARS):
        raise ValueError(f"its question must be text of at most {MAX_QUESTION_CHARS:,} characters")
    if isinstance(wait.answer_type, dict | str):
        raise ValueError("its answer_type must be a type, such as int or a pydantic model")
    return WaitTerms(
        key=None if wait.key is None else checked_key(wait.key),
        timeout=seconds_in("its timeout", wait.timeout),
        question=question and well_formed(question),
        answer_schema=None if wait.answer_type is None else plain(TypeAdapter(wait.answer_type).json_schema()),
        is_sleep=isinstance(wait, Sleep),
    )


def checked_key(key: object) -> str:
    """Raises `ValueError`."""
    if not (isinstance(key, str) and key.isprintable() and 0 < len(key) <= MAX_KEY_CHARS):
        raise ValueError(f"its key must be text of 1 to {MAX_KEY_CHARS} printable characters")
    return str.__str__(key)


def seconds_in(what: str, timeout: Timeout) -> float | None:
    """Raises `ValueError`."""
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"{what} must be a number of seconds or a timedelta")
    if not 0 <= seconds <= MAX_TIMEOUT.total_seconds():
        raise ValueError(f"{what} must be from zero to {MAX_TIMEOUT.days:,} days")
    return float(seconds)


def problem_with_answer(schema: Json | None, answer: Any) -> str | None:
    """Why JSON data does not fit a wait's saved type."""
    try:
        if schema:
            schemas.from_schema(schema, _format_checker()).check(answer)
    except ValueError as error:
        return str(error).removeprefix("$: ")
    return None


def answer_from_text(schema: Json | None, text: str) -> Any:
    """What a person means by what they have typed: the text itself if that fits, or else its value as JSON."""
    if not problem_with_answer(schema, text):
        return text
    with suppress(ValueError):
        if (schema or {}).get("type") != "string":
            return from_json(text, allow_inf_nan=False)
    return YES_OR_NO.get(text.strip().lower(), text) if problem_with_answer(schema, True) is None else text


@cache
def _format_checker() -> "FormatChecker":
    from jsonschema import FormatChecker

    checker = FormatChecker(())
    for name, kind in FORMATS.items():

        def fits(value: object, kind: type = kind) -> bool:
            return not isinstance(value, str) or TypeAdapter(kind).validate_strings(value, strict=True) is not None

        checker.checks(name, raises=ValueError)(fits)
    return checker
