"""What the rules made of an event when it was recorded. It is saved in the event, and the fold obeys it."""

from dataclasses import dataclass, field
from functools import partial
from operator import is_, not_
from typing import Annotated, TypeVar

from pydantic import Field

from .call_table import Status
from .history import Content, Json
from .table import Handling, Reason, State

T = TypeVar("T")
# Fields that say nothing are left out of the journal.
Maybe = Annotated[T | None, Field(exclude_if=partial(is_, None))]
UnlessEmpty = Annotated[T, Field(exclude_if=not_)]


@dataclass(slots=True)
class RowTaken:
    """A row of the run's table."""

    trigger: str
    source: State
    dest: State
    reason: Maybe[Reason] = None
    handling: Maybe[Handling] = None


@dataclass(slots=True)
class CallRowTaken:
    """A row of the call's table, for the call at `position`."""

    position: int
    trigger: str
    dest: Status
    words: Maybe[str] = None
    """The engine's own: the error that closes the call, why it is in doubt, or the notice of an edit."""
    notice_frame: Maybe[Json] = None
    """The block in which that notice goes before the call's result, if it cannot go as plain text."""


@dataclass(slots=True)
class NewCall:
    """How a call of a reply is known to people, and to the system that its tool talks to."""

    id: str
    idempotency_key: str


@dataclass(slots=True)
class Ruling:
    row: Maybe[RowTaken] = None
    detail: Maybe[str] = None
    """Why that row stops the run, or sends an answer back."""
    words: Maybe[Content] = None
    """Said to the model: a correction, the frame of a summary, a request for one or for a last answer, or a notice."""
    kept: Maybe[list[Json]] = None
    """A reply's blocks as they enter the history, if that is not as they came."""
    drops_server_calls: UnlessEmpty[bool] = False
    """Those that are open go from the history, since the reply that held their results does not enter it."""
    unquoted: UnlessEmpty[list[int]] = field(default_factory=list)
    """Which of the user's messages, by their places among those kept so far, a compacted history is not to quote."""
    new_calls: UnlessEmpty[list[NewCall]] = field(default_factory=list)
    call_rows: UnlessEmpty[list[CallRowTaken]] = field(default_factory=list)
    key_changes: UnlessEmpty[dict[str, str | None]] = field(default_factory=dict)
    """To the run's unsettled idempotency keys. Null removes one."""
    shown_ids: UnlessEmpty[list[str]] = field(default_factory=list)
    """Call ids that people have now met, and that no later call may have."""
    leaving_call: Maybe[int] = None
    """The position of a call whose success may take an exit."""
    repeat_memory: Maybe[int] = None
    """For how many steps a tool's failure counts as one of a series."""
