"""`Runs`: everything that can be done to saved runs without the agent's code or an API key."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.errors import InvalidDecision, InvalidInput, RunNotFinished, StoreError
from ...states.history import Json, describe_all
from ...states.limits import Limits
from ...states.run import Run
from ...states.table import WORKING, State
from ...tools.content import Room, to_result
from ...tools.schemas import problem_with
from ...tools.values import plain
from .. import inputs
from ..journal.append import amend
from ..journal.reader import Pages, Reading, not_found, settled
from ..redaction import Rule, masker
from ..store import Location, open_store
from ..store.connection import Connection
from ..store.tables import Filter
from . import backup, controls, export, fork, housekeeping, load, originals, stats, timeline
from .export import PathLike

POLL_SECONDS = 0.1
NOT_GIVEN: Any = object()


@dataclass(slots=True)
class RunInfo:
    """A row of the index."""

    id: str
    agent: str | None
    parent: str | None
    title: str
    """The start of its prompt."""
    state: State
    phase: str | None
    reason: str | None
    """The run's, or `decided` for a paused run whose calls wait no longer."""
    steps: int
    tokens: int
    cost: float | None
    created_at: float
    updated_at: float
    events: int
    """The length of its journal."""
    live: bool
    """A process is driving it now."""
    queued: bool
    """It waits for a worker."""
    submitted: bool
    """The workers are to drive it, or to take it over."""

    @property
    def interrupted(self) -> bool:
        """Its driver has gone in the middle of the work, and no worker is to take it over."""
        return self.state in WORKING and not self.live and not self.queued


class Runs:
    """The runs in a store: a file path, a Postgres URL or `":memory:"`. By default it is the project's."""

    def __init__(self, store: Location = None) -> None:
        self.store = open_store(store)
        self.secrets: Callable[[], Iterable[str]] = tuple
        """Masked in exports, beside anything that looks like a key."""

    # Reading

    def get(self, run_id: str, *, step: int | None = None) -> Run:
        """The run as it stands, or as it stood after `step` model calls and their results."""
        if step is None:
            return Reading(self.store, settled(self.store, run_id)).run
        return self.trace(run_id, step=step).run

    def list(
        self,
        *,
        state: str | None = None,
        phase: str | None = None,
        reason: str | None = None,
        agent: str | None = None,
        since: timedelta | datetime | None = None,
        before: timedelta | datetime | None = None,
        limit: int = 50,
        page: int = 1,
    ) -> builtins.list[RunInfo]:
        """Top-level runs, newest first. `since` and `before` apply to their last event, as `prune` does."""
        if state is not None and state not in tuple(State):
            raise InvalidInput(f"There is no state {state!r}. The states are {', '.join(State)}.")
        if not (0 < limit < 2**31 and 0 < page < 2**31):
            raise InvalidInput("`limit` and `page` start at 1.")
        wanted = Filter(
            state=state and str(state),
            phase=phase and inputs.checked_name("A phase's name", phase),
            reason=reason and inputs.checked_name("A reason", reason),
            agent=agent and inputs.checked_name("An agent's name", agent),
            since=None if since is None else inputs.moment_ago(since),
            before=None if before is None else inputs.moment_ago(before),
        )

        def query(tables: Connection) -> builtins.list[RunInfo]:
            return [self._info(tables, row) for row in tables.listing(wanted, limit, (page - 1) * limit)]

        return self.store.read(query, [])

    def _info(self, tables: Connection, row: Json) -> RunInfo:
        live = self.store.is_live(tables, row["id"], row["owner"])
        same = {name: row[name] for name in ("id", "agent", "parent", "title", "reason", "steps", "tokens", "cost")}
        return RunInfo(
            **same,
            state=State(row["state"]),
            phase=row["current_phase"],
            created_at=row["created"],
            updated_at=row["updated"],
            events=row["seq"],
            live=live,
            submitted=bool(row["due"]),
            queued=bool(row["due"]) and row["owner"] is None,
        )

    def info(self, run_id: str) -> RunInfo:
        """One run's row of the index, which says whether it is live."""
        settled(self.store, run_id)

        def query(tables: Connection) -> RunInfo | None:
            row = tables.row(run_id)
            return self._info(tables, row) if row else None

        found = self.store.read(query, None)
        if found is None:
            raise not_found(self.store, run_id)
        return found

    def events(self, run_id: str) -> Iterator[ev.Event]:
        """The run's journal so far."""
        return iter(Pages(self.store, settled(self.store, run_id)))

    def trace(self, run_id: str, *, step: int | None = None) -> timeline.Trace:
        """The states and phases that the run visited and the calls that it made."""
        return timeline.trace_of(timeline.up_to_step(self.events(run_id), step))

    def original(self, run_id: str, call: str) -> str:
        """A result's text before it was cut. `call` is a call id, or the `step.position` in the cut's mark."""
        return originals.find(self.store, settled(self.store, run_id), call)

    def follow(self, run_id: str, *, timeout: float | None = None) -> Iterator[ev.Event]:
        """The journal so far, then each new event, until the run rests or its driver is gone for good."""
        pages = Pages(self.store, settled(self.store, run_id))
        for _ in self._until_at_rest(run_id, timeout):
            yield from pages

    def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Wait for a run that another process drives to come to rest."""
        for _ in self._until_at_rest(run_id, timeout):
            pass
        return self.get(run_id)

    def _until_at_rest(self, run_id: str, timeout: float | None) -> Iterator[None]:
        """Yields after each look at the run, the last time when it has found the run at rest."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            now = self.info(run_id)
            yield
            if not (now.live or now.submitted):
                return
            if deadline is not None and time.monotonic() > deadline:
                raise RunNotFinished(f"Run {run_id!r} has not come to rest in {timeout:g} s. Is a worker running?")
            time.sleep(POLL_SECONDS)

    def stats(self, *, since: timedelta | datetime = timedelta(days=7), agent: str | None = None) -> stats.Stats:
        """Error rates and latency for each tool, and runs, tokens and cost for each agent."""
        start = inputs.moment_ago(since)
        end = time.time()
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

        def make_for_exit(to: str) -> ev.Control:
            if input not in (None, {"phase": to}):
                raise InvalidDecision(
                    f"The move to {to!r} can be approved or denied, not changed. It is still waiting."
                )
            return ev.ExitDecided(to=to, approved=True, by=controls.who(by))

        return controls.decide(self.store, run_id, call_id, "gated", step, make, notes, make_for_exit)

    def deny(
        self,
        run_id: str,
        call_id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        step: int | None = None,
    ) -> Run:
        """Close a gated call with an error, which tells the model the `reason`."""

        def make(run: Run[Any], call: Call) -> ev.Control:
            why = reason and describe_all(inputs.checked_result(reason, run, call.position, len(run.calls))[0])
            return ev.Denied(step=run.steps, position=call.position, why=why, by=controls.who(by))

        def make_for_exit(to: str) -> ev.Control:
            why = reason and describe_all(to_result(reason, Room())[0])
            return ev.ExitDecided(to=to, approved=False, why=why, by=controls.who(by))

        return controls.decide(self.store, run_id, call_id, "gated", step, make, None, make_for_exit)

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
        """Stop a run once what is under way has ended."""
        return controls.pause(self.store, run_id, controls.who(by))

    def cancel(self, run_id: str, *, by: str | None = None) -> Run:
        """Call a run off, with its sub-agents."""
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
            if run.agent is None or run.parent or run.origin.redacted:
                raise InvalidInput(
                    f"Workers take only a named agent's own, unredacted runs, and {run_id!r} is not one."
                )
            return [] if live else [ev.Requeued(by=controls.who(by))]

        return amend(self.store, run_id, choose)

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
        return fork.fork(self.store, settled(self.store, run_id), step, new_id, results or {})

    def export(self, run_id: str, path: PathLike, *, redact: bool | Rule | Iterable[Rule] = True) -> None:
        """Write a run to one file. `redact` adds patterns or functions to the masking; `False` turns it off."""
        export.export(self.store, run_id, path, self._mask(redact))

    def export_lines(self, run_id: str, *, redact: bool | Rule | Iterable[Rule] = True) -> Iterator[bytes]:
        """The same as `export` writes, a line at a time."""
        return export.lines(self.store, run_id, self._mask(redact))

    def _mask(self, redact: bool | Rule | Iterable[Rule]) -> Callable[[str], str] | None:
        return None if redact is False else masker(() if redact is True else redact, self.secrets())

    def load(self, path: PathLike) -> Run:
        """Bring an export into the store. An unfinished run arrives paused, with no approvals."""
        return load.load(self.store, path)

    # Housekeeping

    def delete(self, run_id: str) -> None:
        """Remove a run and its sub-agents, and free the id."""
        housekeeping.delete(self.store, run_id)

    def prune(self, *, older_than: timedelta | datetime) -> builtins.list[str]:
        """Remove the finished and cancelled runs that were last touched before then. Their ids stay taken.

        A run with an unread note is kept.
        """
        return housekeeping.prune(self.store, inputs.moment_ago(older_than))

    def backup(self, path: PathLike) -> None:
        """Write a SQLite store, even while it is in use, to one new file that is itself a store."""
        backup.write(self.store, path)

    def reindex(self) -> builtins.list[StoreError]:
        """Rebuild the `runs` table and the snapshots from the journals. Returns why any run cannot be read."""
        return housekeeping.reindex(self.store)


def _checked_input(run: Run[Any], call: Call, given: Any) -> Json:
    try:
        edited: Json = plain(given)
        problem = problem_with(run.setup.definition_of(call.name), edited)
    except ValueError as error:
        problem = str(error)
    if problem:
        raise InvalidDecision(f"Those arguments do not fit {call.name}: {problem}. The call is still waiting.")
    return edited
