"""An agent's phases as a graph: alone, with one run's path on it, or with the traffic of a period."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..display.formats import money, plural
from ..engine.config import Config
from ..engine.runs.stats import AgentStats, PhaseStats
from ..states.phase_table import PhaseTable, SavedPhase
from ..states.run import Run
from ..states.run_state import Setup
from ..states.table import State
from . import labels
from .graph import BLUE, GREEN, GREY, Edge, Graph, Node


def of_agent(config: Config) -> Graph:
    table = config.setup.phase_table
    return _without_phases(config) if table is None else _graph(config.setup, table, config)


def of_run(run: Run[Any]) -> Graph:
    """For a run that is in a phase."""
    graph = _graph(run.setup, run.phase_table, None)
    graph.current = run.phase
    _count(graph, run.course.moves)
    return graph


def of_traffic(config: Config, stats: AgentStats, period: str) -> Graph:
    graph = of_agent(config)
    if config.setup.phase_table:
        _count(graph, {name: phase.exits for name, phase in sorted(stats.phases.items())})
        for node in graph.nodes:
            node.lines += _figures(stats.phases.get(node.name, PhaseStats()))
    cost = max(stats.cost, sum(phase.cost for phase in stats.phases.values()))  # Only phases count sub-agents.
    totals = [f"{plural(stats.runs.total(), 'run')}, {money(cost)}", *_by_state("now", stats.runs)]
    if stats.unpriced_replies:
        totals.append(f"{plural(stats.unpriced_replies, 'step')} of unknown cost")
    graph.notes.append(Node(f"in the last {period}", lines=totals))
    return graph


def _graph(setup: Setup, table: PhaseTable, config: Config | None) -> Graph:
    nodes = [_node(name, table, config) for name in table.phases]
    edges = [edge for name, phase in table.phases.items() for edge in _edges(name, phase, config)]
    shared = [*table.offers, *(labels.name_of(tool) for tool in setup.tools if "name" not in tool)]
    notes = [Node("in every phase", lines=labels.for_tools(shared, config))] if shared else []
    return Graph(nodes, edges, "LR", notes=notes)


def _node(name: str, table: PhaseTable, config: Config | None) -> Node:
    phase = table.phases[name]
    lines = [f"model: {phase.model}"] if phase.model else []
    lines += labels.for_tools(labels.own_tools(phase.offers), config)
    return Node(name, GREEN if phase.final else BLUE, lines, is_start=name == table.start, is_final=phase.final)


def _edges(name: str, phase: SavedPhase, config: Config | None) -> list[Edge]:
    """Exits to the same phase share an edge, since moves are counted by where they lead."""
    found: dict[str, Edge] = {}
    for place, exit in enumerate(phase.exits):
        first, *rest = labels.for_exit(exit, config.guard_for(name, phase.exits, place) if config else None)
        edge = found.setdefault(exit.to, Edge(name, exit.to, is_dashed=True))
        edge.lines += [f"or {first}" if edge.lines else first, *rest]
        edge.is_dashed &= exit.after is None
    return list(found.values())


def _without_phases(config: Config) -> Graph:
    nodes = [Node("model", lines=[config.setup.model], is_start=True), Node("answer", GREEN, is_final=True)]
    edges = [Edge("model", "answer")]
    if tools := labels.for_tools(map(labels.name_of, config.setup.tools), config):
        nodes.append(Node("calls", lines=tools))
        edges += [Edge("model", "calls"), Edge("calls", "model", ["results"])]
    return Graph(nodes, edges, "LR")


def _count(graph: Graph, moves: Mapping[str, Mapping[str, int]]) -> None:
    """Moves that were made under earlier phases are added, so that the counts still add up."""
    graph.shows_counts = True
    edges = {(edge.source, edge.dest): edge for edge in graph.edges}
    for source, counts in moves.items():
        for dest, count in sorted(counts.items()):
            edges.setdefault((source, dest), Edge(source, dest, ["no longer an exit"])).count = count
    graph.edges = list(edges.values())
    gone = {*moves, *(dest for _, dest in edges)} - {node.name for node in graph.nodes}
    graph.nodes += [Node(name, GREY, ["no longer a phase"]) for name in sorted(gone)]


def _figures(phase: PhaseStats) -> list[str]:
    return [f"{plural(phase.steps, 'step')}, {money(phase.cost)}", *_by_state("runs here", phase.runs)]


def _by_state(heading: str, runs: Counter[str]) -> list[str]:
    return labels.listed(heading, [f"{runs[state]:,} {state}" for state in State if runs[state]])
