"""Rewrites the diagrams here, the tables in docs/state-machine.md, and the README's diagram. Needs Graphviz."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from stateloop.diagrams import calls, dot, machine, mermaid, render

HERE = Path(__file__).parent
README = HERE.parent / "README.md"
PAGE = HERE.parent / "docs" / "state-machine.md"

for name, drawing in {"machine": machine, "calls": calls}.items():
    graph = drawing.graph()
    (HERE / f"{name}.mmd").write_bytes(mermaid.write(graph).encode())
    (HERE / f"{name}.dot").write_bytes(dot.write(graph).encode())
    (HERE / f"{name}.svg").write_bytes(render(dot.write(graph), "svg"))
    header = re.escape(drawing.table().partition("\n")[0])
    PAGE.write_bytes(re.sub(rf"(?m)^{header}\n(\|.*\n)*", drawing.table(), PAGE.read_text(encoding="utf-8")).encode())

with tempfile.TemporaryDirectory() as folder:
    app = Path(folder, "app.py")
    app.write_text(README.read_text(encoding="utf-8").split("```python\n")[1].partition("```")[0], encoding="utf-8")
    subprocess.run([sys.executable, "-m", "stateloop", "diagram", "--app", app, "-o", README], check=True)
