"""A call to a tool, as the run holds it and as people see it."""

from dataclasses import dataclass
from typing import Any, Literal

from .call_table import Status
from .history import Json
from .table import Reason
from .usage import Spent

Doubt = Literal["crash", "timeout", "unknown", "copied"]


@dataclass(slots=True)
class Pending:
    """A call that waits for a person."""

    id: str
    """What to decide it by. A sub-agent's call has the id `<parent call>/<its own>`."""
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
    doubt: Doubt | None = None
    """Why it was last in doubt."""
    detail: str | None = None
    """A sentence on that, or on why its sub-agent stopped."""
    retry_id: str | None = None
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
