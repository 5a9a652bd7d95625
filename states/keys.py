"""How calls are named: ids for people, and idempotency keys for the systems that tools talk to.

A call whose outcome nobody learned lends its key to each repeat, until one of them succeeds.
"""

import json
from hashlib import sha256

from .call import Call
from .history import Json
from .ruling import NewCall
from .run_state import RunState

KeyChanges = dict[str, str | None]


def digest(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def digest_if_any(value: object) -> str | None:
    return digest(value) if value else None


def _fingerprint(run: RunState, name: str, arguments: Json) -> str:
    """The same for `5` and `5.0`, and whether or not a default is spelt out. Journals hold these, so it is fixed."""
    fields = (run.setup.definition_of(name).get("input_schema") or {}).get("properties") or {}
    defaults = {
        key: field["default"] for key, field in fields.items() if isinstance(field, dict) and "default" in field
    }
    return digest(name, json.loads(json.dumps(defaults | arguments), parse_float=_whole_if_it_can_be))


def _whole_if_it_can_be(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def name_calls(run: RunState, blocks: list[Json], most_shown_ids: int) -> list[NewCall]:
    """The ids and keys for the calls of the run's next reply."""
    step = run.steps + 1
    shown = run.earlier.shown_ids
    unsettled = run.earlier.unsettled_keys
    lent: set[str] = set()
    named = []
    for position, block in enumerate(blocks):
        call_id = block["id"]
        # Some models use an id again. A decision that is repeated from a stale view must not find a new call under it.
        if call_id in shown or len(shown) >= most_shown_ids:
            call_id = f"{call_id}~{step}.{position}"
        key = unsettled.get(_fingerprint(run, block["name"], block["input"])) if unsettled else None
        if key is None or key in lent:
            key = f"{run.origin.nonce}-{step}-{position}"
        lent.add(key)
        named.append(NewCall(call_id, key))
    return named


def unsettle(run: RunState, call: Call) -> dict[str, str]:
    """Entries for the model's arguments and for a person's edit of them, since the model may repeat either."""
    return {_fingerprint(run, call.name, given): call.idempotency_key for given in (call.block["input"], call.input)}


def settle(run: RunState, call: Call) -> KeyChanges:
    """The outcome under this call's key is known, so the same call would now be a new one."""
    return {entry: None for entry, key in run.earlier.unsettled_keys.items() if key == call.idempotency_key}


def trim(run: RunState, changes: KeyChanges, most: int) -> KeyChanges:
    """Further changes that drop the oldest entries, so that no more than `most` are left."""
    left = [entry for entry, key in (run.earlier.unsettled_keys | changes).items() if key is not None]
    return dict.fromkeys(left[:-most])
