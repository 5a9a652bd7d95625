"""A run's state: what the fold makes of its journal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, cast

from pydantic import BaseModel, ConfigDict, PrivateAttr
from typing_extensions import TypeVar

from .errors import RunNotFinished
from .limits import Limits
from .table import AWAITING, FINISHED, WORKING, Reason, State

Json = dict[str, Any]
Content = str | list[Json]
Purpose = Literal["turn", "summary", "last-answer"]
Doubt = Literal["crash", "timeout", "unknown", "copied"]
Output = TypeVar("Output", default=str)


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
    result: Json | None = None
    child: str | None = None
    child_reason: Reason | None = None
    child_changed: bool = False
    """Its sub-agent has been decided since it last ran."""
    child_pending: tuple[Pending, ...] = ()
    child_spent: Spent | None = None


@dataclass(slots=True)
class Repeat:
    tool: str
    error_digest: str
    count: int
    step: int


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
    turn_began: int = 0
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
    # Bounded tries, each reset by progress.
    api_errors: int = 0
    discards: int = 0
    invalid_answers: int = 0
    overflows: int = 0
    cut_at_tokens: int = 0
    repeats: list[Repeat] = field(default_factory=list)
    unsettled_keys: dict[str, str] = field(default_factory=dict)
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


WAYS_ON = {
    "approval": "Approve or deny each call in `pending`, then resume",
    "in-doubt": "Find out what happened, resolve each call in `pending`, then resume",
    "requested": "Resume it",
    "context": "Fork it before the oversized step, or adopt a model with a larger window",
    "api-error": "Resume it once the cause is gone",
    "refusal": "Resume it with a new message, or adopt another model",
    "protocol": "Resume it to ask again",
    "invalid-output": "Resume it to ask again",
    "cancelled": "Resume it with a new message",
}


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
    def pending(self) -> list[Pending]:
        """The calls that wait for a person, those of sub-agents included."""
        found = []
        for call in self.calls:
            if call.status in ("gated", "in-doubt"):
                found.append(
                    Pending(call.id, call.name, call.input, "approval" if call.status == "gated" else "in-doubt")
                )
            found += [Pending(f"{call.id}/{p.id}", p.name, p.input, p.reason) for p in call.child_pending]
        return found

    @property
    def output(self) -> Output:
        """The whole answer, as the agent's `output_type` if it has one."""
        if self.state != FINISHED:
            raise RunNotFinished(self.explain())
        return cast(Output, self._parse(self.text) if self._parse else self.text)

    @property
    def way_on(self) -> str:
        if self.reason is None:
            return "Resume it with a message to go on" if self.at_rest else "Resume it unless it is still live"
        return WAYS_ON.get(self.reason) or f"Resume it with a higher {self.reason.replace('-', '_')}"

    def explain(self) -> str:
        """Where the run stands, why, and the way on."""
        reason = f" ({self.reason})" if self.reason else ""
        detail = f": {self.detail.rstrip('.')}" if self.detail else ""
        return f"Run {self.id!r} is {self.state}{reason}{detail}. {self.way_on}."

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.__dict__ == other.__dict__

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in ("id", "state", "reason", "steps", "cost", "text")]

    def _repr_html_(self) -> str:
        from .notebook import to_html

        return to_html(self)
