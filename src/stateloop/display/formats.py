"""Texts, sums of money, times and counts, as people read them."""

import json
import textwrap
import time
from datetime import datetime
from typing import Any


def shorten(text: str, chars: int) -> str:
    """The text on one line of at most `chars` characters."""
    line = " ".join(text[: chars * 4].split())
    return line if len(line) <= chars and len(text) <= chars * 4 else line[: chars - 1] + "…"


def set_off(text: str) -> str:
    """With a bar before each line, so that none can pass for the program's own."""
    return textwrap.indent(text, "  │ ", lambda line: True)


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON that leaves letters of every script readable."""
    return json.dumps(value, ensure_ascii=False, indent=indent)


def money(cost: float | None) -> str:
    """`$1.50`, or `$0.0042` under a dollar."""
    if cost is None:
        return "unknown"
    return f"{'-' * (cost < 0)}${abs(cost):,.{2 if abs(cost) >= 1 else 4}f}"


def duration(seconds: float | None) -> str:
    """`12 ms`, `3.4 s` or `5 min`."""
    if seconds is None:
        return "-"
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def age(at: float) -> str:
    """How long ago a Unix time was, such as `3 h ago`."""
    seconds = max(0.0, time.time() - at)
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def clock(at: float) -> str:
    """A Unix time in the local zone, such as `2027-01-04 15:30:48 UTC`."""
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def plural(count: int, noun: str) -> str:
    """`1 step` or `2 steps`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
