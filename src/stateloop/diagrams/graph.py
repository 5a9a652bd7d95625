"""What a picture of a machine shows, whoever draws it. All of its text is plain, and is escaped by the writers."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

GREY = "#f1f5f9"
BLUE = "#dbeafe"
AMBER = "#fef3c7"
GREEN = "#d1fae5"
VIOLET = "#ede9fe"
RED = "#fee2e2"
INK = "#0f172a"
BORDER = "#64748b"
PATH = "#2563eb"
FAINT = "#aab3c2"


@dataclass
class Node:
    name: str
    fill: str = BLUE
    lines: list[str] = field(default_factory=list)
    """What stands under its name."""
    is_start: bool = False
    is_final: bool = False

    @property
    def role(self) -> str:
        """What follows its name. Words need no legend, as shapes would."""
        words = ["start"] * self.is_start + ["final"] * self.is_final
        return f" ({', '.join(words)})" if words else ""


@dataclass
class Edge:
    source: str
    dest: str
    lines: list[str] = field(default_factory=list)
    is_dashed: bool = False
    count: int = 0
    """How often it was taken."""

    @property
    def label(self) -> list[str]:
        return [*self.lines, f"{self.count:,} \N{MULTIPLICATION SIGN}"] if self.count else self.lines


@dataclass
class Graph:
    """It has at most one edge from a node to another."""

    nodes: list[Node]
    edges: list[Edge]
    direction: Literal["TB", "LR"] = "TB"
    current: str | None = None
    shows_counts: bool = False
    """Edges that were not taken then fade."""
    notes: list[Node] = field(default_factory=list)
    """Boxes that no edge touches."""

    def ids(self) -> dict[str, str]:
        """For each node, a word that cannot be syntax. It is the name where possible, so that a diff can be read."""
        names = [node.name for node in self.nodes]
        spellings = Counter(name.replace("-", "_") for name in names)

        def is_plain(name: str) -> bool:
            return bool(re.fullmatch("[a-z][a-z0-9_-]*", name)) and spellings[name.replace("-", "_")] == 1

        return {name: name if is_plain(name) else f"_{place}" for place, name in enumerate(names)}
