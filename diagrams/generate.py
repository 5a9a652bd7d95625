"""Rewrites the diagrams here, and the table in docs/state-machine.md, from the state table. Needs Graphviz."""

import re
from pathlib import Path

from stateloop.diagrams import machine, render

HERE = Path(__file__).parent
(HERE / "machine.mmd").write_bytes(machine.mermaid().encode())
(HERE / "machine.dot").write_bytes(machine.dot().encode())
(HERE / "machine.svg").write_bytes(render(machine.dot(), "svg"))
page = HERE.parent / "docs" / "state-machine.md"
page.write_bytes(re.sub(r"(?m)^\| Trigger .*\n(\|.*\n)*", machine.table(), page.read_text(encoding="utf-8")).encode())
