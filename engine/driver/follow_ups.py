"""Recognising a follow-up message that a run has been given before.

A message with an id is known by that. Without one, the same words may be meant again, as in a chat that says "yes"
twice. They are a repeat only if the first has not been answered yet, or if a script is being run again from its top:
it calls `run` on a run that exists, and then gives the same follow-ups in the same order.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...states import events as ev
from ...states.keys import digest
from ...states.run import Content, Run
from ...states.table import FINISHED
from ...tools.forks import PerProcess
from ..journal.reader import moments

REMEMBERED_RUNS = 10_000

# For each run that this process has called `run` on, by its nonce: the places in `books.sent` of the follow-ups that
# the script has yet to pass.
_ahead: PerProcess[dict[str, tuple[int, ...]]] = PerProcess(dict)


def place_of_id(run: Run[Any], message_id: str | None) -> int | None:
    places = (place for place, sent in enumerate(run.books.sent) if sent.id == message_id)
    return None if message_id is None else next(places, None)


def earlier_place(run: Run[Any], message: Content, message_id: str | None) -> int | None:
    """Where in `books.sent` this message is already; `None` if it is new."""
    if message_id is not None:
        return place_of_id(run, message_id)
    sent, words = run.books.sent, digest(message)
    for place in _ahead().get(run.books.nonce, ()):
        if place >= len(sent):  # The store has been restored from a backup since.
            break
        if sent[place].digest == words:
            return place
        if not sent[place].is_aside:
            break
    if message == run.books.follow_up:
        return max(place for place, earlier in enumerate(sent) if earlier.digest == words)
    return None


def is_scripted(run: Run[Any]) -> bool:
    return run.books.nonce in _ahead()


def begin_script(run: Run[Any]) -> None:
    _remember(run, (place for place, sent in enumerate(run.books.sent) if sent.digest))


def pass_over(run: Run[Any], place: int | None) -> None:
    """A script has given the follow-up at `place`. With `None` it has given a new one, and is a rerun no longer."""
    if (ahead := _ahead().get(run.books.nonce)) is not None:
        _remember(run, () if place is None else (later for later in ahead if later > place))


def _remember(run: Run[Any], places: Iterable[int]) -> None:
    reruns, ahead = _ahead(), tuple(places)
    reruns.pop(run.books.nonce, None)
    reruns[run.books.nonce] = ahead
    if len(reruns) > REMEMBERED_RUNS:
        with suppress(RuntimeError):  # Another thread is adding one too, and trims in its turn.
            reruns.pop(next(iter(reruns)), None)


def as_answered(events: Iterable[ev.Event], place: int) -> Run[Any] | None:
    """The run as it stood when it had answered the message at `place`, if it did so before it got another."""
    for _, run in moments(events):
        if len(run.books.sent) > place + 1:
            break
        if len(run.books.sent) > place and run.state == FINISHED and not run.books.inbox:
            return run
    return None
