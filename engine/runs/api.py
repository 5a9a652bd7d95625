"""`Runs`: everything that can be done to saved runs without the agent's code or an API key."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ...states import events as ev
from ...states.errors import InvalidDecision, InvalidInput, RunBusy, RunNotFinished, RunNotFound, StoreError
from ...states.history import describe_all
from ...states.limits import Limits
from ...states.run import Call, Json, Run
from ...states.table import WORKING, State
from ...tools.schemas import problem_with
from ...tools.values import plain
from .. import inputs
from ..journal import reader as records
from ..redaction import Rule, masker
from ..store import Location, open_store
from ..store.base import Connection
from ..store.tables import phase_of
from . import backup, controls, originals, stats, timeline
from . import export as portable
from . import fork as forking

POLL_SECONDS = 0.1
PRUNE_BATCH = 200
NOT_GIVEN: Any = object()


@dataclass(slots=True)
class RunInfo:
    """A row of the index."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    state: State
    reason: str | None
    """The run's, or `decided` for a paused run whose calls wait no longer."""
    steps: int
    tokens: int
    cost: float | None
    created_at: float
    updated_at: float
    events: int
    live: bool
    """A process is driving it now."""
    queued: bool
    """It waits for a worker."""
    submitted: bool
    """The workers are to drive it, or to take it over."""

    @property
    def interrupted(self) -> bool:
        return self.state in WORKING and not self.live and not self.queued


class Runs:
    def __init__(self, store: Location = None) -> None:
        self.store = open_store(store)
        self.secrets: Callable[[], Iterable[str]] = tuple
        """Masked in exports, beside anything that looks like a key."""

    # Reading

    def get(self, run_id: str, *, step: int | None = None) -> Run:
        """The run as it stands, or as it stood after `step` model calls and their results."""
        if step is None:
            return records.Reading(self.store, records.settled(self.store, run_id)).run
        return self.trace(run_id, step=step).run

    def list(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        agent: str | None = None,
        since: timedelta | datetime | None = None,
        before: timedelta | datetime | None = None,
        limit: int = 50,
        page: int = 1,
    ) -> builtins.list[RunInfo]:
        """Top-level runs, newest first. `since` and `before` apply to when they were created."""
        if state is not None and state not in tuple(State):
            raise InvalidInput(f"There is no state {state!r}. The states are {', '.join(State)}.")
        if not (0 < limit < 2**31 and 0 < page < 2**31):
            raise InvalidInput("`limit` and `page` start at 1.")
        conditions = {
            "phase = ?": state and phase_of(state),
            "state = ?": state and str(state),
            "reason = ?": reason and inputs.checked_name("A reason", reason),
            "agent = ?": agent and inputs.checked_name("An agent's name", agent),
            "created >= ?": None if since is None else inputs.moment_ago(since),
            "created < ?": None if before is None else inputs.moment_ago(before),
        }

        def query(tables: Connection) -> builtins.list[RunInfo]:
            return [self._info(tables, row) for row in tables.listing(conditions, limit, (page - 1) * limit)]

        return self.store.read(query, [])

    def _info(self, tables: Connection, row: Json) -> RunInfo:
        live = self.store.is_live(tables, row["id"], row["owner"])
        same = {name: row[name] for name in ("id", "agent", "parent", "title", "reason", "steps", "tokens", "cost")}
        return RunInfo(
            **same,
            state=State(row["state"]),
            created_at=row["created"],
            updated_at=row["updated"],
            events=row["seq"],
            live=live,
            submitted=bool(row["due"]),
            queued=bool(row["due"]) and row["owner"] is None,
        )

    def info(self, run_id: str) -> RunInfo:
        """One run's row of the index, which says whether it is live."""
        records.settled(self.store, run_id)

        def query(tables: Connection) -> RunInfo | None:
            row = tables.row(run_id)
            return self._info(tables, row) if row else None

        found = self.store.read(query, None)
        if found is None:
            raise records.not_found(self.store, run_id)
        return found

    def events(self, run_id: str) -> Iterator[ev.Event]:
        return records.read_events(self.store, records.settled(self.store, run_id))

    def trace(self, run_id: str, *, step: int | None = None) -> timeline.Trace:
        """The states that the run visited and the calls that it made."""
        return timeline.trace_of(timeline.up_to_step(self.events(run_id), step))

    def original(self, run_id: str, call: str) -> str:
        """A result's text before it was cut. `call` is a call id, or the `step.position` in the cut's mark."""
        return originals.find(self.store, records.settled(self.store, run_id), call)

    def follow(self, run_id: str, *, timeout: float | None = None) -> Iterator[ev.Event]:
        """The journal so far, then each new event, until the run rests or its driver is gone for good."""
        seq, deadline = 0, None if timeout is None else time.monotonic() + timeout
        while True:
            for event in records.read_events(self.store, records.settled(self.store, run_id), seq):
                seq += 1
                yield event
            now = self.info(run_id)
            if now.events <= seq and not (now.live or now.submitted):
                return
            if deadline is not None and time.monotonic() > deadline:
                raise RunNotFinished(f"Run {run_id!r} has not come to rest in {timeout:g} s. Is a worker running?")
            time.sleep(POLL_SECONDS)

    def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Wait for a run that another process drives to come to rest."""
        return timeline.trace_of(self.follow(run_id, timeout=timeout)).run

    def stats(self, *, since: timedelta | datetime = timedelta(days=7), agent: str | None = None) -> stats.Stats:
        start, end = inputs.moment_ago(since), time.time()
        return self.store.read(lambda tables: stats.gather(tables, start, end, agent), stats.Stats(start, end, [], []))

    # Deciding. Each takes `by`, which defaults to the login name, and `step`, which refuses a stale decision.

    def approve(
        self,
        run_id: str,
        call_id: str,
        *,
        input: Json | None = None,
        by: str | None = None,
        step: int | None = None,
        notes: int | None = None,
    ) -> Run:
        """Let a gated call run once, with its own arguments or with `input` in their place.

        With `notes=len(call.notes)`, it is refused if another note has come since.
        """

        def make(run: Run[Any], call: Call) -> ev.Control:
            edited = None if input is None else _checked_input(run, call, input)
            return ev.Approved(step=run.steps, position=call.position, input=edited, by=controls.who(by))

        return controls.decide(self.store, run_id, call_id, "gated", step, make, notes)

    def deny(
        self,
        run_id: str,
        call_id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        step: int | None = None,
    ) -> Run:
        def make(run: Run[Any], call: Call) -> ev.Control:
            why = reason and describe_all(inputs.checked_result(reason, run, call.position, len(run.calls))[0])
            return ev.Denied(step=run.steps, position=call.position, why=why, by=controls.who(by))

        return controls.decide(self.store, run_id, call_id, "gated", step, make)

    def resolve(
        self,
        run_id: str,
        call_id: str,
        *,
        result: Any = NOT_GIVEN,
        error: str | None = None,
        retry: bool = False,
        by: str | None = None,
        step: int | None = None,
    ) -> Run:
        """Say what became of a call in doubt: it gave `result`, it failed with `error`, or it may run again."""
        if (result is not NOT_GIVEN) + (error is not None) + bool(retry) != 1:
            raise InvalidInput("Resolve a call with exactly one of result, error and retry.")

        def make(run: Run[Any], call: Call) -> ev.Control:
            about: Json = {"step": run.steps, "position": call.position, "by": controls.who(by)}
            if retry:
                return ev.RetryAllowed(**about, next_id=f"{call.id}~try{call.attempts + 1}")
            failed = error is not None
            content, original = inputs.checked_result(
                error if failed else result, run, call.position, len(run.calls), failed
            )
            return ev.Resolved(**about, content=content, original=original, is_error=failed or None)

        return controls.decide(self.store, run_id, call_id, "in-doubt", step, make)

    # Steering. A live run takes these up within a moment; the `Run` that comes back may not show it yet.

    def pause(self, run_id: str, *, by: str | None = None) -> Run:
        return controls.pause(self.store, run_id, controls.who(by))

    def cancel(self, run_id: str, *, by: str | None = None) -> Run:
        return controls.cancel(self.store, run_id, controls.who(by))

    def send(self, run_id: str, message: Any, *, message_id: str | None = None, by: str | None = None) -> Run:
        """Add a user message, to be delivered at the next point that the API allows. A known id adds nothing."""
        content = inputs.checked_message(message)
        return controls.send(self.store, run_id, content, inputs.checked_message_id(message_id), controls.who(by))

    def set_limits(self, run_id: str, limits: Limits, *, by: str | None = None) -> Run:
        """Change the fields that `limits` sets."""
        return controls.set_limits(self.store, run_id, inputs.limit_changes(limits), controls.who(by))

    def requeue(self, run_id: str, *, by: str | None = None) -> Run:
        """Have the workers resume a run."""

        def choose(run: Run[Any], live: bool) -> builtins.list[ev.Control]:
            if run.agent is None or run.parent or run.books.redacted:
                raise InvalidInput(
                    f"Workers take only a named agent's own, unredacted runs, and {run_id!r} is not one."
                )
            return [] if live else [ev.Requeued(by=controls.who(by))]

        return records.amend(self.store, run_id, choose)

    # Copying

    def fork(
        self,
        run_id: str,
        *,
        step: int | None = None,
        new_id: str | None = None,
        results: Mapping[str, Any] | None = None,
    ) -> Run:
        """A new run from the first `step` model calls. `results` replaces that step's results, by call id."""
        new_id = inputs.new_run_id() if new_id is None else inputs.checked_name("A run id", new_id)
        return forking.fork(self.store, records.settled(self.store, run_id), step, new_id, results or {})

    def export(self, run_id: str, path: portable.PathLike, *, redact: bool | Rule | Iterable[Rule] = True) -> None:
        """Write a run to one file. `redact` adds patterns or functions to the masking; `False` turns it off."""
        portable.export(self.store, run_id, path, self._mask(redact))

    def export_lines(self, run_id: str, *, redact: bool | Rule | Iterable[Rule] = True) -> Iterator[bytes]:
        """The same as `export` writes, a line at a time."""
        return portable.lines(self.store, run_id, self._mask(redact))

    def _mask(self, redact: bool | Rule | Iterable[Rule]) -> Callable[[str], str] | None:
        return None if redact is False else masker(() if redact is True else redact, self.secrets())

    def load(self, path: portable.PathLike) -> Run:
        return portable.load(self.store, path)

    # Housekeeping

    def delete(self, run_id: str) -> None:
        """Remove a run and its sub-agents, and free the id."""
        records.settled(self.store, run_id)
        if not self.store.read(lambda tables: bool(tables.head(run_id)) or tables.was_pruned(run_id), False):
            raise records.not_found(self.store, run_id)

        def remove(tables: Connection) -> None:
            if parent := (tables.row(run_id) or {}).get("parent"):
                # Its parent would start it afresh, and repeat what it had done.
                raise InvalidInput(f"Run {run_id!r} is a sub-agent of {parent!r}. Delete that run instead.")
            if not self._remove(tables, run_id, remember=False):
                raise RunBusy(f"Run {run_id!r} is being driven. Cancel it, then delete it.")

        self.store.write(remove)
        self.store.read(lambda tables: tables.scrub(), None)

    def prune(self, *, older_than: timedelta | datetime) -> builtins.list[str]:
        """Remove the finished and cancelled runs that were last touched before then. Their ids stay taken.

        A run with an unread note is kept.
        """
        cutoff = inputs.moment_ago(older_than)
        found: builtins.list[str] = self.store.read(lambda tables: tables.prunable(cutoff), [])
        removed: builtins.list[str] = []

        def remove(tables: Connection) -> builtins.list[str]:
            # Asked again under the lock, since someone may have taken a run up meanwhile.
            still = [i for i in batch if tables.head(i, lock=True) and tables.prunable(cutoff, i)]
            return [run_id for run_id in still if self._remove(tables, run_id, remember=True)]

        for start in range(0, len(found), PRUNE_BATCH):
            batch = [run_id for run_id in found[start : start + PRUNE_BATCH] if not self._awaits_reading(run_id)]
            removed += self.store.write(remove)
        self.store.read(lambda tables: tables.scrub(), None)
        return removed

    def _awaits_reading(self, run_id: str) -> bool:
        """Whether a note waits in it. One that is sent later makes the run too recent to prune."""
        try:
            return records.Reading(self.store, run_id).run.books.has_news
        except (RunNotFound, StoreError):
            return False

    def _remove(self, tables: Connection, run_id: str, remember: bool) -> bool:
        family = tables.family(run_id)
        for member in family:
            head = tables.head(member, lock=True)
            if head and self.store.is_live(tables, member, head.owner):
                return False
        for member in family:
            tables.remove(member, remember and member == run_id)
        return True

    def backup(self, path: portable.PathLike) -> None:
        """Write a SQLite store, even while it is in use, to one new file that is itself a store."""
        backup.write(self.store, path)

    def reindex(self) -> builtins.list[StoreError]:
        """Rebuild the `runs` table from the journals. Returns an error for each run that cannot be read."""
        return records.reindex(self.store)


def _checked_input(run: Run[Any], call: Call, given: Any) -> Json:
    definition = next((tool for tool in run.setup.tools if tool.get("name") == call.name), {})
    try:
        edited: Json = plain(given)
        problem = problem_with(definition, edited)
    except ValueError as error:
        problem = str(error)
    if problem:
        raise InvalidDecision(f"Those arguments do not fit {call.name}: {problem}. The call is still waiting.")
    return edited
