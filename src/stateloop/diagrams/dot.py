"""A graph in Graphviz's DOT."""

from .graph import BORDER, FAINT, GREY, INK, PATH, Edge, Graph, Node

STYLE = (
    "graph [bgcolor=white, ranksep=0.4, pad=0.2]",
    f'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=12, color="{BORDER}", margin="0.14,0.09"]',
    "edge [fontname=Helvetica, fontsize=9, arrowsize=0.7]",
)
NODE_GAPS = {"TB": 0.12, "LR": 0.35}
"""In inches. Width is scarcer than height."""


def escape(text: str) -> str:
    """For a label between `<` and `>`. Graphviz reads backslashes even there, after it has read the numbers."""
    return "".join(c if c.isalnum() or c in " .,:'_()-" else f"&#{ord(c)};" for c in text.replace("\\", "\\\\"))


def write(graph: Graph) -> str:
    ids = graph.ids()
    lines = [*STYLE, f"graph [rankdir={graph.direction}, nodesep={NODE_GAPS[graph.direction]}]"]
    lines += [f'"{ids[node.name]}" [{_node(graph, node)}]' for node in graph.nodes]
    for place, note in enumerate(graph.notes):
        lines.append(f'Note{place} [label=<{_text(note)}>, style=filled, color="{GREY}"]')
    lines += [f'"{ids[edge.source]}" -> "{ids[edge.dest]}" [{_edge(graph, edge)}]' for edge in graph.edges]
    return "digraph stateloop {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _text(node: Node) -> str:
    role = node.role.replace(" ", "&#160;")  # A browser would drop a plain space after the bold name.
    name = f"<b>{escape(node.name)}</b>{role}" if node.lines or node.role else escape(node.name)
    return name + "".join(f'<br/><font point-size="10">{escape(line)}</font>' for line in node.lines)


def _node(graph: Graph, node: Node) -> str:
    attributes = [f"label=<{_text(node)}>", f'fillcolor="{node.fill}"']
    if node.is_final:
        attributes.append("peripheries=2")
    if node.name == graph.current:
        attributes.append(f'color="{PATH}", penwidth=3')
    return ", ".join(attributes)


def _edge(graph: Graph, edge: Edge) -> str:
    is_faded = graph.shows_counts and not edge.count
    colour = PATH if edge.count else FAINT if is_faded else BORDER if edge.is_dashed else INK
    attributes = [f'color="{colour}"']
    if edge.label:
        label = "".join(f' {escape(line)} <br align="left"/>' for line in edge.label)
        attributes.append(f'label=<{label}>, fontcolor="{BORDER if is_faded else colour}"')
    if edge.source == edge.dest and graph.direction == "TB":  # Above the node, where no other edge runs.
        attributes.append("tailport=n, headport=n")
    if edge.count:
        attributes.append("penwidth=2.5")
    elif edge.is_dashed:
        attributes.append("style=dashed")
    return ", ".join(attributes)
