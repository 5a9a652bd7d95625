"""A call to a tool, as the run holds it and as people see it."""

from dataclasses import dataclass
from typing import Any, Literal

from .call_table import Status
from .history import Content, Json
from .ruling import Maybe, UnlessEmpty
from .table import Reason
from .usage import Spent

Doubt = Literal["crash", "timeout", "unknown", "copied"]
PendingReason = Literal["approval", "in-doubt", "waiting"]
PENDING_REASONS: dict[Status, PendingReason] = {"gated": "approval", "in-doubt": "in-doubt", "waiting": "waiting"}


@dataclass(frozen=True, slots=True)
class WaitTerms:
    """A `Wait`, as it is saved."""

    key: Maybe[str] = None
    timeout: Maybe[float] = None
    question: Maybe[str] = None
    answer_schema: Maybe[Json] = None
    is_sleep: UnlessEmpty[bool] = False
    """Its timeout is its purpose, and no error."""
    is_hooked: UnlessEmpty[bool] = False
    """The result hooks must see its answer before the model does."""


@dataclass(slots=True)
class Pending:
    """A call that waits for a person, a signal or a time."""

    id: str
    """What to decide it by. A sub-agent's call has the id `<parent call>/<its own>`."""
    name: str
    input: Any
    reason: PendingReason
    notes: tuple[str, ...] = ()
    """What people have sent since the model made the call. It reads them only after the call has ended."""
    deadline: float | None = None
    """The Unix time at which it times out."""
    key: str | None = None
    """That of the signal which ends it."""
    question: str | None = None
    answer_schema: Json | None = None
    """The JSON schema that an answer or a signal must fit."""

    @property
    def choices(self) -> list[Any] | None:
        """The answers that it takes, if they are a fixed few."""
        schema = self.answer_schema or {}
        if schema.get("type") == "boolean" and "const" not in schema:
            return [True, False]
        return [schema["const"]] if "const" in schema else schema.get("enum")


@dataclass(slots=True)
class Call:
    """A call of the latest reply. Its step and position identify it, since wire ids can repeat."""

    id: str
    name: str
    input: Any
    """The model's arguments, or a person's or a hook's in their place."""
    position: int
    idempotency_key: str
    block: Json
    """The `tool_use` block, as the model sent it."""
    status: Status = "queued"
    is_hooked: bool = False
    """The call hooks have had their say on these arguments."""
    is_hooks_edit: bool = False
    approved: bool = False
    edit_notice: str | None = None
    """If the arguments were changed: what to tell the model, with `{arguments}` where they go."""
    attempts: int = 0
    began_unsafe: bool = False
    """It may have run before the run adopted a set-up in which its tool is idempotent."""
    is_copied: bool = False
    """It was open when the run was forked or loaded, so the original may run it too."""
    doubt: Doubt | None = None
    """Why it was last in doubt."""
    detail: str | None = None
    """A sentence on that, or on why its sub-agent stopped."""
    retry_id: str | None = None
    deadline: float | None = None
    """While it is gated or waiting: the Unix time at which it times out."""
    approval_timeout: float | None = None
    wait: WaitTerms | None = None
    answer: Content | None = None
    """While the hooks have yet to see it."""
    result: Json | None = None
    """The `tool_result` block, once it is done."""
    child: str | None = None
    """The id of its sub-agent's run."""
    child_reason: Reason | None = None
    child_changed: bool = False
    """Its sub-agent has been decided since it last ran."""
    child_pending: tuple[Pending, ...] = ()
    child_spent: Spent | None = None
    """What the run has been charged for its sub-agent so far."""

    @property
    def may_have_run(self) -> bool:
        return bool(self.attempts or self.doubt)

    @property
    def pending_id(self) -> str:
        """What people decide it by. Each doubt after a retry has its own, so that one decision cannot allow two."""
        return self.id if self.status == "gated" else self.retry_id or self.id

    @property
    def deadlines(self) -> list[float]:
        """Its own, or its sub-agent's."""
        if self.deadline:
            return [self.deadline]
        return [pending.deadline for pending in self.child_pending if pending.deadline]

    @property
    def pending(self) -> Pending | None:
        """As people see it, if it waits for anything from outside."""
        reason = PENDING_REASONS.get(self.status)
        if reason is None:
            return None
        wait = self.wait or WaitTerms()
        terms = (self.deadline, wait.key, wait.question, wait.answer_schema)
        return Pending(self.pending_id, self.name, self.input, reason, (), *terms)
