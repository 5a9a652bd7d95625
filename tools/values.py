"""The one encoder: any Python value to strict JSON data, so that live and resumed runs see the same thing."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

MAX_DEPTH = 64
MAX_INT_BITS = 13_000  # Python and pydantic both refuse to read integers past 4,300 digits.
MAX_YIELDED = 100_000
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
        return {
            key if type(key) is str and key.isascii() else _key(key): plain(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return plain(_simplify(value), depth + 1)


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else to_json(simple).decode()


def _simplify(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # Set order differs between processes.
    if isinstance(value, Iterator):
        items = list(islice(value, MAX_YIELDED + 1))
        if len(items) > MAX_YIELDED:
            raise ValueError(f"it yields more than {MAX_YIELDED:,} items")
        return items
    if isinstance(value, BaseModel) and type(value).__module__.startswith("anthropic."):
        return value.model_dump(exclude_unset=True, by_alias=True)  # A plain dump invents null fields.
    simple = to_jsonable_python(value, fallback=_as_text)
    return str.__str__(simple) if isinstance(simple, str) else simple


def _as_text(value: Any) -> str:
    kind: type[object] = type(value)
    is_unstarted = inspect.isawaitable(value) or inspect.isasyncgen(value)
    if is_unstarted or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        raise ValueError(f"the type {kind.__name__} has no JSON or text form")
    return well_formed(str(value))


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
