"""Geometry for the page's SVG. The machine is laid out here, so that the page needs no Graphviz."""

from dataclasses import dataclass
from typing import Any

from ..diagrams import machine
from ..engine.runs.stats import Figures
from ..states.run import Run
from ..states.table import AWAITING, CAPPED, DISPATCHING, FAILED, FINISHED, PAUSED

# The states stand in a ring. Points are complex numbers: x + y * 1j.
CENTRES = {
    AWAITING: 170 + 62j,
    DISPATCHING: 274 + 150j,
    PAUSED: 274 + 244j,
    FAILED: 170 + 322j,
    CAPPED: 66 + 244j,
    FINISHED: 66 + 150j,
}
RING = list(CENTRES)
HUB = 170 + 195j
HALF_WIDTH = 60
HALF_HEIGHT = 16
BEND = 15


@dataclass
class Curve:
    edge: machine.Edge
    path: str
    middle: complex


def _border(centre: complex, towards: complex) -> complex:
    way = towards - centre
    return centre + way / max(abs(way.real) / (HALF_WIDTH + 2), abs(way.imag) / (HALF_HEIGHT + 3))


def _points(*points: complex) -> str:
    return " ".join(f"{point.real:.0f},{point.imag:.0f}" for point in points)


def curves(run: Run[Any]) -> list[Curve]:
    """Edges that the run took come last, and so are drawn on top."""
    found = []
    for edge in sorted(machine.edges(run), key=lambda edge: edge.count > 0):
        source = CENTRES[edge.source]
        dest = CENTRES[edge.dest]
        if source == dest:
            top = source - (HALF_HEIGHT + 2) * 1j
            path = f"M{_points(top - 14)} C{_points(top - 34 - 38j, top + 34 - 38j, top + 14)}"
            found.append(Curve(edge, path, top - 29j))
            continue
        # Each direction keeps to its own side.
        side = (dest - source) / abs(dest - source) * -1j * BEND
        middle = (source + dest) / 2
        if abs(RING.index(edge.source) - RING.index(edge.dest)) in (2, 4):  # It has a node to get around.
            middle += (HUB - middle) * 0.9
            side *= 0.6
        control = middle + side * 1.6
        start = _border(source, control)
        end = _border(dest, control)
        found.append(Curve(edge, f"M{_points(start)} Q{_points(control, end)}", (start + end + 2 * control) / 4))
    return found


def line(parts: list[Figures], field: str, top: float, width: float, height: float) -> list[tuple[float, float]]:
    """One point for each part of the window that has a value."""
    values = [getattr(part, field) for part in parts]
    return [
        (round((index + 0.5) * width / len(parts), 1), round(height * (1 - value / top), 1))
        for index, value in enumerate(values)
        if value is not None
    ]
