"""Where a graph's boxes and curves go, so that the page needs no Graphviz. A point is a complex number, x + y * 1j.

The library chooses the layers, and the order in each. It knows nothing of sizes, so the spacing is done here.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from fast_sugiyama import from_edges

Pair = tuple[int, int]

GAP = 14
LAYER_GAP = 46
LAYER_GAP_ACROSS = 80
MARGIN = 12
LANE = 8
"""The room for an edge that passes through a layer."""
APART = 4
"""How far each of two opposite edges keeps to its own side."""
LOOP = 26
"""The room for a loop, beside its box."""


@dataclass(frozen=True)
class Route:
    points: tuple[complex, ...]
    """A start, then three points for each cubic curve."""
    label: complex


@dataclass(frozen=True)
class Layout:
    size: complex
    centres: tuple[complex, ...]
    routes: dict[Pair, Route]


@lru_cache(maxsize=256)
def lay_out(sizes: tuple[complex, ...], pairs: tuple[Pair, ...], width: float) -> Layout:
    """Downwards in the order of the boxes, or to the right if that is too wide and this is narrower."""
    down = _downwards(sizes, pairs, LAYER_GAP)
    if down.size.real <= width:
        return down
    across = _turned(_downwards(tuple(map(_turn, sizes)), pairs, LAYER_GAP_ACROSS))
    return across if across.size.real < down.size.real else down


def _turn(point: complex) -> complex:
    return complex(point.imag, point.real)


def _turned(layout: Layout) -> Layout:
    routes = {pair: Route(tuple(map(_turn, way.points)), _turn(way.label)) for pair, way in layout.routes.items()}
    return Layout(_turn(layout.size), tuple(map(_turn, layout.centres)), routes)


def _layers(count: int, pairs: tuple[Pair, ...]) -> tuple[list[list[int]], list[list[int]]]:
    """The layers, and a chain down them for each two boxes that are joined. Numbers from `count` up are lanes."""
    if count == 1:
        return [[0]], []
    # With every edge pointing at the later box there is no cycle, and the first box is on top.
    links = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
    # A box with none above it hangs from the first by a link that is not drawn, so the graph is in one piece.
    unseen = {(0, box) for box in range(1, count) if all(lower != box for _, lower in links)}
    [(positions, _, _, found)] = from_edges(sorted(links | unseen))
    rows = defaultdict(list)
    for box, (_, y) in sorted(positions, key=lambda position: position[1], reverse=True):
        rows[y].append(int(box))
    hops = sorted((int(upper), int(lower)) for upper, lower in found or ())
    onwards = dict(hops)
    chains = [[upper, lower] for upper, lower in hops if upper < count]
    for chain in chains:
        while chain[-1] >= count:
            chain.append(onwards[chain[-1]])
    layers = [rows[y] for y in sorted(rows, reverse=True)]
    return layers, [chain for chain in chains if (chain[0], chain[-1]) in links]


def _downwards(sizes: tuple[complex, ...], pairs: tuple[Pair, ...], layer_gap: float) -> Layout:
    layers, chains = _layers(len(sizes), pairs)
    looped = {source for source, dest in pairs if source == dest}
    boxes: dict[int, complex] = {}
    centres: dict[int, complex] = {}
    depths: dict[int, float] = {}
    rooms = [
        [(sizes[box].real if box < len(sizes) else LANE) + LOOP * (box in looped) + GAP for box in layer]
        for layer in layers
    ]
    width = max(map(sum, rooms)) + MARGIN
    top = float(MARGIN)
    for layer, room in zip(layers, rooms, strict=True):
        depth = max((sizes[box].imag for box in layer if box < len(sizes)), default=0)
        left = (width - sum(room)) / 2
        for box, taken in zip(layer, room, strict=True):
            boxes[box] = sizes[box] if box < len(sizes) else 0j
            centres[box] = complex(left + (taken - LOOP * (box in looped)) / 2, top + depth / 2)
            depths[box] = depth
            left += taken
        top += depth + layer_gap

    routes = {(box, box): _loop(centres[box] + boxes[box].real / 2) for box in looped}
    ports = _ports(chains, centres, boxes)
    for chain in chains:
        first, *lanes, last = chain
        stops = [(ports[first, chain[1]], first), *((centres[lane].real, lane) for lane in lanes)]
        stops.append((ports[last, chain[-2]], last))
        # An edge bends only between layers, where there is no box to run into.
        line = [complex(x, centres[box].imag + side * depths[box] / 2) for x, box in stops for side in (-1, 1)]
        line[0] = complex(line[0].real, centres[first].imag + boxes[first].imag / 2)
        line[-1] = complex(line[-1].real, centres[last].imag - boxes[last].imag / 2)
        apart = APART if (first, last) in pairs and (last, first) in pairs else 0
        routes[first, last] = _route([point - apart for point in line], -2 * apart)
        routes[last, first] = _route([point + apart for point in reversed(line)], 2 * apart)
    size = complex(width, top - layer_gap + MARGIN)
    return Layout(size, tuple(centres[box] for box in range(len(sizes))), {pair: routes[pair] for pair in pairs})


def _ports(chains: list[list[int]], centres: dict[int, complex], boxes: dict[int, complex]) -> dict[Pair, float]:
    """Where on a box its edge to a neighbour ends. They are spread in the neighbours' order, so as not to cross."""
    sides = defaultdict(list)
    for chain in chains:
        sides[chain[0], "bottom"].append(chain[1])
        sides[chain[-1], "top"].append(chain[-2])
    return {
        (box, other): centres[box].real + boxes[box].real * ((place + 1) / (len(others) + 1) - 0.5)
        for (box, _), others in sides.items()
        for place, other in enumerate(sorted(others, key=lambda other: centres[other].real))
    }


def _route(line: list[complex], label_shift: float) -> Route:
    points = [line[0]]
    for start, end in pairwise(line):
        if start != end:
            half = (end - start).imag / 2 * 1j
            points += [start + half, end - half, end]
    return Route(tuple(points), (line[len(line) // 2 - 1] + line[len(line) // 2]) / 2 + label_shift)


def _loop(side: complex) -> Route:
    return Route((side - 7j, side + LOOP - 20j, side + LOOP + 20j, side + 7j), side + LOOP * 0.8)
