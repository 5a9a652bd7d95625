"""Printing a run's state, its totals, and how to go on."""

from collections.abc import Iterable
from typing import Any

from ..engine.runs.controls import is_past, unread_around
from ..engine.store import Store
from ..states.readiness import is_decided
from ..states.run import Run
from .commands import Commands
from .descriptions import describe_terms
from .formats import as_json, duration, money, plural, set_off
from .terminal import COLOURS, DIM, say

EXIT_CODES = {"finished": 0, "paused": 3, "capped": 4}


def exit_code(run: Run[Any]) -> int:
    return EXIT_CODES.get(run.state, 1)


def _is_overdue(run: Run[Any]) -> bool:
    return bool(run.pending) and all(is_past(call.deadline) for call in run.pending)


def _status(run: Run[Any]) -> str:
    if not run.at_rest:
        cut = ", ".join(call.name for call in run.calls if call.status == "started")
        return "was interrupted" + (f" during {cut}" if cut else "")
    if _is_overdue(run):
        return "is past its deadline"
    if is_decided(run):
        return "is done waiting" if run.reason == "waiting" else "has all its decisions"
    reason = f" ({run.reason})" if run.reason else ""
    return f"is {run.state}{reason}" + (f": {run.detail.rstrip('.')}" if run.detail else "")


def print_unread(run: Run[Any], store: Store, err: bool = True) -> None:
    """Whole, since they may be why a call should not run."""
    for note in unread_around(store, run):
        say("Not yet read by the model:\n" + set_off(note), "magenta", err=err)


def print_ways_on(run: Run[Any], commands: Commands, err: bool = True) -> None:
    """Why the run has stopped, and the commands that carry it on."""
    *decisions, resume = commands.ways_on(run)
    print_unread(run, commands.store, err)
    if not run.pending or is_decided(run) or _is_overdue(run):
        say(f"Run {run.id} {_status(run)}. Go on with: {resume}", COLOURS.get(run.state), err=err)
        return
    needs_person = any(call.reason != "waiting" or call.question for call in run.pending)
    say(f"Run {run.id} is waiting{' for a person' * needs_person}:", "yellow", err=err)
    if run.reason == "in-doubt" and run.detail:
        say(f"  {run.detail}", err=err)
    for call in run.pending:
        say(f"  {call.id} ({call.reason}): {call.name}({as_json(call.input)})", err=err)
        for line in describe_terms(call):
            say(set_off(line), err=err)
    if run._obstacle:
        say(f"{run._obstacle}.", "red", err=err)
    first = "Decide" if needs_person else "End the wait" if decisions else "Wait until then"
    by_itself = " (`stateloop worker --local` resumes by itself)" * (run.reason == "waiting")
    say("\n  ".join([f"{first}, then resume{by_itself}:", *decisions, resume]), DIM, err=err)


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
