"""The whole text of results that were cut, for people and, through a tool, for the model."""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Annotated

from pydantic import Field

from ...states import events as ev
from ...states import history
from ...states.errors import InvalidInput
from ...tools.context import ToolContext
from ...tools.definition import tool
from ..journal.codec import parse
from ..journal.reader import Pages
from ..store import Store

PAGE_CHARS = 20_000
PLACE = re.compile(r"(\d{1,9})\.\d{1,9}", re.ASCII)

current_finder: ContextVar[Callable[[str, str], str]] = ContextVar("current_finder")
"""Set by whatever is driving a run: takes a run id and a call, and returns the text."""


def find_in(events: Iterable[ev.Event], run_id: str, call: str) -> str:
    """By `step.position` or by call id. Where ids repeat, the latest."""
    found = None
    ids: list[str] = []
    for event in events:
        if isinstance(event, ev.Replied):
            ids = [block["id"] for block in history.client_calls(event.kept)]
        elif isinstance(event, ev.Answered) and event.is_for_hooks:
            continue
        elif isinstance(event, ev.Outcome) and call in (
            f"{event.step}.{event.position}",
            *ids[event.position :][:1],
        ):
            found = event.original or history.describe_all(event.content)
    if found is None:
        raise InvalidInput(f"Run {run_id!r} has no result {call!r}. The mark in a cut result names its original.")
    return found


def find(store: Store, run_id: str, call: str) -> str:
    if place := PLACE.fullmatch(call):
        bodies: list[str] = store.read(lambda tables: tables.bodies_of_step(run_id, int(place[1])), [])
        return find_in(map(parse, bodies), run_id, call)
    return find_in(Pages(store, run_id), run_id, call)


@tool(idempotent=True)
def read_result(
    result: str,
    ctx: ToolContext,
    offset: Annotated[int, Field(ge=0)] = 0,
    length: Annotated[int, Field(gt=0, le=PAGE_CHARS)] = PAGE_CHARS,
) -> str:
    """Read part of an earlier tool result that was cut.

    Args:
        result: The name in the mark where it was cut, such as 3.0
        offset: The character to start at.
        length: How many characters to read.
    """
    text = current_finder.get()(ctx.run_id, result)
    end = min(len(text), offset + length)
    return f"{text[offset:end]}\n[characters {offset:,} to {end:,} of {len(text):,}]"
