"""An event as the text that a store holds, and back."""

from functools import cache
from typing import Annotated
from zlib import crc32

from pydantic import Field, TypeAdapter, ValidationError

from ...states import events as ev
from ...states.errors import explain

# The last field of a stored event is a checksum of the rest, since neither database checks its pages by default.
SUM = b',"sum":"'
SUM_BYTES = len(SUM + b'01234567"}')
# How pydantic objects to a type, a field or a value that it has never heard of.
UNKNOWN = ("union_tag_invalid", "extra_forbidden", "unexpected_keyword_argument", "literal_error", "enum")


class NewerEvent(ValueError):
    """The event is whole, and holds something that this release does not know."""


@cache
def adapter() -> TypeAdapter[ev.Event]:
    """Parses any event. It looks at `type` only, so a journal cannot name code to run."""
    return TypeAdapter(Annotated[ev.AnyEvent, Field(discriminator="type")])


def unset(event: ev.Event) -> set[str]:
    """The fields to leave out. Only the event's own: further in, as in a limit, null has a meaning."""
    return {name for name, value in event.__dict__.items() if value is None}


def encode(event: ev.Event) -> str:
    data = event.__pydantic_serializer__.to_json(event, exclude=unset(event))
    return (b'%s%s%08x"}' % (data[:-1], SUM, crc32(data))).decode()


def parse(body: str | bytes) -> ev.Event:
    """Raises `ValueError` with a short reason. Exports, and events of format 1, have no checksum."""
    data = body.encode() if isinstance(body, str) else body
    has_sum = data.startswith(SUM, len(data) - SUM_BYTES) and data.endswith(b'"}')
    if has_sum:
        checksum = data[-10:-2]
        data = data[:-SUM_BYTES] + b"}"
        if b"%08x" % crc32(data) != checksum:
            raise ValueError(
                "it has changed since it was saved; restore it, or remove its `sum` field and reindex to accept it"
            )
    try:
        event: ev.Event = adapter().validator.validate_json(data)
    except ValidationError as error:
        raise _why_unreadable(error, has_sum) from None
    return event


def _why_unreadable(error: ValidationError, is_whole: bool) -> ValueError:
    problems = error.errors(include_url=False)
    unknown = next((problem for problem in problems if problem["type"] in UNKNOWN), None)
    if unknown is None:
        return ValueError(explain(error)[:300])
    what = f"its field {ascii('.'.join(map(str, unknown['loc'][1:3])))[:100]}" if unknown["loc"] else "its type"
    if is_whole:
        return NewerEvent(f"a newer stateloop wrote it, and {what} is unknown to this one; upgrade stateloop")
    return ValueError(f"{what} is unknown, so it is damaged or needs a newer stateloop")
