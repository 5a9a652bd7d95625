"""Ending waits from outside: by an answer, by a signal, or because their time is up."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ...states import events as ev
from ...states.call import Call
from ...states.errors import InvalidDecision, InvalidInput, RunNotFound
from ...states.keys import digest
from ...states.rulebook import RULEBOOK
from ...states.run import Run
from ...tools.values import inert
from ...tools.waits import checked_key, problem_with_answer
from .. import inputs
from ..journal.append import amend_within
from ..journal.reader import Reading
from ..store import Store
from ..store.connection import Connection
from ..store.signals import Signal, Signals
from .controls import is_past, tell_ancestors

KEPT_SECONDS = 7 * 86_400
MAX_KEPT = 10_000
MAX_SIGNAL_BYTES = 256_000
# They are ended in one transaction, which holds up every other writer.
MAX_WAITERS = 5_000

log = logging.getLogger("stateloop")


@dataclass(frozen=True, slots=True)
class Receipt:
    """What became of a signal."""

    status: Literal["delivered", "kept", "repeat"]
    runs: tuple[str, ...] = ()
    """Those whose waits it ended."""


def answer_to(run: Run[Any], call: Call, value: Any, by: str | None, is_signal: bool = False) -> ev.Answered:
    """`value` is JSON data."""
    if problem := problem_with_answer(call.wait.answer_schema if call.wait else None, value):
        raise InvalidDecision(f"That does not fit what {call.name} waits for: {problem}. The call is still waiting.")
    # As text, so that nothing which a stranger sends can pass for a content block.
    text = value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    content, original = inputs.checked_result(text, run, call.position, len(run.calls))
    return ev.Answered(
        step=run.steps, position=call.position, content=content, original=original, is_signal=is_signal or None, by=by
    )


def drop_expired(tables: Connection) -> None:
    Signals(tables).drop_older(time.time() - KEPT_SECONDS)


def _locked_signals(tables: Connection) -> Signals:
    signals = Signals(tables)
    signals.lock()
    drop_expired(tables)
    return signals


def signal(store: Store, key: str, value: Any, signal_id: str | None, by: str | None) -> Receipt:
    try:
        key = checked_key(key)
    except ValueError as error:
        raise InvalidInput(f"The signal cannot be sent: {error}.") from None
    body = json.dumps(value, ensure_ascii=False)
    if len(body.encode()) > MAX_SIGNAL_BYTES:
        raise InvalidInput(f"A signal may hold {MAX_SIGNAL_BYTES // 1000} KB as JSON. Send a reference to the rest.")
    known_by = digest(value) if signal_id is None else digest("id", inputs.checked_name("A signal's id", signal_id))

    def send(tables: Connection) -> Receipt:
        signals = _locked_signals(tables)
        new = Signal(key, known_by, time.time(), body, by)
        if signals.has(new):
            return Receipt("repeat")
        waiters = signals.waiters(key, MAX_WAITERS + 1)
        if len(waiters) > MAX_WAITERS:
            raise InvalidInput(f"Over {MAX_WAITERS:,} runs wait on the key {key!r}. End their waits with `answer`.")
        reached = tuple(run_id for run_id in sorted(waiters) if _deliver(store, tables, signals, run_id, new))
        if not reached and signals.count_kept() >= MAX_KEPT:
            raise InvalidInput(
                f"Nothing waits on the key {key!r}, and {MAX_KEPT:,} such signals are kept already, so this one is "
                "not. Send it again once its run is waiting, and signal only what a run will wait for."
            )
        signals.add(new._replace(body=None, sender=None) if reached else new)
        return Receipt("delivered" if reached else "kept", reached)

    return store.write(send)


def _deliver(store: Store, tables: Connection, signals: Signals, run_id: str, signal: Signal) -> bool:
    """Whether the run took it. One that was kept for the same wait goes first."""
    ended: list[ev.Control] = []
    has_taken = False

    def choose(run: Run[Any], live: bool) -> list[ev.Control]:
        nonlocal has_taken
        # A copy that nobody has resumed must not use up a signal. It looks for a kept one when it is.
        for call in () if run.steering.is_idle_copy else run.calls:
            if _takes(call, signal):
                early = _early_signal(signals, run, call)
                ended.append(early or _signalled(run, call, signal))
                has_taken |= early is None
        return ended

    try:
        run = amend_within(store, tables, run_id, choose)
    except RunNotFound:
        return False
    if ended:
        tell_ancestors(store, tables, run)
    if not run.steering.is_idle_copy:
        signals.forget_waits(signal.wait_key, run_id)
    return has_taken


def key_of(call: Call) -> str | None:
    """That of the signal for which the call is waiting."""
    return call.wait.key if call.wait and call.status == "waiting" else None


def _takes(call: Call, signal: Signal) -> bool:
    return key_of(call) == signal.wait_key and (call.deadline is None or signal.at < call.deadline)


def _signalled(run: Run[Any], call: Call, signal: Signal) -> ev.Answered:
    return answer_to(run, call, json.loads(signal.body or ""), signal.sender, is_signal=True)


def catch_up(store: Store, run_id: str) -> None:
    """Give a run's waits the signals that came early, and then time out what is overdue, in its sub-agents too."""
    store.write(lambda tables: _catch_up(store, tables, _locked_signals(tables), run_id))


def _catch_up(store: Store, tables: Connection, signals: Signals, run_id: str) -> None:
    # Sub-agents first, which is the order in which everyone else locks them.
    for call in Reading(store, run_id, tables).run.calls:
        if call.child and any(map(is_past, call.deadlines)):
            _catch_up(store, tables, signals, call.child)
    tell_ancestors(store, tables, amend_within(store, tables, run_id, partial(_endings, signals)))


def _endings(signals: Signals, run: Run[Any], live: bool) -> Iterator[ev.Control]:
    if (leaving := run.course.leaving) and leaving.status == "gated" and is_past(leaving.deadline):
        yield ev.ExitDecided(to=leaving.to or "", approved=False, timed_out=True)
    for call in run.calls:
        if early := _early_signal(signals, run, call):
            yield early
        elif is_past(call.deadline):
            yield _timed_out(run, call)


def _early_signal(signals: Signals, run: Run[Any], call: Call) -> ev.Answered | None:
    """The oldest that fits. One that does not stays where it is, since its sender has gone."""
    after = 0.0
    while (key := key_of(call)) and (signal := signals.kept(key, after)) and _takes(call, signal):
        try:
            answer = _signalled(run, call, signal)
        except InvalidDecision:
            log.warning("Run %s passes over a signal for %s, which does not fit its answer_type", run.id, inert(key))
            after = signal.at
        else:
            signals.take(signal)
            return answer
    return None


def _timed_out(run: Run[Any], call: Call) -> ev.TimedOut:
    words = RULEBOOK.words
    timed_out = partial(ev.TimedOut, step=run.steps, position=call.position)
    if call.wait is None:
        return timed_out(content=words.approval_timed_out, is_error=True)
    if call.wait.is_sleep:
        return timed_out(content=words.slept)
    return timed_out(content=words.wait_timed_out.format(seconds=call.wait.timeout), is_error=True)
