"""A call's table as Mermaid, DOT and a Markdown table."""

from typing import get_args

from ..states.call_table import CALL_TABLE, OPEN, Status
from .machine import DOT_STYLE, code, markdown

COLOURS = {
    "queued": "#f1f5f9",
    "gated": "#fef3c7",
    "started": "#dbeafe",
    "in-doubt": "#fee2e2",
    "suspended": "#ede9fe",
    "done": "#d1fae5",
}


def edges() -> dict[tuple[Status, Status], list[str]]:
    """The triggers between each pair of statuses. The rows for any open call would hide the rest, and are left out."""
    found: dict[tuple[Status, Status], list[str]] = {}
    for row in CALL_TABLE.rows:
        for source in () if set(OPEN) <= set(row.sources) else row.sources:
            if source != row.dest:
                guard = f" [{row.when}]" if row.when else ""
                found.setdefault((source, row.dest), []).extend(trigger + guard for trigger in row.triggers)
    return found


def mermaid() -> str:
    names = {status: status.upper().replace("-", "_") for status in get_args(Status)}
    lines = ["flowchart TB"]
    lines += [f'    {name}(["{status}"])' for status, name in names.items()]
    for (source, dest), labels in edges().items():
        lines.append(f'    {names[source]} -->|"{"<br>".join(labels)}"| {names[dest]}')
    lines += [f"    style {name} fill:{COLOURS[status]},color:#0f172a,stroke:#64748b" for status, name in names.items()]
    return "\n".join(lines) + "\n"


def dot() -> str:
    lines = ["digraph calls {", *DOT_STYLE]
    lines += [f'    "{status}" [fillcolor="{COLOURS[status]}"]' for status in get_args(Status)]
    for (source, dest), labels in edges().items():
        label = "\\n".join(f" {line} " for line in labels)
        lines.append(f'    "{source}" -> "{dest}" [label="{label}", color="#1e293b"]')
    return "\n".join([*lines, "}"]) + "\n"


def table() -> str:
    rows = [
        (code(row.triggers), "any but `done`" if row.sources == OPEN else code(row.sources), row.when, code([row.dest]))
        for row in CALL_TABLE.rows
    ]
    return markdown(("Trigger", "From status", "When", "To status"), rows)
