"""Snapshots: the run as it stood after an event, saved with that event so that a reader can start there.

A snapshot is only a cache. One that is missing, damaged or another release's is passed over, and the events are folded.
A `whole` one opens a run. An `outline` has no messages, prompt or set-up, and serves a page of the inspector.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from zlib import crc32

from pydantic import ValidationError

from ...states.parts import EarlierCalls
from ...states.run import Run
from ...states.run_state import RunState, Setup
from ..store.tables import Tables

Kind = Literal["whole", "outline"]

# A digest of every event's fields and the run's, which a test keeps up to date. A release reads only snapshots of
# its own shape, so it cannot skip over an event that it would not understand.
SHAPE = "a1c63a32"
OUTLINE_EVERY_STEPS = 25
# Fewer events than this are quick to fold, whatever they hold.
MIN_TAIL_EVENTS = 64


class Base(NamedTuple):
    """Where a reader of the journal would start, and how much it would have to read."""

    seq: int = 0
    """The event with the latest whole snapshot."""
    rewrites: int = 0
    """How often the history had been replaced by then."""
    chars: int = 0
    """In that snapshot and all the events after it."""


def _prefix(kind: Kind) -> str:
    return f"{kind} {SHAPE} "


def _encode(kind: Kind, run: RunState) -> str | None:
    try:
        data = run.__pydantic_serializer__.to_json(run)
    except ValueError:  # It is nested too deeply.
        return None
    return f"{_prefix(kind)}{crc32(data):08x} {data.decode()}"


def encode_whole(run: RunState) -> str | None:
    return _encode("whole", run)


def load(tables: Tables, run_id: str, kind: Kind, before_step: int | None = None) -> tuple[Run[Any], Base] | None:
    """The latest snapshot of a run, if it can be trusted."""
    if found := tables.snapshot(run_id, _prefix(kind), before_step):
        seq, text = found
        checksum, _, data = text.removeprefix(_prefix(kind)).encode().partition(b" ")
        with suppress(ValidationError):
            if b"%08x" % crc32(data) == checksum and (run := Run.model_validate_json(data)).progress.seq == seq:
                return run, Base(seq, run.window.rewrites, len(text))
    return None


def take_whole(run: RunState, base: Base, added: int) -> str | None:
    """A snapshot, if one pays now that `added` events have brought the run here from `base`.

    One does when the history has been replaced. Otherwise it must halve what a reader has to read, which is tried each
    time that the events since `base` have doubled. So snapshots cost no more, in time or room, than the journal does.
    """
    tail = run.progress.seq - base.seq
    if run.window.rewrites != base.rewrites:
        return encode_whole(run)
    if tail >= MIN_TAIL_EVENTS and tail.bit_length() > (tail - added).bit_length():
        text = encode_whole(run)
        return text if text and 2 * len(text) <= base.chars else None
    return None


def take_outline(run: RunState) -> str | None:
    """For a run that has just had a reply."""
    if run.steps % OUTLINE_EVERY_STEPS:
        return None
    setup = Setup(model=run.setup.model, idempotent=run.setup.idempotent, phase_table=run.setup.phase_table)
    inbox = replace(run.inbox, opening=None, quotes=[""] * len(run.inbox.quotes))
    left_out = {"prompt": "", "messages": [], "setup": setup, "inbox": inbox, "earlier": EarlierCalls()}
    return _encode("outline", run.model_copy(update=left_out))
