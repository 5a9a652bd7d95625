"""Finding the first place where two pieces of JSON differ, and showing it briefly."""

import difflib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.history import THINKING, Content, describe
from ...states.run_state import Setup
from ...tools.values import inert
from ..journal.reader import moments
from ..redaction import matches

SHOWN_LINES = 12
SHOWN_CHARS = 160
ABSENT = "(absent)"


@dataclass
class Difference:
    where: str
    old: Any
    new: Any

    def diff(self, old_label: str, new_label: str) -> str:
        old, new = (
            value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
            for value in (self.old, self.new)
        )
        # Start near the first difference, so that a long text costs no more than a short one.
        shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071
        start = max(old.rfind("\n", 0, shared) + 1, shared - SHOWN_CHARS // 2)
        sides = [[line[:SHOWN_CHARS] for line in text[start:].split("\n", 50)[:50]] for text in (old, new)]
        lines = difflib.unified_diff(sides[0], sides[1], old_label, new_label, n=1, lineterm="")
        return inert("\n".join([line for line in lines if not line.startswith("@@")][:SHOWN_LINES]))


def first_difference(
    where: str, old: Any, new: Any, same_text: Callable[[str, str], bool] = matches
) -> Difference | None:
    pairs: Iterable[tuple[str, Any, Any]]
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = ((f"{where}.{key}", old.get(key, ABSENT), new.get(key, ABSENT)) for key in old | new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = ((f"{where}[{index}]", *items) for index, items in enumerate(zip(old, new, strict=True)))
    elif old == new or (isinstance(old, str) and isinstance(new, str) and same_text(old, new)):
        return None
    else:
        return Difference(where.lstrip("."), old, new)
    return next(filter(None, (first_difference(*pair, same_text) for pair in pairs)), None)


def as_sent(setup: Setup) -> dict[str, Any]:
    """A set-up with its tools by name, so that a difference names the tool."""
    tools = {str(tool.get("name") or tool.get("type")): tool for tool in setup.tools}
    table = setup.phase_table
    return {
        "model": setup.model,
        "system": setup.system,
        "tools": tools,
        "tool order": [*tools],
        "params": setup.params,
        "first phase": table and table.start,
        "tools of every phase": table and list(table.offers),
        "phases": table and table.model_dump(mode="json")["phases"],
    }


@dataclass
class Parting:
    step: int
    difference: Difference


def _happenings(events: Iterable[ev.Event]) -> Iterator[tuple[int, str, Any]]:
    """What a run said and did, without the ids, times and signatures that always differ."""
    calls: list[Call] = []
    replaced: dict[int, Content] = {}

    def results(step: int) -> Iterator[tuple[int, str, Any]]:
        for call in calls:
            if result := {"content": replaced[call.position]} if call.position in replaced else call.result:
                error = "error: " if "is_error" in result else ""
                yield step, f"result of {call.name}", error + _comparable(result["content"])

    for moment, run in moments(events):
        event = moment.event
        step = run.steps
        if isinstance(event, ev.Started | ev.Adopted):
            yield step, "set-up", as_sent(event.setup)
        if isinstance(event, ev.Started):
            if event.history:
                yield step, "history", event.history
            yield step, "prompt", event.prompt
        elif isinstance(event, ev.Noted | ev.Resumed) and event.message:
            yield step, "message", event.message
        elif isinstance(event, ev.Forked):
            replaced |= event.results or {}
        elif isinstance(event, ev.Replied):
            yield from results(step - 1)
            said = [describe(block) for block in event.message["content"] if block["type"] not in THINKING]
            yield step, "reply", "\n".join([*said, f"[{event.message.get('stop_reason')}]"])
            calls = run.calls
            replaced = {}
    yield from results(run.steps)
    yield run.steps, "ending", " ".join(filter(None, (run.state, run.reason, run.phase)))


def _comparable(content: Content) -> str:
    return content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)


def parting(first: Iterable[ev.Event], second: Iterable[ev.Event]) -> Parting | None:
    """Where two runs first differ."""
    for old, new in zip_longest(_happenings(first), _happenings(second), fillvalue=(0, "", ABSENT)):
        where = (
            old[1]
            if old[1] == new[1]
            else f"next thing that happens ({old[1] or 'nothing'} in one, {new[1] or 'nothing'} in the other)"
        )
        if found := first_difference(where, old[2], new[2], str.__eq__):
            return Parting(max(old[0], new[0]), found)
    return None
