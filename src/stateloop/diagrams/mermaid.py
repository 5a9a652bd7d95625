"""A graph as a Mermaid flowchart, since Mermaid's state diagrams cannot style an edge."""

import json
import re

from .graph import BORDER, FAINT, INK, PATH, Edge, Graph, Node

# Mermaid breaks longer lines where it likes, unless it is given more room.
WRAPS_AT_CHARS = 17
CHAR_PIXELS = 10

# Marks in the places where neither Mermaid nor its Markdown acts on them. They keep the source readable.
_HARMLESS = r"""
    [^\W_] | [,(×]
    | (?<!direction)(?<!\ )\   # "direction TB" is obeyed even inside quotes.
    | (?<=[^\W_])[-_'](?=[^\W_])
    | (?<=\d)\.(?=\d)
    | (?<!\d)\)
    | (?<!wrap):(?=\ )       # "wrap:" is an option of a sequence's message.
"""  # noqa: RUF001
_CHARACTER = re.compile(f"({_HARMLESS})|.", re.VERBOSE | re.DOTALL)


def escape(text: str) -> str:
    """Any other character goes by its number, so that no text can become syntax."""
    return _CHARACTER.sub(lambda found: found[1] or f"#{ord(found[0])};", text)


def write(graph: Graph) -> str:
    # No keyword of Mermaid's is in capitals.
    ids = {name: word.upper().replace("-", "_") for name, word in graph.ids().items()}
    notes = {f"note{place}": note for place, note in enumerate(graph.notes)}
    lines = [f"{ids[node.name]}{_shape(node)}" for node in graph.nodes]
    lines += [f'{word}["{_text(note)}"]' for word, note in notes.items()]
    lines += [f"{ids[edge.source]} {_arrow(graph, edge)} {ids[edge.dest]}" for edge in graph.edges]
    lines += [f"style {ids[node.name]} fill:{node.fill},color:{INK},{_border(graph, node)}" for node in graph.nodes]
    lines += [f"style {word} fill:none,stroke:{BORDER},stroke-dasharray:3" for word in notes]
    if graph.shows_counts:
        lines += [f"linkStyle {n} stroke:{PATH if edge.count else FAINT}" for n, edge in enumerate(graph.edges)]
    return _settings(graph) + f"flowchart {graph.direction}\n" + "".join(f"    {line}\n" for line in lines)


def _settings(graph: Graph) -> str:
    settings = {}
    if any(edge.source == edge.dest for edge in graph.edges):
        settings["diagramPadding"] = 24  # Keeps the label of a loop in the picture.
    longest = max(len(line) for node in [*graph.nodes, *graph.notes] for line in [node.name + node.role, *node.lines])
    if longest > WRAPS_AT_CHARS:
        settings["wrappingWidth"] = max(200, longest * CHAR_PIXELS)
    return f"%%{{init: {json.dumps({'flowchart': settings})}}}%%\n" if settings else ""


def _label(text: str) -> str:
    r"""Mermaid 11 acts on `$$`, `\n` and `:fa-` even by their numbers, so an invisible joiner goes inside each."""
    return escape(re.sub(r"(?<=\$)(?=\$)|(?<=\\)(?=n)|(?<=:)(?=fa-)", "\N{WORD JOINER}", text))


def _text(node: Node) -> str:
    return "<br>".join([f"<b>{_label(node.name)}</b>{node.role}", *map(_label, node.lines)])


def _shape(node: Node) -> str:
    return f'("{_text(node)}")' if node.lines or node.role else f'(["{_label(node.name)}"])'


def _arrow(graph: Graph, edge: Edge) -> str:
    arrow = "==>" if edge.count else "-.->" if edge.is_dashed else "-->"
    label = "<br>".join(map(_label, edge.label))
    return f'{arrow}|"{label}"|' if label else arrow


def _border(graph: Graph, node: Node) -> str:
    return f"stroke:{PATH},stroke-width:4px" if node.name == graph.current else f"stroke:{BORDER}"
