"""A conversation as its user saw it: whole, whatever has been compacted, and with none of the engine's own words."""

from dataclasses import dataclass
from typing import Any, Literal

from ...states import events as ev
from ...states import history
from ...states.fold import Moment
from ...states.run import Run
from .updates import is_shown


@dataclass(frozen=True, slots=True)
class Said:
    """One thing that the user or the model said."""

    role: Literal["user", "assistant"]
    text: str
    is_cut: bool = False
    """It is an answer that was stopped, or that reached `max_tokens`."""


class Transcript:
    def __init__(self) -> None:
        self._lines: list[Said] = []
        self._unread: list[str] = []
        self._is_summary = False

    @property
    def lines(self) -> list[Said]:
        return [*self._lines, *(Said("user", text) for text in self._unread)]

    def follow(self, moment: Moment, run: Run[Any]) -> None:
        event = moment.event
        wait = moment.call.wait if moment.call else None
        match event:
            case ev.Started():
                for message in run.messages:
                    self._add(Said(message["role"], history.text_of(message["content"])))
            case ev.Delivered():
                for text in self._unread:
                    self._add(Said("user", text))
            case ev.Replied() if is_shown(event) and not self._is_summary:
                self._add(Said("assistant", history.text_of(event.message["content"]), event.row.handling is None))
            case ev.RequestDropped(text=str() as text):
                self._add(Said("assistant", text, is_cut=True))
            case ev.BeginsWait() if wait and wait.question and event.ruling.call_rows:
                self._add(Said("assistant", wait.question))
            case ev.Answered(is_for_hooks=False) | ev.AnswerPassed(is_error=None) if wait and wait.question:
                self._add(Said("user", history.describe_all(event.content)))
        self._unread = run.unread
        self._is_summary = run.purpose == "summary"

    def _add(self, said: Said) -> None:
        if said.role == "assistant" and self._lines and self._lines[-1].is_cut:  # It was asked for again.
            self._lines.pop()
        if said.text.strip():
            self._lines.append(said)
