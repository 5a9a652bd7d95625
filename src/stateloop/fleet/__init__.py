"""Workers, which drive the runs that are due: on one machine by themselves, and on several with Temporal."""

from .worker import work

__all__ = ["work"]
