"""Printing a run event by event, with its sub-agents."""

import textwrap
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ..engine.journal.reader import moments
from ..engine.runs.api import Runs
from ..engine.runs.updates import call_ended
from ..states import events as ev
from ..states import history
from ..states.errors import RunNotFound
from ..states.fold import Moment
from ..states.run import Run
from ..states.table import FINISHED
from .descriptions import describe_event, other_model, user_words
from .formats import duration, money, shorten
from .terminal import DIM, say

SHOWN_CHARS = 300


class Timeline:
    """What `stateloop show` prints. With `full`, long texts are not shortened."""

    def __init__(self, runs: Runs, full: bool, indent: str = "") -> None:
        self._runs = runs
        self._full = full
        self._indent = indent
        self.models: dict[str, None] = {}
        """Those that have answered so far, in order."""

    def print(self, events: Iterable[ev.Event]) -> Run[Any]:
        """Print each event as it comes, and return the run that they add up to."""
        for moment, run in moments(events):
            self._moment(moment, run)
        return run

    def _line(self, moment: Moment, text: str, colour: str | None = None, whole: bool = False) -> None:
        """Later lines of a text are set off, so that none can pass for an entry of the timeline."""
        stamp = datetime.fromtimestamp(moment.event.at).strftime("%H:%M:%S")
        first, _, rest = (text if whole or self._full else shorten(text, SHOWN_CHARS)).partition("\n")
        more = "\n" + textwrap.indent(rest, f"{self._indent}{'':10}│ ", lambda line: True) if rest else ""
        say(f"{self._indent}{stamp}  {first}{more}", colour)

    def _moment(self, moment: Moment, run: Run[Any]) -> None:
        event = moment.event
        call = moment.call
        row = moment.row
        if isinstance(event, ev.Replied):
            self._reply(moment, event, run)
        if line := describe_event(moment):
            self._line(moment, line, "yellow")
        if words := user_words(event):
            self._line(moment, f"user: {words}")
        if call and call.child and isinstance(event, ev.CallReturned):
            self._child(call.child)
        if ended := call_ended(moment):
            mark, colour = ("✗", "red") if ended.is_error else ("✓", "green")
            self._line(
                moment,
                f"{mark} {ended.name} [{duration(ended.seconds)}] {history.describe_all(ended.content)}",
                colour,
            )
            if traceback := getattr(event, "traceback", None):
                self._line(moment, traceback.rstrip(), "red", whole=True)
            if getattr(event, "original", None):
                self._line(moment, f"that result was cut; see all of it with --result {ended.id}", DIM)
        if row and row.dest != moment.source:
            self._line(moment, f"{moment.source} → {row.dest} ({row.trigger})", DIM)

    def _reply(self, moment: Moment, event: ev.Replied, run: Run[Any]) -> None:
        usage = event.usage
        figures = f"{usage.total_input_tokens:,} in, {usage.output_tokens:,} out, {money(event.cost)}"
        other = other_model(event, run.model)
        self.models[other or run.model] = None
        by = (f" in {run.phase}" if run.phase else "") + (f" by {other}" if other else "")
        self._line(moment, f"step {moment.step}{by} [{duration(event.seconds)}] {figures}", "blue")
        if said := history.text_of(event.message["content"]).strip():
            self._line(moment, f"model: {said}", whole=run.state == FINISHED)
        for block in event.message["content"]:
            if block["type"] in ("tool_use", *history.SERVER_CALLS):
                self._line(moment, f"▸ {history.describe(block)} {block.get('id')}", "cyan")

    def open_children(self, run: Run[Any]) -> None:
        """Print the sub-agents that have not ended. The others were printed where they did."""
        for call in run.calls:
            if call.child and call.status != "done":
                self._child(call.child)

    def _child(self, child_id: str) -> None:
        inner = Timeline(self._runs, self._full, self._indent + "    ")
        say(f"{inner._indent}sub-agent {child_id}", "blue")
        try:
            inner.open_children(inner.print(self._runs.events(child_id)))
        except RunNotFound:
            say(f"{inner._indent}(its journal is not in this store)", DIM)
