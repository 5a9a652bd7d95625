"""A run's data changes by small steps, so that a journal grows with what was changed and not with the whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .history import Json
from .ruling import UnlessEmpty


@dataclass(slots=True)
class Change:
    """A new value at a path of keys and indexes."""

    path: list[str | int]
    value: Any = None
    removes: UnlessEmpty[bool] = False
    inserts: UnlessEmpty[bool] = False
    """It goes before the item at that index of a list, not in its place."""


def changes_between(old: Any, new: Any, *path: str | int) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (Change([*path, key], removes=True) for key in old if key not in new)
        for key, value in new.items():
            yield from changes_between(old[key], value, *path, key) if key in old else [Change([*path, key], value)]
    elif isinstance(old, list) and isinstance(new, list):
        yield from _changes_in_list(old, new, path)
    elif repr(old) != repr(new):  # `==` takes 1 for True.
        yield Change([*path], new)


def _changes_in_list(old: list[Any], new: list[Any], path: tuple[str | int, ...]) -> Iterator[Change]:
    if len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changes_between(*pair, *path, index)
        return
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    yield from (Change([*path, index], removes=True) for index in reversed(range(head, len(old) - tail)))
    yield from (Change([*path, index], new[index], inserts=True) for index in range(head, len(new) - tail))


def _shared_length(old: list[Any], new: list[Any]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if repr(one) != repr(other))
    return next(differing, min(len(old), len(new)))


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
            del holder[last]
        elif change.inserts:
            holder.insert(last, change.value)
        else:
            holder[last] = change.value
    return result
