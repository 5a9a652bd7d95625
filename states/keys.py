"""Idempotency keys. A call whose outcome nobody learned lends its key to each repeat, until one of them succeeds."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from .run import Call, Json, Run

UNSETTLED_KEYS_KEPT = 1_000


def digest(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def _fingerprint(run: Run[Any], name: str, arguments: Json) -> str:
    """The same for `5` and `5.0`, and whether or not a default is spelt out."""
    definition = next((tool for tool in run.setup.tools if tool.get("name") == name), {})
    fields = (definition.get("input_schema") or {}).get("properties") or {}
    defaults = {
        key: field["default"] for key, field in fields.items() if isinstance(field, dict) and "default" in field
    }
    return digest(name, json.loads(json.dumps(defaults | arguments), parse_float=_whole_if_it_can_be))


def _whole_if_it_can_be(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def for_call(run: Run[Any], block: Json, earlier: list[Call], format: int) -> str:
    """The key of a new call. `earlier` are the calls before it in its reply."""
    books = run.books
    own = f"{books.nonce}-{run.steps}-{len(earlier)}"
    if format == 1:
        return books.format_1_keys.pop(digest(block["name"], block["input"]), own) if books.format_1_keys else own
    lent = books.unsettled_keys and books.unsettled_keys.get(_fingerprint(run, block["name"], block["input"]))
    return lent if lent and all(call.idempotency_key != lent for call in earlier) else own


def entries_of(run: Run[Any], call: Call) -> dict[str, str]:
    """For the model's arguments and for a person's edit of them, since the model may repeat either."""
    return {_fingerprint(run, call.name, given): call.idempotency_key for given in (call.block["input"], call.input)}


def keep(run: Run[Any], call: Call) -> None:
    change(run, entries_of(run, call))


def give_up(run: Run[Any], call: Call) -> None:
    """The call is closed while it is still in doubt."""
    keep(run, call)
    run.books.format_1_keys[digest(call.name, call.block["input"])] = call.idempotency_key
    _trim(run.books.format_1_keys)


def settle(run: Run[Any], call: Call) -> None:
    """The outcome under this call's key is known, so the same call would now be a new one."""
    if keys := run.books.unsettled_keys:
        change(run, {entry: None for entry, key in keys.items() if key == call.idempotency_key})


def change(run: Run[Any], changes: Mapping[str, str | None]) -> None:
    """`None` removes an entry."""
    keys = run.books.unsettled_keys
    for entry, key in changes.items():
        if key is None:
            keys.pop(entry, None)
        else:
            keys[entry] = key
    _trim(keys)


def _trim(keys: dict[str, str]) -> None:
    while len(keys) > UNSETTLED_KEYS_KEPT:
        del keys[next(iter(keys))]
