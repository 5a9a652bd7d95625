"""A run's data changes by small steps, so that a journal grows with what was changed and not with the whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .history import Json
from .ruling import UnlessEmpty


@dataclass(slots=True)
class Change:
    """A new value at a path of keys and indexes. The index after a list's last adds to it."""

    path: list[str | int]
    value: Any = None
    removes: UnlessEmpty[bool] = False


def changes_between(old: Any, new: Any, *path: str | int) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (Change([*path, key], removes=True) for key in old if key not in new)
        for key, value in new.items():
            yield from changes_between(old[key], value, *path, key) if key in old else [Change([*path, key], value)]
    elif isinstance(old, list) and isinstance(new, list) and repr(new[: len(old)]) == repr(old):
        yield from (Change([*path, index], new[index]) for index in range(len(old), len(new)))
    elif repr(old) != repr(new):  # `==` takes 1 for True.
        yield Change([*path], new)


def changed(data: Json, changes: list[Change]) -> Json:
    """A copy, which shares with `data` whatever has not changed."""
    result = dict(data)
    copies: set[int] = set()
    for change in changes:
        *steps, last = change.path
        holder: Any = result
        for step in steps:
            if id(holder[step]) not in copies:
                holder[step] = holder[step].copy()
                copies.add(id(holder[step]))
            holder = holder[step]
        if change.removes:
            holder.pop(last, None)
        elif isinstance(holder, list):
            holder.append(change.value)
        else:
            holder[last] = change.value
    return result
