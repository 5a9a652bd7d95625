"""A run's state: what the fold makes of its journal."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, cast

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError
from typing_extensions import TypeVar

from .errors import AgentMismatch, RunNotFinished, explain
from .limits import Limits
from .table import AWAITING, FINISHED, WORKING, Reason, State

Json = dict[str, Any]
Content = str | list[Json]
Purpose = Literal["turn", "summary", "last-answer"]
Doubt = Literal["crash", "timeout", "unknown", "copied"]
Output = TypeVar("Output", default=str)

LAST_ANSWER = "A limit has been reached. Without using tools, give the best answer that you can from here."


class Setup(BaseModel):
    """What every request of a run repeats. It is saved once, because thinking is bound to it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    system: Content | None = None
    tools: list[Json] = []
    params: Json = {}
    idempotent: list[str] = []
    """The tools that were safe to repeat. Not sent."""


@dataclass(slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    @property
    def total_input_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def total_tokens(self) -> int:
        return self.total_input_tokens + self.output_tokens

    @property
    def cache_share(self) -> float:
        """The part of the input that was read from the prompt cache."""
        return self.cache_read_input_tokens / (self.total_input_tokens or 1)

    def add(self, other: "Usage", sign: int = 1) -> None:
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.cache_creation_input_tokens += sign * other.cache_creation_input_tokens
        self.cache_read_input_tokens += sign * other.cache_read_input_tokens


@dataclass(slots=True)
class Spent:
    """A sub-agent's totals so far."""

    usage: Usage
    cost: float | None
    cache_savings: float
    seconds: float


@dataclass(slots=True)
class Pending:
    """A call that waits for a person. A sub-agent's call has the id `<parent call>/<its own>`."""

    id: str
    name: str
    input: Any
    reason: Literal["approval", "in-doubt"]
    notes: tuple[str, ...] = ()
    """What people have sent since the model made the call. It reads them only after the call has ended."""


@dataclass(slots=True)
class Call:
    """A call of the latest reply. Its step and position identify it, since wire ids can repeat."""

    id: str
    name: str
    input: Any
    position: int
    idempotency_key: str
    block: Json
    status: Literal["queued", "gated", "started", "in-doubt", "suspended", "done"] = "queued"
    approved: bool = False
    edited: bool = False
    attempts: int = 0
    doubt: Doubt | None = None
    detail: str | None = None
    """Why it is in doubt, or why its sub-agent stopped."""
    retry_id: str | None = None
    result: Json | None = None
    child: str | None = None
    child_reason: Reason | None = None
    child_changed: bool = False
    """Its sub-agent has been decided since it last ran."""
    child_pending: tuple[Pending, ...] = ()
    child_spent: Spent | None = None

    @property
    def may_have_run(self) -> bool:
        return bool(self.attempts or self.doubt)

    @property
    def pending_id(self) -> str:
        """What people decide it by. Each doubt after a retry has its own, so that one decision cannot allow two."""
        return self.id if self.status == "gated" else self.retry_id or self.id


@dataclass(slots=True)
class Repeat:
    tool: str
    error_digest: str
    count: int
    step: int


@dataclass(slots=True)
class Sent:
    """A user message after the prompt."""

    id: str | None
    digest: str | None
    """Of its content, if it came with a resume."""
    is_aside: bool = False
    """It came from a process that had not called `run`, and so from no script."""


@dataclass(slots=True)
class Books:
    """What the fold remembers for the loop's sake. Not a stable interface."""

    nonce: str
    window: int
    clock: float
    submitted: bool = False
    woken: bool = False
    outage: bool = False
    redacted: bool = False
    has_deps: bool = False
    turn_began: int = 0
    answered: bool = False
    """The last reply that was kept ended its turn."""
    edges: dict[str, int] = field(default_factory=dict)
    """How often the run has gone from one state to another, as `"source dest"`."""
    # What people have asked for.
    pause_requested: bool = False
    held: bool = False
    """A pause met the run at rest, so no worker is to take it up."""
    cancel_requested: bool = False
    inbox: list[Content] = field(default_factory=list)
    has_news: bool = False
    follow_up: Content | None = None
    said: list[Content] = field(default_factory=list)
    last_answer: bool = False
    sent: list[Sent] = field(default_factory=list)
    asked_ids: dict[str, None] = field(default_factory=dict)
    """The ids of the calls that have waited for a person."""
    # Bounded tries, each reset by progress.
    api_errors: int = 0
    discards: int = 0
    invalid_answers: int = 0
    overflows: int = 0
    crashes: int = 0
    cut_at_tokens: int = 0
    repeats: list[Repeat] = field(default_factory=list)
    unsettled_keys: dict[str, str] = field(default_factory=dict)
    """The idempotency keys of calls whose outcome nobody learned, by a digest of the tool and its arguments."""
    format_1_keys: dict[str, str] = field(default_factory=dict)
    """The same, by the rule that gave their keys to calls saved in format 1: an exact repeat, and only one."""
    inherited_keys: dict[str, str] = field(default_factory=dict)
    """Those that a sub-agent began with."""
    abandoned_children: list[str] = field(default_factory=list)
    """Sub-agents that were given up halfway, and whose unsettled keys this run has yet to take over."""
    # The live context.
    measured_tokens: int = 0
    measured_messages: int = 0
    must_shrink: bool = False
    summary_cut: int | None = None
    summary_clip: int | None = None
    mid_turn: bool = False
    turn_abandoned: bool = False
    server_calls: list[str] = field(default_factory=list)
    container: str | None = None


class Run(BaseModel, Generic[Output]):
    """The state of a run at one point of its journal."""

    id: str
    agent: str | None = None
    parent: str | None = None
    state: State = AWAITING
    reason: Reason | None = None
    detail: str | None = None
    """One sentence on why the run stopped."""
    stop_details: Json | None = None
    text: str = ""
    """The text of the latest reply, whole or not."""
    steps: int = 0
    usage: Usage
    cost: float | None = 0.0
    """US dollars, sub-agents included; `None` once a model with no known price has answered."""
    cache_savings: float = 0.0
    seconds: float = 0.0
    created_at: float
    updated_at: float
    forked_from: str | None = None
    effects_after_fork: list[Json] = []
    """The non-idempotent calls that the original began after the step this run was forked from."""
    limits: Limits
    setup: Setup
    prompt: Content
    messages: list[Json]
    calls: list[Call] = []
    books: Books

    _parse: Callable[[str], Any] | None = PrivateAttr(default=None)
    _obstacle: str | None = PrivateAttr(default=None)
    """The way on, where the agent that returned the run knows better than the journal."""

    @property
    def at_rest(self) -> bool:
        return self.state not in WORKING

    @property
    def purpose(self) -> Purpose:
        """What the next request is for."""
        if self.books.summary_cut is not None:
            return "summary"
        return "last-answer" if self.books.last_answer else "turn"

    @property
    def unread(self) -> list[str]:
        """The messages that have been sent to the run, and that the model has not read yet."""
        from .history import describe_all

        return [describe_all(message) for message in self.books.inbox if message != LAST_ANSWER]

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for a person, those of sub-agents included."""
        found = []
        for call in self.calls:
            if call.status in ("gated", "in-doubt"):
                found.append(
                    Pending(
                        call.pending_id, call.name, call.input, "approval" if call.status == "gated" else "in-doubt"
                    )
                )
            found += [replace(inner, id=f"{call.id}/{inner.id}") for inner in call.child_pending]
        notes = self.unread if found else ()
        return [replace(pending, notes=(*notes, *pending.notes)) for pending in found]

    @property
    def notes(self) -> list[str]:
        """`unread`, with that of the sub-agents that wait for a person."""
        return list(dict.fromkeys([*self.unread, *(note for pending in self.pending for note in pending.notes)]))

    @property
    def output(self) -> Output:
        """The whole answer, as the agent's `output_type` if it has one."""
        if self.state != FINISHED:
            raise RunNotFinished(self.explain())
        try:
            return cast(Output, self._parse(self.text) if self._parse else self.text)
        except ValidationError as error:
            raise AgentMismatch(
                f"Run {self.id!r} answered for an earlier output_type, which does not fit today's: "
                f"{explain(error)}. Read run.text, or resume it with adopt=True and a message that asks again."
            ) from None

    def explain(self) -> str:
        """Where the run stands, why, and the way on."""
        from .readiness import explanation

        return explanation(self, self._obstacle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.__dict__ == other.__dict__

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in ("id", "state", "reason", "steps", "cost", "text")]

    def _repr_html_(self) -> str:
        from .notebook import to_html

        return to_html(self)
