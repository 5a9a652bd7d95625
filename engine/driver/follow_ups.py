"""Recognising a follow-up message that a run has been given before.

A message with an id is known by that. Without one, the same words may be meant again, as in a chat that says "yes"
twice. They are a repeat only if the first has not been answered yet, or if a script is being run again from its top:
it calls `run` on a run that exists, and then gives the same follow-ups in the same order.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from ...states import events as ev
from ...states.history import Content
from ...states.run import Run
from ...states.run_state import RunState
from ...states.table import FINISHED
from ...tools.forks import PerProcess
from ..journal.reader import moments_near, parse_saved
from ..store import Store
from ..store.tables import Tables

REMEMBERED_RUNS = 10_000
PAGE_ROWS = 32


class Earlier(NamedTuple):
    """The event that brought a message the first time."""

    seq: int
    step: int


class _Ahead(NamedTuple):
    """The events that a script which is being run again has yet to pass."""

    after: int
    up_to: int


# For each run that this process has called `run` on, by its nonce.
_scripts: PerProcess[dict[str, _Ahead]] = PerProcess(dict)


def find_earlier(store: Store, run: RunState, message: Content, message_id: str | None) -> Earlier | None:
    """Where the run has had this message; `None` if it is new. It may read the store."""
    if message_id is not None:
        found = store.read(lambda tables: tables.find_message(run.id, message_id), None)
        return Earlier(*found) if found and found[0] <= run.progress.seq else None
    ahead = _scripts().get(run.origin.nonce)
    if ahead and ahead.after < ahead.up_to and (earlier := _next_in_script(store, run, message, ahead)):
        return earlier
    return Earlier(run.inbox.follow_up_seq, run.turn.began) if message == run.inbox.follow_up else None


def _next_in_script(store: Store, run: RunState, message: Content, ahead: _Ahead) -> Earlier | None:
    after = ahead.after
    up_to = min(ahead.up_to, run.progress.seq)  # The store may have been restored from a backup since.

    def page(tables: Tables) -> list[tuple[int, int, str]]:
        return tables.unmeasured_bodies(run.id, after, up_to, PAGE_ROWS)

    while rows := store.read(page, None):
        for after, step, body in rows:
            event = parse_saved(store, run.id, after, body)
            if isinstance(event, ev.Resumed) and event.message == message:
                return Earlier(after, step)
            if isinstance(event, ev.Resumed) and event.message is not None and not event.aside:
                return None
    return None


def is_scripted(run: RunState) -> bool:
    return run.origin.nonce in _scripts()


def begin_script(run: RunState) -> None:
    _remember(run, _Ahead(0, run.inbox.follow_up_seq))


def pass_over(run: RunState, earlier: Earlier | None) -> None:
    """A script has given a follow-up. If it was a new one, the script is a rerun no longer."""
    if ahead := _scripts().get(run.origin.nonce):
        _remember(run, ahead._replace(after=max(ahead.after, earlier.seq) if earlier else ahead.up_to))


def _remember(run: RunState, ahead: _Ahead) -> None:
    scripts = _scripts()
    scripts.pop(run.origin.nonce, None)
    scripts[run.origin.nonce] = ahead
    if len(scripts) > REMEMBERED_RUNS:
        with suppress(RuntimeError):  # Another thread is adding one too, and trims in its turn.
            scripts.pop(next(iter(scripts)), None)


def as_answered(store: Store, run_id: str, earlier: Earlier) -> Run[Any] | None:
    """The run as it stood at its first answer after that message, which also covers any that came meanwhile."""
    for _, run in moments_near(store, run_id, earlier.step, "whole"):
        if run.progress.seq > earlier.seq and run.state == FINISHED and not run.inbox.queued:
            return run
    return None
