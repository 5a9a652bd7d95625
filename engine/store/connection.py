"""One connection to a store's database."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

from ...states.errors import StoreError
from .tables import Tables


class Disconnected(StoreError):
    """The connection failed, perhaps after its commit took effect. The work is tried again on a new one."""


class NoStore(StoreError):
    """There is nothing to read yet."""


class Connection(Tables):
    """The shared statements, with what each database does in its own way."""

    @property
    def is_broken(self) -> bool:
        """Whether an error has left it fit only to be closed."""
        return False

    @abstractmethod
    def transaction(self, only_fenced: bool = False) -> AbstractContextManager[object]:
        """Commits durably on a clean exit. `only_fenced` promises one call of `append_fenced` and nothing else."""

    @abstractmethod
    def appear(self, owner: str) -> None:
        """Be present under this token, until `Store.disappear` or the death of the process."""

    def scrub(self) -> None:
        """Clear deleted content out of the database's files, as far as it allows."""

    @abstractmethod
    def copy_to(self, path: Path) -> None:
        """Write the whole store, as it stands at one moment, into a new file."""

    @abstractmethod
    def close(self) -> None: ...
