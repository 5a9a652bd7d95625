"""Printing a run's state, its totals, and how to go on."""

import textwrap
from collections.abc import Iterable
from typing import Any

from ..engine.runs.controls import unread_around
from ..engine.store import Store
from ..states.readiness import is_decided
from ..states.run import Run
from ..states.run_state import BOOKKEEPING
from ..states.table import FINISHED
from .commands import Commands
from .formats import as_json, duration, money, plural
from .terminal import COLOURS, DIM, say, say_json

EXIT_CODES = {"finished": 0, "paused": 3, "capped": 4}


def exit_code(run: Run[Any]) -> int:
    return EXIT_CODES.get(run.state, 1)


def print_run_json(run: Run[Any]) -> None:
    output = run.output if run.state == FINISHED else None
    derived = {"pending": run.pending, "unread": run.unread, "output": output}
    say_json(run.model_dump(mode="json", exclude=BOOKKEEPING) | derived)


def _status(run: Run[Any]) -> str:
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
    """Why the run has stopped, and the commands that carry it on."""
    *decisions, resume = commands.ways_on(run)
    print_unread(run, commands.store, err)
    if not decisions:
        say(f"Run {run.id} {_status(run)}. Go on with: {resume}", COLOURS.get(run.state), err=err)
        return
    say(f"Run {run.id} is waiting for a person:", "yellow", err=err)
    if run.reason == "in-doubt" and run.detail:
        say(f"  {run.detail}", err=err)
    for call in run.pending:
        say(f"  {call.id} ({call.reason}): {call.name}({as_json(call.input)})", err=err)
    if run._obstacle:
        say(f"{run._obstacle}.", "red", err=err)
    say("\n  ".join(["Decide, then resume:", *decisions, resume]), DIM, err=err)


def print_totals(run: Run[Any], activity: str | None, models: Iterable[str]) -> None:
    usage = run.usage
    on = " and ".join(models) or run.model
    where = (f" ({activity})" if activity else "") + (f" in the phase {run.phase}" if run.phase else "")
    say(f"\n{run.id}: {run.state}{where}", COLOURS.get(run.state))
    say(
        f"{plural(run.steps, 'step')} on {on}, {duration(run.seconds)} of work, cost {money(run.cost)}\n"
        f"{usage.total_input_tokens:,} tokens in, {usage.output_tokens:,} out; "
        f"{usage.cache_share:.0%} of input read from the cache, which saved {money(run.cache_savings)}"
    )
