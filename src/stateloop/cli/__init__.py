"""The command line. Each verb parses its arguments, calls the library and prints.

Verbs import the library when they run, so that `--help` is quick and reading never loads the SDK.
"""

import io
import sys

from ..states.errors import ReplayMismatch, RunBusy, RunNotFinished, StateloopError, StoreError
from . import driving, keeping, looking, steering  # noqa: F401  (in the order of the help)
from .options import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="stateloop")
    except StateloopError as error:
        from ..display.terminal import note

        note(f"error: {error}", "red")
        sys.exit(1 if isinstance(error, ReplayMismatch | RunBusy | RunNotFinished | StoreError) else 2)
