"""Rewrites the diagrams here, and the tables in docs/state-machine.md, from the two state tables. Needs Graphviz."""

import re
from pathlib import Path

from stateloop.diagrams import calls, machine, render

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "state-machine.md"

for name, drawing in {"machine": machine, "calls": calls}.items():
    (HERE / f"{name}.mmd").write_bytes(drawing.mermaid().encode())
    (HERE / f"{name}.dot").write_bytes(drawing.dot().encode())
    (HERE / f"{name}.svg").write_bytes(render(drawing.dot(), "svg"))
    header = re.escape(drawing.table().partition("\n")[0])
    PAGE.write_bytes(re.sub(rf"(?m)^{header}\n(\|.*\n)*", drawing.table(), PAGE.read_text(encoding="utf-8")).encode())
