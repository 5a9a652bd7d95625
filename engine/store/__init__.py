"""Where journals are kept: SQLite by default, Postgres by URL."""

import os
import threading
from pathlib import Path
from weakref import WeakValueDictionary

from ...states.errors import InvalidInput, StoreError
from ...tools.forks import PerProcess
from .base import Store
from .sqlite import MemoryStore, SqliteStore

__all__ = ["Location", "Store", "is_default", "open_store"]

Location = str | os.PathLike[str] | Store | None
ROOT_MARKS = (".stateloop", ".git", "pyproject.toml")

# Agents that name one store share its writer, and so its commits.
_open: WeakValueDictionary[str, Store] = WeakValueDictionary()
_open_lock = PerProcess(threading.Lock)


def default_path() -> Path:
    here = Path.cwd()
    roots = (folder for folder in (here, *here.parents) if any((folder / mark).exists() for mark in ROOT_MARKS))
    return next(roots, here) / ".stateloop" / "runs.db"


def open_store(location: Location = None) -> Store:
    """Touches nothing: a store is created by its first write."""
    if isinstance(location, Store):
        return location
    name = os.fspath(location or os.environ.get("STATELOOP_STORE") or default_path())
    if name == ":memory:":
        return MemoryStore()
    scheme, is_url, _ = name.partition("://")
    if is_url and scheme not in ("postgresql", "postgres"):
        raise InvalidInput(f"A store is a file path, a postgresql:// URL or ':memory:', not a {scheme}:// URL.")
    key = name if is_url else os.path.realpath(os.path.expanduser(name))
    with _open_lock():
        store = _open.get(key)
        if store is None:
            store = _open[key] = _postgres(key) if is_url else SqliteStore(Path(key))
    return store


def is_default(store: Store) -> bool:
    """Whether a command with no `--store` would find this store."""
    return open_store() is store


def _postgres(url: str) -> Store:
    try:
        from .postgres import PostgresStore
    except ImportError:
        raise StoreError("A Postgres store needs the `postgres` extra: pip install '.[postgres]' in a clone.") from None
    return PostgresStore(url)
