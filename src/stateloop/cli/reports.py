"""Printing a run: where it stands, and its timeline."""

import textwrap
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ..commands import Commands
from ..engine.driver.updates import call_ended, trigger_of
from ..engine.journal.reader import Moment, moments
from ..engine.runs.api import Runs
from ..engine.runs.controls import unread_around
from ..engine.store import Store
from ..states import events as ev
from ..states import history
from ..states.errors import RunNotFound
from ..states.readiness import is_decided
from ..states.run import Run
from ..states.table import FINISHED
from ..story import as_json, duration, money, narrate, plural, shorten, user_words
from .terminal import COLOURS, DIM, say, say_json

EXIT_CODES = {"finished": 0, "paused": 3, "capped": 4}
SHOWN_CHARS = 300


def exit_code(run: Run[Any]) -> int:
    return EXIT_CODES.get(run.state, 1)


def print_run_json(run: Run[Any]) -> None:
    output = run.output if run.state == FINISHED else None
    derived = {"pending": run.pending, "unread": run.unread, "output": output}
    say_json(run.model_dump(mode="json", exclude={"books", "calls"}) | derived)


def _standing(run: Run[Any]) -> str:
    if not run.at_rest:
        cut = ", ".join(call.name for call in run.calls if call.status == "started")
        return "was interrupted" + (f" during {cut}" if cut else "")
    if is_decided(run):
        return "has all its decisions"
    reason = f" ({run.reason})" if run.reason else ""
    return f"is {run.state}{reason}" + (f": {run.detail.rstrip('.')}" if run.detail else "")


def print_unread(run: Run[Any], store: Store, err: bool = True) -> None:
    """Whole, since they may be why a call should not run."""
    for note in unread_around(store, run):
        say("Not yet read by the model:\n" + textwrap.indent(note, "  │ ", lambda line: True), "magenta", err=err)


def print_ways_on(run: Run[Any], commands: Commands, err: bool = True) -> None:
    *decisions, resume = commands.ways_on(run)
    print_unread(run, commands.store, err)
    if not decisions:
        say(f"Run {run.id} {_standing(run)}. Go on with: {resume}", COLOURS.get(run.state), err=err)
        return
    say(f"Run {run.id} is waiting for a person:", "yellow", err=err)
    if run.reason == "in-doubt" and run.detail:
        say(f"  {run.detail}", err=err)
    for call in run.pending:
        say(f"  {call.id} ({call.reason}): {call.name}({as_json(call.input)})", err=err)
    if run._obstacle:
        say(f"{run._obstacle}.", "red", err=err)
    say("\n  ".join(["Decide, then resume:", *decisions, resume]), DIM, err=err)


def print_totals(run: Run[Any], activity: str | None) -> None:
    usage = run.usage
    say(f"\n{run.id}: {run.state}" + (f" ({activity})" if activity else ""), COLOURS.get(run.state))
    say(
        f"{plural(run.steps, 'step')} on {run.setup.model}, {duration(run.seconds)} of work, cost {money(run.cost)}\n"
        f"{usage.total_input_tokens:,} tokens in, {usage.output_tokens:,} out; "
        f"{usage.cache_share:.0%} of input read from the cache, which saved {money(run.cache_savings)}"
    )


class Timeline:
    def __init__(self, runs: Runs, full: bool, indent: str = "") -> None:
        self._runs, self._full, self._indent = runs, full, indent

    def print(self, events: Iterable[ev.Event]) -> Run[Any]:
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
        event, call, row = moment.event, moment.call, moment.row
        if line := narrate(moment):
            self._line(moment, line, "yellow")
        if words := user_words(event):
            self._line(moment, f"user: {words}")
        if isinstance(event, ev.Replied):
            self._reply(moment, event, run)
        if call and call.child and isinstance(event, ev.CallEnded):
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
            self._line(moment, f"{moment.source} → {row.dest} ({trigger_of(moment)})", DIM)

    def _reply(self, moment: Moment, event: ev.Replied, run: Run[Any]) -> None:
        usage = history.billed_usage(event.message)
        figures = f"{usage.total_input_tokens:,} in, {usage.output_tokens:,} out, {money(event.cost)}"
        self._line(moment, f"step {moment.step} [{duration(event.seconds)}] {figures}", "blue")
        if said := history.text_of(event.message["content"]).strip():
            self._line(moment, f"model: {said}", whole=run.state == FINISHED)
        for block in event.message["content"]:
            if block["type"] in ("tool_use", *history.SERVER_CALLS):
                self._line(moment, f"▸ {history.describe(block)} {block.get('id')}", "cyan")

    def open_children(self, run: Run[Any]) -> None:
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
