"""The one step that masks secrets on the way out of the store."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..states.errors import InvalidInput

MASK = "[redacted]"
# The start of a word, also after a line break that JSON text has spelt out.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
KEYS = re.compile(
    r"sk-ant-[\w-]{4,}"
    rf"|{_START}(?:sk-[\w-]{{20,}}|[sr]k_(?:live|test)_\w{{10,}}|(?:AKIA|ASIA)[A-Z0-9]{{16}}|AIza[\w-]{{35}}"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|xox[abprs]-[\w-]{10,})"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/:@]{1,100}:[^\s/@]{1,200}(?=@)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\]*",
    re.ASCII,
)
SECRET_NAME = re.compile("key|token|secret|auth|cookie|password|signature", re.I)
# Fields that hold the journal together. Inside a tool's arguments the same names are only data.
STRUCTURE = frozenset({
    "type", "id", "tool_use_id", "role", "name", "model", "stop_reason", "signature", "media_type", "run_id",
    "parent", "child", "agent", "nonce", "reason", "doubt", "kind", "idempotent", "encrypted_content",
    "encrypted_index", "trigger", "dest", "idempotency_key", "shown_ids",
})  # fmt: skip

USERS_JSON = ("input", "data", "value", "tags", "answer_schema")

Rule = str | re.Pattern[str] | Callable[[str], str]


def secrets_in(*fields: Mapping[str, Any]) -> tuple[str, ...]:
    """The values in headers and the like that their names give away as credentials."""
    named = [value for each in fields for name, value in each.items() if SECRET_NAME.search(name)]
    return tuple(word for value in named if isinstance(value, str) for word in value.split() if len(word) >= 8)


def masker(rules: Iterable[Rule] | Rule = (), secrets: Iterable[str] = ()) -> Callable[[str], str]:
    """Masks API keys, the given secrets, and whatever the rules match. A rule is a pattern or a function."""
    listed = [rules] if isinstance(rules, str | re.Pattern) or callable(rules) else rules
    try:
        steps = [
            re.compile(rule) if isinstance(rule, str) else rule for rule in (*map(re.escape, secrets), KEYS, *listed)
        ]
    except re.error as error:
        raise InvalidInput(f"{error.pattern!r} is not a regular expression: {error}.") from None

    def mask(text: str) -> str:
        for step in steps:
            text = step.sub(MASK, text) if isinstance(step, re.Pattern) else step(text)
        return text

    return mask


class EventMasker:
    """For the events of one export. Keys that would be masked alike are kept apart, or the data could not be folded."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._keys: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

    def event(self, event: dict[str, Any]) -> dict[str, Any]:
        """An event's JSON with its text masked. The rows that it took, and the names of phases, hold it together."""
        masked: dict[str, Any] = self._value(event)
        masked |= {name: event[name] for name in ("phase", "to", "after") if name in event}
        if row := event["ruling"].get("row"):
            masked["ruling"]["row"] = row
        for change, original in zip(masked.get("changes", ()), event.get("changes", ()), strict=True):
            change["path"] = [self._key(step) if isinstance(step, str) else step for step in original["path"]]
        if table := event.get("setup", {}).get("phase_table"):
            phases = table["phases"].items()
            told = {name: phase | {"instructions": self._mask(phase["instructions"])} for name, phase in phases}
            masked["setup"]["phase_table"] = table | {"phases": told}
        return masked

    def _key(self, key: str) -> str:
        masked = self._mask(key)
        if masked != key and key not in self._keys:
            self._uses[masked] += 1
            self._keys[key] = masked if self._uses[masked] == 1 else f"{masked} {self._uses[masked]}"
        return self._keys.get(key, key)

    def _value(self, value: Any, is_data: bool = False) -> Any:
        if isinstance(value, str):
            return self._mask(value)
        if isinstance(value, list):
            return [self._value(item, is_data) for item in value]
        if not isinstance(value, dict):
            return value
        if is_data:
            return {self._key(key): self._value(item, True) for key, item in value.items()}
        if value.get("type") in ("base64", "redacted_thinking"):
            return value
        return {
            key: item if key in STRUCTURE and not isinstance(item, dict) else self._value(item, key in USERS_JSON)
            for key, item in value.items()
        }


def matches(recorded: str, today: str) -> bool:
    """Whether two texts are equal, taking each mask in the recorded one for any text."""
    first, *rest = recorded.split(MASK)
    if not rest or not today.startswith(first):
        return recorded == today
    at = len(first)
    for piece in rest[:-1]:
        if (found := today.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return today[at:].endswith(rest[-1])
