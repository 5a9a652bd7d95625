"""Pictures of agents and of the engine, drawn from their tables, and of a run, drawn from its journal.

`phases`, `machine` and `calls` each make a `Graph`, which `mermaid` and `dot` write.
"""

from . import calls, dot, machine, mermaid, phases, sequence
from .images import render

__all__ = ["calls", "dot", "machine", "mermaid", "phases", "render", "sequence"]
