"""An event as the text that a store holds, and back."""

from zlib import crc32

from pydantic import ValidationError

from ...states import events as ev
from ...states.errors import explain

# The last field of a stored event is a checksum of the rest, since neither database checks its pages by default.
SUM = b',"sum":"'
SUM_BYTES = len(SUM + b'01234567"}')


def encode(event: ev.Event) -> str:
    data = event.__pydantic_serializer__.to_json(event, exclude=ev.unset(event))
    return (b'%s%s%08x"}' % (data[:-1], SUM, crc32(data))).decode()


def parse(body: str | bytes) -> ev.Event:
    """Raises `ValueError` with a short reason. Exports, and events of format 1, have no checksum."""
    data = body.encode() if isinstance(body, str) else body
    if not (data.startswith(SUM, len(data) - SUM_BYTES) and data.endswith(b'"}')):
        return _validate(data)
    data, checksum = data[:-SUM_BYTES] + b"}", data[-10:-2]
    event = _validate(data)
    if b"%08x" % crc32(data) != checksum:
        raise ValueError("it has changed since it was saved; restore it, or remove its `sum` field to accept it")
    return event


def _validate(data: bytes) -> ev.Event:
    try:
        event: ev.Event = ev.adapter().validator.validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"][-1:] == ("v",) or problem["type"] == "union_tag_invalid":
            raise ValueError("its type or version is unknown, so it is damaged or needs a newer stateloop") from None
        raise ValueError(explain(error)[:300]) from None
    return event
