"""The journal's events, in three kinds.

A `Plan` is what the planner chose to do next. It is dropped and made again if someone else wrote first.
A `Control` event comes from outside, and anyone may append one without owning the run.
The rest say what happened, and are never dropped.

A field that has been released keeps its meaning for good. A new one is optional, and its absence means what was done
before it.
"""

from dataclasses import dataclass
from typing import Final, Literal

from pydantic import ConfigDict, Field

from .call import Doubt, Pending, WaitTerms
from .data import Change
from .errors import IllegalTransition
from .history import Content, Json
from .lazy import LazyModel
from .limits import Limits
from .ruling import RowTaken, Ruling, UnlessEmpty
from .run_state import RunState, Setup
from .table import Reason
from .usage import Spent, Usage, billed_usage, context_tokens

FORMAT: Final = 2


class Event(LazyModel):
    """One entry of a journal."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    type: str
    v: Literal[1, 2] = FORMAT
    """The format. The fold takes only this release's; `journal/format_1.py` brings older events up to it."""
    at: float = Field(default=0.0, ge=0, lt=2**34)
    """Unix time, set when the event is recorded."""
    ruling: Ruling = Field(default_factory=Ruling)
    """Set then too."""

    @property
    def row(self) -> RowTaken:
        """For the events that always take one."""
        if self.ruling.row is None:
            raise IllegalTransition(f"'{self.type}' names no row of the table")
        return self.ruling.row


class Plan(Event):
    """The planner's choice."""


class Control(Event):
    """It comes from outside the run's driver."""

    by: str | None = None


class AboutCall(Event):
    """It concerns the call at `position` in the reply of `step`."""

    step: int = Field(ge=0, lt=2**31)
    position: int = Field(ge=0)


class Started(Event):
    """The first event of every run."""

    type: Literal["started"] = "started"
    run_id: str
    agent: str | None = None
    parent: str | None = None
    submitted: bool | None = None
    """Workers drive this run."""
    nonce: str
    window: int = Field(gt=0)
    """The model's context window, in tokens."""
    limits: Limits
    setup: Setup
    prompt: Content
    replaced: bool | None = None
    """A hook gave this prompt in place of the caller's."""
    history: list[Json] | None = None
    """Messages from before the run, which come before its prompt."""
    data: Json | None = None
    tags: dict[str, str] | None = None
    has_deps: bool | None = None
    unsettled_keys: dict[str, str] | None = None
    """For a sub-agent: the idempotency keys of calls in its family whose outcome nobody learned."""


class Resumed(Event):
    """A driver took the run. Calls that an earlier driver left running are now in doubt."""

    type: Literal["resumed"] = "resumed"
    agent_limits: Limits | None = None
    """The limits of a script that was run again. They replace the saved ones."""
    limits: Json | None = None
    message: Content | None = None
    message_id: str | None = None
    replaced: bool | None = None
    """A hook gave this message in place of the caller's."""
    aside: bool | None = None
    """The message came from a process that had not called `run`, and so from no script."""
    begins_turn: bool | None = None
    """A message that was sent while the run was capped counts as this one's own would."""
    last_answer: bool | None = None
    """True asks for one, and false calls off one that is still owed."""
    has_deps: bool | None = None
    window: int | None = Field(default=None, gt=0)
    """For a run that did not fit: it forgets that and tries this window again, since the endpoint may have changed."""
    crashes: int | None = None
    """Where nobody is watching: how many drivers in a row have died with no progress."""
    unsettled_keys: dict[str, str] | None = None
    """Those of the sub-agents that the run has given up."""


class Adopted(Event):
    """The run moves to its agent's present set-up."""

    type: Literal["adopted"] = "adopted"
    setup: Setup
    window: int = Field(gt=0)
    dropped_thinking: int
    """How many thinking blocks were bound to the old one."""
    drops_notices: bool | None = None
    """The system messages in the history go, since they name the old one's tools."""


class Replied(Event):
    """The model's whole reply, as wire JSON."""

    type: Literal["replied"] = "replied"
    message: Json
    seconds: float
    cost: float | None = None
    cache_savings: float | None = None
    max_tokens: int | None = None
    """The limit that its request was sent with. The run's may have changed since."""
    invalid: str | None = None
    """Why the reply's text is not a valid typed answer."""
    replaced: bool | None = None
    """A hook gave this text in place of the model's."""
    blocked: str | None = None
    """Why a hook took its text out."""
    declined: Usage | None = None
    """What was billed for the attempts of models that refused before a fallback answered."""
    estimated_tokens: int | None = Field(default=None, gt=0)
    """The size of the context with this reply in it, where its usage does not say."""

    @property
    def usage(self) -> Usage:
        """All that was billed for it."""
        usage = billed_usage(self.message)
        if self.declined:
            usage.add(self.declined)
        return usage

    def output_limit(self, run: RunState) -> int:
        return self.max_tokens or run.limits.max_tokens

    @property
    def context_tokens(self) -> int:
        return self.estimated_tokens or context_tokens(self.message)

    @property
    def kept(self) -> list[Json]:
        """Its blocks as they enter the history, if its row lets them."""
        return self.message["content"] if self.ruling.kept is None else self.ruling.kept


@dataclass(slots=True)
class Repair:
    """A change to the history."""

    edits: Json
    """New values by their paths in the messages, such as `2.content.0`."""
    drops_thinking: bool
    drops_notices: UnlessEmpty[bool] = False
    """The system messages go, and the run's phases are announced in plain text from now on."""


class RequestFailed(Event):
    """No reply came."""

    type: Literal["request-failed"] = "request-failed"
    kind: Literal["passing", "lasting", "too-long", "container", "repairable"]
    error: str
    request_id: str | None = None
    retry_in: float | None = None
    """Seconds until the next try, if there is to be one."""
    tokens: int | None = Field(default=None, gt=0)
    """For a prompt that was too long: its size, as the API gave it or as estimated."""
    window: int | None = Field(default=None, gt=0)
    spent: Spent | None = None
    """For a stream that broke off: what it had used."""
    repair: Repair | None = None
    """What is done to the history before the next try."""


class RequestDropped(Event):
    """The driver hung up, because it was stopped or the run's time was up."""

    type: Literal["request-dropped"] = "request-dropped"
    spent: Spent | None = None
    text: str | None = None
    """As much of the reply as had been streamed."""


class Outcome(AboutCall):
    """It brings a call's result."""

    content: Content
    is_error: bool | None = None
    seconds: float | None = None
    traceback: str | None = None
    original: str | None = None
    """The whole text of a result that was cut."""
    replaced: bool | None = None
    """A hook gave this content in place of the tool's, or blocked it."""
    withheld: bool | None = None
    """The tool succeeded, and the error says only that its result cannot be given."""
    changes: list[Change] | None = None
    """To the run's data."""

    @property
    def has_succeeded(self) -> bool:
        return not self.is_error or bool(self.withheld)


class CallReturned(Outcome):
    """The tool returned or raised, or the sub-agent came to an end."""

    type: Literal["call-ended"] = "call-ended"
    spent: Spent | None = None
    key_changes: dict[str, str | None] | None = None
    """The unsettled keys that a sub-agent leaves, and as null those that it was lent and has used."""


class BeginsWait(AboutCall):
    """The tool is over, and its result is to come from outside."""

    terms: WaitTerms
    seconds: float | None = None
    changes: list[Change] | None = None


class CallWaited(BeginsWait):
    """The tool returned a `Wait`."""

    type: Literal["call-waited"] = "call-waited"


class AnswerPassed(Plan, Outcome):
    """The result hooks have seen the answer to a wait, and this is what the model gets."""

    type: Literal["answer-passed"] = "answer-passed"


class CallDoubted(AboutCall):
    """The tool ended in a way that does not show whether it took effect."""

    type: Literal["call-doubted"] = "call-doubted"
    doubt: Doubt
    error: str
    seconds: float
    traceback: str | None = None


class CallWithdrawn(AboutCall):
    """An interrupt came between saving the start and calling the tool, so the tool never ran."""

    type: Literal["call-withdrawn"] = "call-withdrawn"


class CallSuspended(AboutCall):
    """A sub-agent came to rest without an answer, and can go on later."""

    type: Literal["call-suspended"] = "call-suspended"
    reason: Reason | None = None
    detail: str | None = None
    pending: tuple[Pending, ...] = ()
    spent: Spent | None = None


class CallGated(Plan, AboutCall):
    """The call waits for approval."""

    type: Literal["call-gated"] = "call-gated"
    error: str | None = None
    """Why the approval predicate gave no answer."""
    hooked: bool | None = None
    """Call hooks have passed it. Otherwise any that a deploy brings are asked before it runs."""
    timeout: float | None = None


class CallEdited(Plan, AboutCall):
    """A hook has replaced the call's arguments."""

    type: Literal["call-edited"] = "call-edited"
    input: Json


class CallDispatched(Plan, AboutCall):
    """The tool may run as soon as this is saved."""

    type: Literal["call-started"] = "call-started"
    child: str | None = None


class CallRefused(Plan, AboutCall):
    """The model gets an error without the tool being run (again)."""

    type: Literal["call-refused"] = "call-refused"
    error: str
    barred: bool | None = None
    """A phase, a guard or a hook stopped it, which says nothing of its tool's health."""


class Moved(Plan):
    """The run takes an exit of `phase`."""

    type: Literal["moved"] = "moved"
    phase: str
    to: str
    after: str | None = None
    """The tool whose success took it, unless that was `move_to`."""
    window: int | None = Field(default=None, gt=0)
    """That of the next phase's model, if it is another."""


class Stayed(Plan):
    """A call that could have taken an exit has succeeded, and no guard held."""

    type: Literal["stayed"] = "stayed"
    error: str | None = None
    """Why a guard gave no answer."""


class ExitGated(Plan):
    """The move waits for approval."""

    type: Literal["exit-gated"] = "exit-gated"
    to: str
    timeout: float | None = None


class Announced(Plan):
    """A notice of the run's phase enters the history."""

    type: Literal["announced"] = "announced"


class NoteReplaced(Plan):
    """A hook has replaced or blocked the unread message that the event numbered `note` brought."""

    type: Literal["note-replaced"] = "note-replaced"
    note: int
    message: Content


class Delivered(Plan):
    """The waiting user messages enter the history."""

    type: Literal["delivered"] = "delivered"
    begins_turn: bool | None = None
    """The run had answered or given up, so steps are counted from here."""


class SummaryPlanned(Plan):
    """The next request asks for a summary of `messages[:cut]`, with texts cut to `clip` characters."""

    type: Literal["summary-planned"] = "summary-planned"
    cut: int = Field(gt=0)
    clip: int | None = None


class Repaired(Plan):
    """The history is changed before a request, since the API is known to refuse it as it is."""

    type: Literal["repaired"] = "repaired"
    why: str
    repair: Repair


class Stopped(Plan):
    """The run comes to rest for a reason other than a reply or a failed request."""

    type: Literal["stopped"] = "stopped"
    reason: Reason
    detail: str | None = None


class Approved(Control, AboutCall):
    """A gated call may run, with `input` in place of its own arguments if that is given."""

    type: Literal["approved"] = "approved"
    input: Json | None = None


class Denied(Control, AboutCall):
    """A gated call is closed with an error."""

    type: Literal["denied"] = "denied"
    why: str | None = None


class ExitDecided(Control):
    """A person approved or denied the move to a phase."""

    type: Literal["exit-decided"] = "exit-decided"
    to: str
    approved: bool
    why: str | None = None
    timed_out: bool | None = None
    """Nobody did, and that denies it."""


class Resolved(Control, Outcome):
    """A person supplied the outcome of a call in doubt."""

    type: Literal["resolved"] = "resolved"


class RetryAllowed(Control, AboutCall):
    """A person, or its tool's `reconcile`, let a call in doubt run again."""

    type: Literal["retry-allowed"] = "retry-allowed"
    next_id: str | None = None
    """The id under which it waits if it falls into doubt again."""


class EndedLate(Control, Outcome):
    """A tool returned after the loop had stopped waiting for it, or its `reconcile` found what it had given."""

    type: Literal["ended-late"] = "ended-late"
    attempt: int


class WaitedLate(Control, BeginsWait):
    """The same, where that was a `Wait`."""

    type: Literal["waited-late"] = "waited-late"
    attempt: int


class Answered(Control, Outcome):
    """An answer or a signal ended a wait."""

    type: Literal["answered"] = "answered"
    is_signal: bool | None = None

    @property
    def is_for_hooks(self) -> bool:
        """They have yet to see it, so it is not the call's result."""
        return any(row.dest == "answered" for row in self.ruling.call_rows)


class TimedOut(Control, Outcome):
    """A wait or an approval reached its deadline."""

    type: Literal["timed-out"] = "timed-out"


class ChildChanged(Control):
    """Someone decided a sub-agent's call; these still wait."""

    type: Literal["child-changed"] = "child-changed"
    child: str
    pending: tuple[Pending, ...]


class PauseRequested(Control):
    """The driver is to stop once what is under way has ended."""

    type: Literal["pause-requested"] = "pause-requested"


class CancelRequested(Control):
    """The driver is to call the run off."""

    type: Literal["cancel-requested"] = "cancel-requested"
    withdrawn: int | None = None
    """How many unread messages it withdrew."""


class LimitsChanged(Control):
    """Someone set the limits that it names."""

    type: Literal["limits-changed"] = "limits-changed"
    limits: Json
    held: bool | None = None
    """A pause still keeps the workers from the run."""


class Requeued(Control):
    """Someone handed the run to the workers."""

    type: Literal["requeued"] = "requeued"


class Noted(Control):
    """Someone sent a user message without resuming the run."""

    type: Literal["noted"] = "noted"
    message: Content
    message_id: str | None = None
    held: bool | None = None
    """A pause still keeps the workers from the run."""


class Copied(Control):
    """The journal so far came from another run or store, which may have gone on."""

    nonce: str
    parent: str | None = None


class Loaded(Copied):
    """It came from an export."""

    type: Literal["loaded"] = "loaded"
    redacted: bool


class Forked(Copied):
    """It came from another run of this store, and goes on as `run_id`."""

    type: Literal["forked"] = "forked"
    run_id: str
    effects: list[Json]
    """The non-idempotent calls that the original made after this point."""
    results: dict[int, Content] | None = None
    """New results for the last step's calls, by position."""


AnyEvent = (
    Started | Resumed | Adopted | Replied | RequestFailed | RequestDropped | CallReturned | CallDoubted | CallSuspended
    | CallWithdrawn | CallGated | CallDispatched | CallRefused | Delivered | SummaryPlanned | Repaired | Stopped
    | CallEdited | NoteReplaced | Moved | Stayed | ExitGated | Announced | ExitDecided
    | CallWaited | WaitedLate | Answered | AnswerPassed | TimedOut
    | Approved | Denied | Resolved | RetryAllowed | EndedLate | ChildChanged
    | PauseRequested | CancelRequested | LimitsChanged | Requeued | Noted | Loaded | Forked
)  # fmt: skip
