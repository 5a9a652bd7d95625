"""What the page's SVG shows: a run on its phases or on the six states, and the lines of the charts."""

import textwrap
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..diagrams import machine, phases
from ..diagrams.graph import Edge, Graph, Node
from ..engine.runs.stats import Figures
from ..states.phase_table import search
from ..states.run import Run
from ..tools.values import inert
from .layout import Route, lay_out

MAX_BOXES = 12
WIDTH = 340
SMALLEST_SCALE = 0.75
"""A picture that would have to shrink further scrolls instead."""
LINE_CHARS = 18
CHAR_WIDTH = 7.3
"""Of the fixed-width font that the style sheet gives a box."""
LINE_HEIGHT = 15
PADDING = 20 + 16j


@dataclass
class Box:
    node: Node
    lines: list[str]
    size: complex
    centre: complex


@dataclass
class Curve:
    edge: Edge
    route: Route

    @property
    def path(self) -> str:
        start, *rest = (f"{point.real:.0f},{point.imag:.0f}" for point in self.route.points)
        return f"M{start} C{' '.join(rest)}"


@dataclass
class Picture:
    graph: Graph
    size: complex
    boxes: list[Box]
    curves: list[Curve]

    @property
    def width(self) -> int:
        return round(max(min(self.size.real, WIDTH), self.size.real * SMALLEST_SCALE))


def of_phases(run: Run[Any]) -> Picture:
    return _picture(phases.of_run(run))


def of_states(run: Run[Any]) -> Picture:
    graph = machine.graph(run)
    for edge, triggers in zip(graph.edges, machine.triggers().values(), strict=True):
        edge.lines = [", ".join(triggers)]
    return _picture(graph)


def _picture(graph: Graph) -> Picture:
    nodes = _nearest(graph)
    places = {node.name: place for place, node in enumerate(nodes)}
    edges = [edge for edge in graph.edges if edge.source in places and edge.dest in places]
    names = [textwrap.wrap(inert(node.name), LINE_CHARS) for node in nodes]
    sizes = tuple(complex(max(map(_width, lines)), len(lines) * LINE_HEIGHT) + PADDING for lines in names)
    pairs = tuple((places[edge.source], places[edge.dest]) for edge in edges)
    layout = lay_out(sizes, pairs, WIDTH / SMALLEST_SCALE)
    curves = [Curve(edge, layout.routes[pair]) for edge, pair in zip(edges, pairs, strict=True)]
    curves.sort(key=lambda curve: curve.edge.count > 0)  # The run's path is drawn last, and so on top.
    return Picture(graph, layout.size, list(map(Box, nodes, names, sizes, layout.centres)), curves)


def _nearest(graph: Graph) -> list[Node]:
    """All of a small graph. Of a large one, what is around the current node, with the run's own path first."""
    if len(graph.nodes) <= MAX_BOXES:
        return graph.nodes
    neighbours = defaultdict(list)
    for edge in sorted(graph.edges, key=lambda edge: not edge.count):
        neighbours[edge.source].append(edge.dest)
        neighbours[edge.dest].append(edge.source)
    near = list(search([graph.current or ""], neighbours.__getitem__))[:MAX_BOXES]
    return [node for node in graph.nodes if node.name in near]


def _width(text: str) -> float:
    return CHAR_WIDTH * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def line(parts: list[Figures], field: str, top: float, width: float, height: float) -> list[tuple[float, float]]:
    """One point for each part of the window that has a value."""
    values = [getattr(part, field) for part in parts]
    return [
        (round((index + 0.5) * width / len(parts), 1), round(height * (1 - value / top), 1))
        for index, value in enumerate(values)
        if value is not None
    ]
