"""The one encoder: any Python value to strict JSON data, so that live and resumed runs see the same thing."""

import base64
import inspect
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from .tables import unpacked, with_distinct_keys

MAX_DEPTH = 64
MAX_INT_BITS = 13_000  # Python and pydantic both refuse to read integers past 4,300 digits.
MAX_YIELDED = 100_000
# A gap where items were left out, or an address in place of the contents.
_ABRIDGED = re.compile(r"(?<![\w.])(\.\.\.|…)| at 0x[0-9a-fA-F]+>")
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of `value` made of JSON types only. Raises `ValueError` where there is none."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else well_formed(value)
    if kind is int and value.bit_length() > MAX_INT_BITS:
        raise ValueError("an integer has more than 3,900 digits")
    if value is None or kind is int or kind is bool:
        return value
    if kind is float:
        return value if math.isfinite(value) else to_json(value).decode()
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests more than {MAX_DEPTH} levels deep, or contains itself")
    if kind is dict or isinstance(value, Mapping):
        copy = {
            key if type(key) is str and key.isascii() else _key(key): plain(item, depth + 1)
            for key, item in value.items()
        }
        if len(copy) == len(value):
            return copy
        # Keys such as `1` and `"1"` are the same in JSON.
        return with_distinct_keys((_key(key), plain(item, depth + 1)) for key, item in value.items())
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict(), depth)
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return plain(_simplify(value, depth), depth + 1)


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else to_json(simple).decode()


def listed(items: Iterable[Any]) -> list[Any]:
    """Raises `ValueError` if they seem never to end."""
    found = list(islice(items, MAX_YIELDED + 1))
    if len(found) > MAX_YIELDED:
        raise ValueError(f"it yields more than {MAX_YIELDED:,} items")
    return found


def _simplify(value: Any, depth: int) -> Any:
    if depth and isinstance(value, bytes | bytearray):
        return _cell_of_bytes(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # Set order differs between processes.
    if isinstance(value, BaseModel) and type(value).__module__.startswith("anthropic."):
        return value.model_dump(exclude_unset=True, by_alias=True)  # A plain dump invents null fields.
    if (data := unpacked(value)) is not value:
        return data
    if isinstance(value, Iterator):
        return listed(value)
    simple = to_jsonable_python(value, fallback=partial(_unknown_to_pydantic, depth))
    return str.__str__(simple) if isinstance(simple, str) else simple


def _cell_of_bytes(data: bytes | bytearray) -> str:
    """One binary cell must not make all that is around it unusable."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"[bytes in base64: {base64.b64encode(data).decode()}]"


def _unknown_to_pydantic(depth: int, value: Any) -> Any:
    if (data := unpacked(value)) is not value:  # A table in a field of a model or a dataclass.
        return plain(data, depth + 1)
    text = _own_text(value)
    if text is not None and not _ABRIDGED.search(text):
        return text
    if _holds_items(value):
        try:
            is_mapping = callable(getattr(type(value), "keys", None))  # A pandas groupby's `keys` is what it groups by.
            return plain(dict(value) if is_mapping else list(value), depth + 1)
        except ValueError:
            if depth:  # Only the outermost falls back on its text, or a cycle would be walked on every path.
                raise
    if text is None:
        raise ValueError(f"the type {type(value).__name__} has no JSON or text form")
    return f"{text}\n[This is only the text form of a {type(value).__name__}, and may not show all that it holds.]"


def _own_text(value: object) -> str | None:
    kind = type(value)
    is_unstarted = inspect.isawaitable(value) or inspect.isasyncgen(value)
    if is_unstarted or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        return None
    return well_formed(str(value))


def _holds_items(value: object) -> bool:
    """The items of a string-like object are only more of its kind."""
    return isinstance(value, Iterable) and isinstance(value, Sized) and not hasattr(value, "splitlines")


def describe_error(error: BaseException) -> str:
    """Never blank, whatever the exception does."""
    try:
        text = well_formed(str(error)).strip()
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def inert(text: str) -> str:
    """Text that cannot act on a terminal: control and direction-changing characters are spelt out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
