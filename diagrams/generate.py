"""Rewrites the diagrams here, and the tables in docs/state-machine.md, from the two state tables. Needs Graphviz."""

import re
from pathlib import Path

from stateloop.diagrams import calls, dot, machine, mermaid, render

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "state-machine.md"

for name, drawing in {"machine": machine, "calls": calls}.items():
    graph = drawing.graph()
    (HERE / f"{name}.mmd").write_bytes(mermaid.write(graph).encode())
    (HERE / f"{name}.dot").write_bytes(dot.write(graph).encode())
    (HERE / f"{name}.svg").write_bytes(render(dot.write(graph), "svg"))
    header = re.escape(drawing.table().partition("\n")[0])
    PAGE.write_bytes(re.sub(rf"(?m)^{header}\n(\|.*\n)*", drawing.table(), PAGE.read_text(encoding="utf-8")).encode())
