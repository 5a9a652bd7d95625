"""Workers on Temporal. It delivers the work and notices dead workers; the journal stays the only record."""

from .worker import work

__all__ = ["work"]
