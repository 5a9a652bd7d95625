"""A whole store as one file."""

import os
import tempfile
from pathlib import Path

from ...states.errors import InvalidInput, StoreError
from ..store import Store
from ..store.connection import Connection
from .export import PathLike


def write(store: Store, path: PathLike) -> None:
    target = Path(os.path.realpath(os.path.expanduser(path)))
    # SQLite would take a log that was left there for part of the new file.
    if os.path.lexists(target) or os.path.lexists(f"{target}-wal"):
        raise InvalidInput(f"{os.fspath(path)} exists, and a backup replaces nothing. Choose a new name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # A backup that fails halfway must not look like one.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            draft = Path(folder, target.name)
            _copy(store, draft)
            draft.chmod(0o600)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise InvalidInput(f"{os.fspath(path)} cannot be written: {error.strerror}.") from None


def _copy(store: Store, draft: Path) -> None:
    def copy(connection: Connection) -> bool:
        draft.unlink(missing_ok=True)
        connection.copy_to(draft)
        return True

    if not store.read(copy, False):
        raise StoreError(f"There is no store at {store.name} to back up. Name it with --store or Runs(store).")
