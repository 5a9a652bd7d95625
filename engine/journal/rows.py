"""From a run and its events to the store's rows."""

import json
from collections.abc import Iterable
from typing import Any

from ...states import events as ev
from ...states import history
from ...states.call import Call
from ...states.fold import Moment
from ...states.readiness import due_at, is_decided, is_due
from ...states.run import Run
from ...states.run_state import RunState
from ..store.schema import Due, Entry, Label, Tally, group_of
from . import snapshot
from .codec import encode
from .reader import moments
from .snapshot import Base
from .terms import terms_of

TITLE_CHARS = 120
TOOL_NAME_CHARS = 128


def label_of(run: RunState) -> Label:
    title = _printable(history.text_of(run.prompt), TITLE_CHARS)
    return Label(run.id, run.agent, run.parent, title, run.created_at, json.dumps(run.tags) if run.tags else None)


def tally_of(run: RunState) -> Tally:
    at = due_at(run)
    due = Due.NOTHING if at is None or not run.steering.submitted else Due.NOW if is_due(run) else Due.LATER
    return Tally(
        run.updated_at,
        run.state.value,
        "decided" if is_decided(run) else run.reason,
        run.steps,
        run.usage.total_tokens,
        run.cost,
        run.phase,
        due.value,
        at,
        group_of(run.state),
    )


def entries_for(batch: list[Moment], run: RunState, base: Base, measured: bool = True) -> tuple[list[Entry], Base]:
    """The rows for events that have just brought a run to where it stands, and the base once they are saved.

    Unless they are `measured`, the statistics leave them out.
    """
    entries = [_entry(moment, measured) for moment in batch]
    if not entries:
        return entries, base
    base = Base(base.seq, base.rewrites, base.chars + sum(len(entry.body) for entry in entries))
    if text := snapshot.take_whole(run, base, len(entries)):
        base = Base(run.progress.seq, run.window.rewrites, len(text))
    elif any(isinstance(moment.event, ev.Replied) for moment in batch):
        text = snapshot.take_outline(run)
    if text:
        entries[-1] = entries[-1]._replace(snapshot=text)
    return entries, base


def to_entries(events: Iterable[ev.Event], measured: bool = True) -> tuple[Run[Any], list[Entry]]:
    """A whole journal, ready to insert, and the run that it folds to."""
    entries = []
    base = Base()
    for moment, run in moments(events):
        more, base = entries_for([moment], run, base, measured)
        entries += more
    return run, entries


def message_id_of(event: ev.Event) -> str | None:
    return event.message_id if isinstance(event, ev.Noted | ev.Resumed) else None


def _printable(text: str, chars: int) -> str:
    """For index columns, which must not hold NUL."""
    return " ".join(text[: chars * 2].replace("\0", " ").split())[:chars]


def _outcome_of(event: ev.Event, call: Call | None) -> str | None:
    match event:
        case ev.Replied():
            return "reply"
        case ev.CallReturned():
            return "error" if event.is_error else "result"
        case ev.CallWaited():
            return "result"
        case ev.Started() | ev.Stopped() | ev.Moved() | ev.RequestFailed() | ev.RequestDropped():
            return event.type
        case ev.CallDoubted():
            return "timeout" if event.doubt == "timeout" else "error"
        # A refusal that follows a doubt would count the same call twice.
        case ev.CallRefused(barred=None) if call and call.doubt not in ("timeout", "unknown"):
            return "error"
    return None


def _entry(moment: Moment, measured: bool) -> Entry:
    event = moment.event
    outcome = _outcome_of(event, moment.call) if measured else None
    tool = _printable(moment.call.name, TOOL_NAME_CHARS) if moment.call and outcome else None
    tokens = cost = None
    if isinstance(event, ev.Replied):
        tokens = event.usage.total_tokens
        cost = event.cost
    elif isinstance(event, ev.RequestFailed | ev.RequestDropped | ev.CallReturned) and event.spent:
        tokens = event.spent.usage.total_tokens
        cost = event.spent.cost
    seconds = event.__dict__.get("seconds")
    figures = (moment.step, event.at, outcome, tool, seconds, tokens, cost)
    next_phase = event.to if isinstance(event, ev.Moved) else None
    wait_key = event.terms.key if isinstance(event, ev.BeginsWait) else None
    indexes = (message_id_of(event), moment.phase, next_phase, wait_key, terms_of(event))
    return Entry(*figures, None, encode(event), *indexes)
