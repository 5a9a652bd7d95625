"""Pictures of the machines, drawn from their tables, and of a run, drawn from its journal."""

import shutil
import subprocess

from ..states.errors import StateloopError
from . import calls, machine, sequence

__all__ = ["calls", "machine", "render", "sequence"]


def render(dot: str, form: str) -> bytes:
    """DOT as `svg` or `png`, through Graphviz."""
    program = shutil.which("dot")
    if program is None:
        raise StateloopError(
            f"A .{form} file needs Graphviz, and `dot` is not on the PATH. Install it, or write .mmd or .dot."
        )
    done = subprocess.run([program, f"-T{form}"], input=dot.encode(), capture_output=True, check=False)
    if done.returncode:
        raise StateloopError(f"Graphviz could not draw it: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
