"""What the fold makes of a journal."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from .call import Call, Pending
from .errors import IllegalTransition
from .history import Content, Json, describe_all
from .limits import Limits
from .parts import Course, EarlierCalls, Inbox, Origin, Progress, Steering, Tries, Turn, Window
from .phase_table import MOVE_TO, PhaseTable, SavedPhase
from .ruling import Maybe
from .table import AWAITING, WORKING, Reason, State
from .usage import Usage

Purpose = Literal["turn", "summary", "last-answer"]


class Setup(BaseModel):
    """What every request of a run repeats. It is saved once, because thinking is bound to it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    system: Content | None = None
    tools: list[Json] = []
    params: Json = {}
    idempotent: list[str] = []
    """The tools that were safe to repeat. Not sent."""
    phase_table: Maybe[PhaseTable] = None

    @property
    def models(self) -> list[str]:
        """Each that may be asked, in any phase."""
        phases = self.phase_table.phases.values() if self.phase_table else ()
        return list(dict.fromkeys([self.model, *(phase.model for phase in phases if phase.model)]))

    def model_in(self, phase: str | None) -> str:
        """Without a phase, in the first."""
        table = self.phase_table
        return (table and table.phases[phase or table.start].model) or self.model

    @property
    def answer_format(self) -> Json | None:
        """The format that the model's answers are held to, if they are typed."""
        found: Json | None = (self.params.get("output_config") or {}).get("format")
        return found

    def definition_of(self, name: str) -> Json:
        """Empty if there is no such tool."""
        return next((tool for tool in self.tools if tool.get("name") == name), {})


class RunState(BaseModel):
    """A run at one point of its journal. Users meet it as `Run`, which adds the answer and the explanations."""

    model_config = ConfigDict(defer_build=True)

    id: str
    agent: str | None = None
    """The name of the agent that started it."""
    parent: str | None = None
    """For a sub-agent: the id of the run that called it."""
    state: State = AWAITING
    phase: str | None = None
    """Where the user's own process stands, if the agent has phases."""
    reason: Reason | None = None
    """Why it is paused, capped or failed."""
    detail: str | None = None
    """One sentence on that."""
    stop_details: Json | None = None
    """The API's own account of a refusal."""
    text: str = ""
    """The text of the latest reply, whole or not."""
    steps: int = 0
    """Replies from the model so far."""
    usage: Usage = Field(default_factory=Usage)
    cost: float | None = 0.0
    """US dollars, sub-agents included; `None` once a model with no known price has answered."""
    cache_savings: float = 0.0
    """US dollars that the prompt cache has saved."""
    seconds: float = 0.0
    """Working time. Rests do not count."""
    created_at: float
    updated_at: float
    forked_from: str | None = None
    effects_after_fork: list[Json] = []
    """The non-idempotent calls that the original began after the step this run was forked from."""
    limits: Limits
    setup: Setup
    prompt: Content
    messages: list[Json]
    """The live context, as wire JSON."""
    data: Json = {}
    """The run's own mapping, which the model does not see."""
    tags: dict[str, str] = {}

    # The loop's own bookkeeping.
    calls: list[Call] = []
    origin: Origin
    progress: Progress
    steering: Steering
    window: Window
    earlier: EarlierCalls
    inbox: Inbox = Field(default_factory=Inbox)
    turn: Turn = Field(default_factory=Turn)
    tries: Tries = Field(default_factory=Tries)
    course: Course = Field(default_factory=Course)

    @property
    def at_rest(self) -> bool:
        """Whether it is paused, finished, capped or failed."""
        return self.state not in WORKING

    @property
    def model(self) -> str:
        """The model that answers now."""
        return self.setup.model_in(self.phase)

    @property
    def phase_table(self) -> PhaseTable:
        """For a run that is in a phase."""
        if self.setup.phase_table is None:
            raise IllegalTransition("the run has no phases")
        return self.setup.phase_table

    @property
    def saved_phase(self) -> SavedPhase:
        """For a run that is in a phase."""
        return self.phase_table.phases[self.phase or ""]

    @property
    def phase_just_left(self) -> str | None:
        """The phase of the latest reply, if the run has moved since."""
        return self.course.left if self.course.entered_at == self.steps else None

    @property
    def hides_tools(self) -> bool:
        """Whether the model is shown only the tools of its phase."""
        return self.phase is not None and self.phase_table.hides_tools and not self.course.is_plain

    @property
    def purpose(self) -> Purpose:
        """What the next request is for."""
        if self.window.summary_cut is not None:
            return "summary"
        return "last-answer" if self.turn.last_answer else "turn"

    @property
    def unread(self) -> list[str]:
        """The messages that have been sent to the run, and that the model has not read yet."""
        return [describe_all(content) for content in self.inbox.from_user]

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for a person, a signal or a time, in sub-agents too. An exit waits as a `move_to`."""
        found = []
        if (leaving := self.course.leaving) and leaving.status == "gated":
            found.append(Pending(leaving.id, MOVE_TO, {"phase": leaving.to}, "approval", deadline=leaving.deadline))
        for call in self.calls:
            if pending := call.pending:
                found.append(pending)
            found += [replace(inner, id=f"{call.id}/{inner.id}") for inner in call.child_pending]
        notes = self.unread if found else ()
        return [replace(pending, notes=(*notes, *pending.notes)) for pending in found]

    @property
    def notes(self) -> list[str]:
        """`unread`, with that of the sub-agents that wait for a person."""
        return list(dict.fromkeys([*self.unread, *(note for pending in self.pending for note in pending.notes)]))


BOOKKEEPING = {"calls", "origin", "progress", "steering", "window", "earlier", "inbox", "turn", "tries", "course"}
