"""What a run remembers for the loop's sake, in small parts. Only the fold changes them, and none is a stable interface.

No part grows with the length of the run, since every snapshot holds them all.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .history import Content, Json


@dataclass(slots=True)
class Origin:
    """How this copy of the run came to be."""

    nonce: str
    """Random, and new in each copy. Idempotency keys begin with it."""
    has_deps: bool = False
    """Its tools have been given `deps`, so it must not go on without."""
    redacted: bool = False
    """It was loaded from a redacted export."""
    data_digest: str | None = None
    """Of the data that it was started with."""
    history_digest: str | None = None
    """And of the history."""


@dataclass(slots=True)
class Progress:
    """How far the run has come."""

    clock: float
    """The time up to which its work has been counted."""
    seq: int = 1
    """The number of its latest event."""
    edges: dict[str, int] = field(default_factory=dict)
    """How often it has gone from one state to another, by `"source dest"`."""


@dataclass(slots=True)
class Steering:
    """What people have asked of the run's drivers."""

    submitted: bool = False
    """Workers drive it."""
    requeued: bool = False
    """A worker is to try it again, whatever stopped it."""
    held: bool = False
    """A pause met it at rest, so no worker is to take it up."""
    is_idle_copy: bool = False
    """It is a fork or a load that nobody has resumed yet, so no worker is to take it up either."""
    pause_requested: bool = False
    cancel_requested: bool = False


class Queued(NamedTuple):
    """A message on its way to the model."""

    content: Content
    from_user: bool = True
    """Otherwise it is the engine's request for a last answer."""
    note: int | None = None
    """For one that was sent with no agent code, and that no hook has changed: the number of its event."""


@dataclass(slots=True)
class Inbox:
    """The user's messages after the prompt."""

    queued: list[Queued] = field(default_factory=list)
    has_news: bool = False
    """Something has come since the run stopped that makes it worth asking the model again."""
    latest_seq: int = 0
    """The event that brought the latest message."""
    follow_up: Content | None = None
    """The message of the latest resume, until it has been answered."""
    follow_up_seq: int = 0
    opening: Content | None = None
    """What a compacted history opens with, if that is not the prompt: an earlier message, or a repaired one."""
    quotes: list[Content] = field(default_factory=list)
    """Messages that the model has read. A compacted history repeats them word for word."""

    @property
    def from_user(self) -> list[Content]:
        return [message.content for message in self.queued if message.from_user]

    @property
    def asks_last_answer(self) -> bool:
        return not all(message.from_user for message in self.queued)

    def receive(self, content: Content, seq: int, is_note: bool = False) -> None:
        self.queued.append(Queued(content, note=seq if is_note else None))
        self.latest_seq = seq
        self.has_news = True


@dataclass(slots=True)
class Turn:
    """The model's work on the user's latest request."""

    began: int = 0
    """The run's steps before it. `max_steps` counts from here."""
    answered: bool = False
    """The last reply that was kept ended it."""
    unfinished: bool = False
    """The API paused it, and takes the history back with no new user message."""
    abandoned: bool = False
    """It was refused or cancelled."""
    last_answer: bool = False
    """The model owes an answer without tools."""
    server_calls: list[str] = field(default_factory=list)
    """The ids of the calls to the API's own tools that have no result yet."""
    container: str | None = None
    """The id of the container in which those tools run."""


@dataclass(slots=True)
class Leaving:
    """A call that can take an exit has succeeded. Nothing else happens until the run has moved, or stayed."""

    id: str
    """What a person decides the move by."""
    call_id: str
    idempotency_key: str
    after: str | None = None
    """The call's tool, unless it was `move_to`."""
    result: Content | None = None
    """Unless it was withheld."""
    to: str | None = None
    """Where the model asked to go, or the exit that needs approval."""
    status: Literal["undecided", "gated", "approved"] = "undecided"
    approval_timeout: float | None = None
    deadline: float | None = None
    """While it is gated: the Unix time at which it times out."""


@dataclass(slots=True)
class Course:
    """The run's way through its phases."""

    entered_at: int = 0
    """The run's steps when it entered its phase."""
    left: str | None = None
    """The phase before."""
    leaving: Leaving | None = None
    held_at: int | None = None
    """A step in which an exit may have been earned, but was denied or could not be decided."""
    is_announced: bool = True
    """The history tells the model where the run stands."""
    notice: Json | None = None
    """The latest message that did."""
    remark: str = ""
    """For the next one."""
    is_plain: bool = False
    """The endpoint has refused system messages."""
    moves: dict[str, dict[str, int]] = field(default_factory=dict)
    """How often it has gone from each phase to each other."""


@dataclass(slots=True)
class Window:
    """How full the model's context window is."""

    size: int
    """In tokens: the price list's figure, as the API has since corrected it."""
    measured_tokens: int = 0
    measured_messages: int = 0
    """The API's last count, above, covers this many messages."""
    must_shrink: bool = False
    """The API has refused the history as it is."""
    summary_cut: int | None = None
    """The next request asks for a summary of this many messages."""
    summary_clip: int | None = None
    """And cuts each of their texts to this many characters."""
    summary_request: str = ""
    """The words that ask for it, with `{words}` where its length goes."""
    rewrites: int = 0
    """How often the history has been replaced rather than added to."""

    def measure(self, tokens: int, messages: int) -> None:
        self.measured_tokens = tokens
        self.measured_messages = messages

    def forget_summary(self) -> None:
        self.summary_cut = None
        self.summary_clip = None
        self.summary_request = ""


@dataclass(slots=True)
class Repeat:
    """One tool failing in one way."""

    tool: str
    error_digest: str
    count: int
    """In how many steps."""
    step: int
    """The last of them."""


@dataclass(slots=True)
class Tries:
    """Counts of what has gone wrong since the run last made progress. A bound on each ends every loop."""

    api_errors: int = 0
    discards: int = 0
    invalid_answers: int = 0
    overflows: int = 0
    late_pauses: int = 0
    """Times that the API has paused a last answer, to which no limit applies."""
    crashes: int = 0
    repeats: list[Repeat] = field(default_factory=list)
    cut_at_tokens: int = 0
    """The `max_tokens` at which the last reply was cut."""
    outage: bool = False
    """The last API error was one that time may mend."""

    def start_afresh(self) -> None:
        self.api_errors = 0
        self.discards = 0
        self.invalid_answers = 0
        self.overflows = 0
        self.late_pauses = 0


@dataclass(slots=True)
class EarlierCalls:
    """What later calls must know of those that are closed."""

    unsettled_keys: dict[str, str] = field(default_factory=dict)
    """The idempotency keys of calls whose outcome nobody learned, by a digest of the tool and its arguments."""
    inherited_keys: dict[str, str] = field(default_factory=dict)
    """Those that a sub-agent began with."""
    abandoned_children: list[str] = field(default_factory=list)
    """Sub-agents that were given up halfway, and whose unsettled keys this run has yet to take over."""
    shown_ids: dict[str, None] = field(default_factory=dict)
    """The ids of the calls that have waited for a person, as an ordered set."""
