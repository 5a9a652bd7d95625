"""DOT as SVG or PNG, through Graphviz. Its versions lay out differently, so an image carries a digest of its source."""

import hashlib
import shutil
import subprocess
import zlib

from ..states.errors import StateloopError

FORMS = ("svg", "png")
PNG_END_BYTES = 12


def render(dot: str, form: str) -> bytes:
    """DOT as `svg` or `png`."""
    program = shutil.which("dot")
    if program is None:
        raise StateloopError(
            f"A .{form} file needs Graphviz, and `dot` is not on the PATH. Install it, or write .mmd or .dot."
        )
    done = subprocess.run([program, f"-T{form}"], input=dot.encode(), capture_output=True, check=False)
    if done.returncode:
        raise StateloopError(f"Graphviz could not draw it: {done.stderr.decode(errors='replace').strip()}")
    if form == "svg":
        return done.stdout + f"<!-- {stamp(dot)} -->\n".encode()
    return _with_comment(done.stdout, stamp(dot))


def stamp(dot: str) -> str:
    """What an image of this source holds."""
    return f"stateloop:source {hashlib.sha256(dot.encode()).hexdigest()}"


def _with_comment(png: bytes, comment: str) -> bytes:
    kind = b"tEXt"
    data = b"Comment\0" + comment.encode()
    chunk = len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
    return png[:-PNG_END_BYTES] + chunk + png[-PNG_END_BYTES:]
