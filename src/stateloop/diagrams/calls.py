"""A call's table as a graph and as a Markdown table."""

from typing import get_args

from ..states.call_table import CALL_TABLE, OPEN, Status
from .graph import AMBER, BLUE, GREEN, GREY, RED, VIOLET, Edge, Graph, Node
from .tables import code, markdown

COLOURS = {
    "queued": GREY,
    "gated": AMBER,
    "started": BLUE,
    "in-doubt": RED,
    "suspended": VIOLET,
    "waiting": VIOLET,
    "answered": GREY,
    "done": GREEN,
}


def triggers() -> dict[tuple[Status, Status], list[str]]:
    """The triggers between each pair of statuses. The rows for any open call would hide the rest, and are left out."""
    found: dict[tuple[Status, Status], list[str]] = {}
    for row in CALL_TABLE.rows:
        for source in () if set(OPEN) <= set(row.sources) else row.sources:
            if source != row.dest:
                guard = f" [{row.when}]" if row.when else ""
                found.setdefault((source, row.dest), []).extend(trigger + guard for trigger in row.triggers)
    return found


def graph() -> Graph:
    nodes = [Node(status, COLOURS[status]) for status in get_args(Status)]
    return Graph(nodes, [Edge(source, dest, names) for (source, dest), names in triggers().items()])


def table() -> str:
    rows = [
        (code(row.triggers), "any but `done`" if row.sources == OPEN else code(row.sources), row.when, code([row.dest]))
        for row in CALL_TABLE.rows
    ]
    return markdown(("Trigger", "From status", "When", "To status"), rows)
