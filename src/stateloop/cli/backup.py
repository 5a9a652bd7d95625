"""`stateloop backup` and `reindex`: look after the store."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from .common.options import AsJson, Store, runs_in
from .common.output import print_done


def backup(
    path: Annotated[Path, Argument(help="The new file to write.")], store: Store = None, as_json: AsJson = False
) -> None:
    """Copy a SQLite store, even while it is in use, into one file."""
    runs_in(store).backup(path)
    print_done(f"Wrote {path}.", {"path": path}, as_json)


def reindex(store: Store = None, as_json: AsJson = False) -> None:
    """Rebuild the list of runs from their journals, and name any that are damaged."""
    errors = [str(error) for error in runs_in(store).reindex()]
    print_done("\n".join([*errors, "The index is rebuilt."]), {"errors": errors}, as_json)
    raise Exit(int(bool(errors)))
