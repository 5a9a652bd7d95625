"""A run's table as a graph, alone or with one run's path on it, and as a Markdown table."""

from typing import Any

from ..states.run import Run
from ..states.table import RUN_TABLE, WORKING, State
from .graph import AMBER, BLUE, GREEN, RED, VIOLET, Edge, Graph, Node
from .tables import code, markdown

COLOURS = {
    "awaiting-model": BLUE,
    "dispatching-tools": BLUE,
    "paused": AMBER,
    "finished": GREEN,
    "capped": VIOLET,
    "failed": RED,
}


def triggers() -> dict[tuple[State, State], list[str]]:
    """Between each pair of states. Rows that leave a resting run where it is are left out."""
    found: dict[tuple[State, State], list[str]] = {}
    # Unguarded rows first, so that each list opens with its usual triggers.
    for row in sorted(RUN_TABLE.rows, key=lambda row: row.when is not None):
        for source in row.sources:
            if source != row.dest or source in WORKING:
                known = found.setdefault((source, row.dest), [])
                known += [trigger for trigger in row.triggers if trigger not in known]
    return found


def graph(run: Run[Any] | None = None) -> Graph:
    """With a run, counts take the place of the triggers. What people do to a resting run is dashed."""
    edges = [
        Edge(
            source.value,
            dest.value,
            lines=[] if run else names,
            is_dashed=source not in WORKING,
            count=run.progress.edges.get(f"{source} {dest}", 0) if run else 0,
        )
        for (source, dest), names in triggers().items()
    ]
    nodes = [Node(state.value, COLOURS[state]) for state in State]
    return Graph(nodes, edges, current=run.state if run else None, shows_counts=run is not None)


def table() -> str:
    rows = [
        (
            code(row.triggers),
            "any state" if set(row.sources) == set(State) else code(row.sources),
            row.when,
            code([row.dest]),
            code([row.reason]),
            row.handling,
        )
        for row in RUN_TABLE.rows
    ]
    return markdown(("Trigger", "From", "When", "To", "Reason", "The reply"), rows)
