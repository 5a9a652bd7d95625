"""Runs and their events, in a few words each."""

import re
from typing import Any

from ..engine.runs.index import RunInfo
from ..states import events as ev
from ..states.call import Pending
from ..states.fold import Moment
from ..states.history import describe_all
from ..states.phase_table import MOVE_TO
from .formats import as_json, clock, money, plural


def activity(info: RunInfo) -> str:
    """What stands beside a run's state."""
    return (
        "live" if info.live else "queued" if info.queued else "interrupted" if info.interrupted else info.reason or ""
    )


def describe_terms(call: Pending) -> list[str]:
    """What a call waits for, and until when."""
    lines = [call.question] if call.question else []
    if call.choices:
        lines.append(f"one of: {', '.join(map(as_json, call.choices))}")
    elif call.answer_schema and call.answer_schema != {"type": "string"}:
        lines.append(f"of the type: {as_json(call.answer_schema)}")
    lines += [f"for the signal: {call.key}"] if call.key else []
    until = "denied unless approved by" if call.reason == "approval" else "until"
    return lines + ([f"{until}: {clock(call.deadline)}"] if call.deadline else [])


def _settings(limits: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in limits.items())


def _repaired(repair: ev.Repair) -> str:
    changed = [f"changed {plural(len(repair.edits), 'part')} of the history"] if repair.edits else []
    changed += ["put the phase in plain text"] * repair.drops_notices
    return " and ".join([*changed, "dropped the thinking"] if repair.drops_thinking else changed)


def other_model(reply: ev.Replied, asked: str) -> str | None:
    """The model that answered, unless it is the one that was asked, under a longer or shorter name."""
    answered = str(reply.message.get("model") or asked)
    return None if answered in asked or re.fullmatch(rf"{re.escape(asked)}[-@]\d{{8}}", answered) else answered


def describe_event(moment: Moment) -> str | None:
    """One line for an event that is neither an ordinary reply nor the ordinary start or end of a call."""
    event = moment.event
    name = moment.call.name if moment.call else "a call"
    if moment.call and moment.phase and name == MOVE_TO:
        name = f"the move to {moment.call.input.get('phase')}"
    by = getattr(event, "by", None) or "someone"
    match event:
        case ev.Started() if event.history or event.tags:
            tags = [f"the tags {_settings(event.tags)}"] if event.tags else []
            earlier = [plural(len(event.history), "earlier message")] if event.history else []
            return f"began with {' and '.join(earlier + tags)}"
        case ev.Resumed():
            parts = [_settings(event.limits or {}), "for a last answer" if event.last_answer else ""]
            verb = "resumed" if moment.step or not event.limits else "set"
            return " ".join([verb, *filter(None, parts)])
        case ev.Adopted():
            return f"adopted a new set-up on {event.setup.model}; {event.dropped_thinking} thinking blocks dropped"
        case ev.Replied() if event.row.handling == "correct":
            return f"that answer was sent back: {event.ruling.detail or event.invalid or 'it held no text'}"
        case ev.Replied(replaced=True):
            return "a hook gave that text in place of the model's"
        case ev.RequestFailed(repair=ev.Repair() as repair):
            return f"{event.error}; {_repaired(repair)}"
        case ev.Repaired():
            return f"{event.why}; {_repaired(event.repair)}"
        case ev.RequestFailed():
            return f"{event.error}; " + ("gave up" if event.retry_in is None else f"next try in {event.retry_in:g} s")
        case ev.RequestDropped():
            spent = event.spent
            used = f", after {spent.usage.total_tokens:,} tokens ({money(spent.cost)})" if spent else ""
            return f"the request was dropped{used}" + (f"; the reply so far: {event.text}" if event.text else "")
        case ev.SummaryPlanned():
            clipped = f", with each text cut to {event.clip:,} characters" if event.clip else ""
            return f"compaction: summarising the first {event.cut} messages{clipped}"
        case ev.Stopped():
            return f"stopped ({event.reason}): {event.detail}"
        case ev.CallGated():
            return f"{name} needs approval" + (f", since its predicate failed: {event.error}" if event.error else "")
        case ev.CallEdited():
            return f"a hook changed the arguments of {name} to {as_json(event.input)}"
        case ev.NoteReplaced():
            return f"a hook replaced a note with: {describe_all(event.message)}"
        case ev.Moved():
            return f"phase {event.phase} → {event.to}" + (f", after {event.after}" if event.after else "")
        case ev.Stayed():
            return f"stayed in the phase {moment.phase}, since {event.error or 'no guard held'}"
        case ev.ExitGated():
            return f"the move to {event.to} needs approval"
        case ev.ExitDecided(timed_out=True):
            return f"nobody approved the move to {event.to} in time"
        case ev.ExitDecided():
            verb = "approved" if event.approved else "denied"
            return f"{by} {verb} the move to {event.to}" + (f": {event.why}" if event.why else "")
        case ev.CallWithdrawn():
            return f"{name} was interrupted before it began"
        case ev.CallSuspended():
            return f"{name} is waiting" + (f": {event.detail}" if event.detail else "")
        case ev.Approved():
            return f"{by} approved {name}" + (f" with the arguments {as_json(event.input)}" if event.input else "")
        case ev.Denied():
            return f"{by} denied {name}" + (f": {event.why}" if event.why else "")
        case ev.Resolved():
            return f"{by} resolved {name} as {'an error' if event.is_error else 'done'}: {describe_all(event.content)}"
        case ev.RetryAllowed():
            return f"{by} let {name} run again"
        case ev.BeginsWait(terms=terms):
            key = f" for the signal {terms.key}" if terms.key else ""
            until = "" if terms.timeout is None else f" until {clock(event.at + terms.timeout)}"
            return f"{name} waits{key}{until}" + (f", and asks: {terms.question}" if terms.question else "")
        case ev.Answered():
            return f"{by} {'signalled' if event.is_signal else 'answered'} {name}"
        case ev.TimedOut(is_error=True):
            return f"{name} timed out"
        case ev.EndedLate(by=str()):
            return f"{by} found the outcome of {name}"
        case ev.EndedLate():
            effect = "" if moment.call else ", and changed nothing"
            return f"{name} returned late{effect}: {describe_all(event.content)}"
        case ev.PauseRequested():
            return f"{by} asked for a pause"
        case ev.CancelRequested():
            withdrew = f", which withdrew {plural(event.withdrawn, 'unread message')}" if event.withdrawn else ""
            return f"{by} cancelled the run{withdrew}"
        case ev.LimitsChanged():
            return f"{by} set {_settings(event.limits)}"
        case ev.Requeued():
            return f"{by} handed the run to the workers"
        case ev.Loaded():
            return "loaded from " + ("a redacted export" if event.redacted else "an export")
        case ev.Forked():
            made = ", ".join(str(effect.get("name")) for effect in event.effects)
            return "forked here" + (f"; the original went on to call {made}" if made else "")
    return None


def user_words(event: ev.Event) -> str | None:
    """What a user said in this event, if anything."""
    said = event.prompt if isinstance(event, ev.Started) else None
    if isinstance(event, ev.Noted | ev.Resumed):
        said = event.message
    return describe_all(said) if said else None
