"""A run's table as Mermaid, DOT and a Markdown table, alone or with one run's path on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..states.run import Run
from ..states.table import RUN_TABLE, WORKING, State

COLOURS = {
    "awaiting-model": "#dbeafe",
    "dispatching-tools": "#dbeafe",
    "paused": "#fef3c7",
    "finished": "#d1fae5",
    "capped": "#ede9fe",
    "failed": "#fee2e2",
}
PATH = "#2563eb"
FAINT = "#c3c9d4"
MAX_LABELS = 3
DOT_STYLE = (
    "    graph [bgcolor=white, nodesep=0.45, ranksep=0.7, pad=0.3, splines=true]",
    '    node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=15, color="#64748b", '
    "width=2.1, height=0.6]",
    "    edge [fontname=Helvetica, fontsize=11, arrowsize=0.8]",
)


@dataclass
class Edge:
    source: State
    dest: State
    triggers: list[str]
    count: int = 0

    @property
    def labels(self) -> list[str]:
        extra = len(self.triggers) - MAX_LABELS
        return self.triggers if extra <= 1 else [*self.triggers[:MAX_LABELS], f"+ {extra} more"]


def edges(run: Run[Any] | None = None) -> list[Edge]:
    """One edge for each pair of states. Rows that leave a resting run where it is are left out."""
    found: dict[tuple[State, State], Edge] = {}
    # Unguarded rows first, so that each edge is named for its usual triggers.
    for row in sorted(RUN_TABLE.rows, key=lambda row: row.when is not None):
        for source in row.sources:
            if source != row.dest or source in WORKING:
                edge = found.setdefault((source, row.dest), Edge(source, row.dest, []))
                edge.triggers += [trigger for trigger in row.triggers if trigger not in edge.triggers]
                edge.count = run.progress.edges.get(f"{source} {row.dest}", 0) if run else 0
    for edge in found.values():
        # A trigger that usually leads elsewhere comes last.
        edge.triggers.sort(key=lambda trigger: _usual_dest(edge.source, trigger) != edge.dest)
    return list(found.values())


def _usual_dest(source: State, trigger: str) -> State:
    rows = [row for row in RUN_TABLE.rows if trigger in row.triggers and source in row.sources]
    return next((row for row in rows if row.handling == "keep" and row.when == "calls"), rows[-1]).dest


def _lines(edge: Edge, run: Run[Any] | None) -> list[str]:
    if run is None:
        return edge.labels
    return [f"{edge.count} \N{MULTIPLICATION SIGN}"] if edge.count else []


def mermaid(run: Run[Any] | None = None) -> str:
    """A flowchart, since Mermaid's state diagrams cannot style an edge."""
    drawn = edges(run)
    # The padding keeps the label of the top state's loop in the picture.
    lines = [
        '%%{init: {"flowchart": {"diagramPadding": 24}}}%%',
        "flowchart TB",
        *[f'    {state.name}(["{state}"])' for state in State],
    ]
    for edge in drawn:
        label = "<br>".join(_lines(edge, run))
        arrow = "==>" if edge.count else "-.->" if run or edge.source not in WORKING else "-->"
        lines.append(f"    {edge.source.name} {arrow}" + (f'|"{label}"|' if label else "") + f" {edge.dest.name}")
    for state in State:
        border = f"stroke:{PATH},stroke-width:4px" if run and run.state == state else "stroke:#64748b"
        lines.append(f"    style {state.name} fill:{COLOURS[state]},color:#0f172a,{border}")
    if run:
        lines += [f"    linkStyle {n} stroke:{PATH if edge.count else FAINT}" for n, edge in enumerate(drawn)]
    return "\n".join(lines) + "\n"


def dot(run: Run[Any] | None = None) -> str:
    lines = ["digraph stateloop {", *DOT_STYLE]
    for state in State:
        border = f', color="{PATH}", penwidth=4' if run and run.state == state else ""
        lines.append(f'    "{state}" [fillcolor="{COLOURS[state]}"{border}]')
    for edge in edges(run):
        label = "\\n".join(f" {line} " for line in _lines(edge, run))
        # What people do is drawn lighter than what the model and the tools do.
        by_people = edge.source not in WORKING
        colour = PATH if edge.count else FAINT if run else "#8492a6" if by_people else "#1e293b"
        style = ", style=dashed" if by_people and not edge.count else ", penwidth=2.5" if edge.count else ""
        if edge.source == edge.dest:  # Above the node, where no other edge runs.
            style += ", tailport=n, headport=n"
        lines.append(
            f'    "{edge.source}" -> "{edge.dest}" [label="{label}", color="{colour}", fontcolor="{colour}"{style}]'
        )
    return "\n".join([*lines, "}"]) + "\n"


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


def code(names: Iterable[str | None]) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [f"| {' | '.join(cell or '' for cell in cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"
