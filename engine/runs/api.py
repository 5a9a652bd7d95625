"""`Runs`: everything that can be done to saved runs without the agent's code or an API key."""

from __future__ import annotations

import builtins
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.errors import InvalidDecision, InvalidInput, StoreError
from ...states.history import Json, describe_all
from ...states.limits import Limits
from ...states.run import Run
from ...states.table import State
from ...tools.content import Room, to_result
from ...tools.schemas import problem_with
from ...tools.values import plain
from .. import inputs
from ..journal.append import amend
from ..journal.reader import Pages, Reading, settled
from ..redaction import Rule, masker
from ..store import Location, open_store
from ..store.listing import Filter
from . import backup, controls, export, fork, housekeeping, index, load, originals, stats, timeline, waits, watching
from .export import PathLike
from .index import RunInfo
from .updates import Update
from .waits import Receipt

NOT_GIVEN: Any = object()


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
        tags: Mapping[str, str] | None = None,
        text: str | None = None,
        since: timedelta | datetime | None = None,
        before: timedelta | datetime | None = None,
        limit: int = 50,
        page: int = 1,
    ) -> builtins.list[RunInfo]:
        """Top-level runs, newest first. `since` and `before` apply to their last event, as `prune` does.

        A run must have all the `tags`, and its users must have said each word of `text`.
        """
        if state is not None and state not in tuple(State):
            raise InvalidInput(f"There is no state {state!r}. The states are {', '.join(State)}.")
        if reason is not None and reason not in index.REASONS:
            raise InvalidInput(f"There is no reason {reason!r}. The reasons are {', '.join(index.REASONS)}.")
        if not (0 < limit < 2**31 and 0 < page < 2**31):
            raise InvalidInput("`limit` and `page` start at 1.")
        wanted = Filter(
            state=state and str(state),
            phase=phase and inputs.checked_name("A phase's name", phase),
            reason=reason and str(reason),
            agent=agent and inputs.checked_name("An agent's name", agent),
            since=None if since is None else inputs.moment_ago(since),
            before=None if before is None else inputs.moment_ago(before),
            terms=index.terms_for(self.store, tags, text),
        )
        return index.find(self.store, wanted, limit, (page - 1) * limit)

    def info(self, run_id: str) -> RunInfo:
        """One run's row of the index, which says whether it is live."""
        return index.info(self.store, settled(self.store, run_id))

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
        for _ in index.until_at_rest(self.store, run_id, timeout):
            yield from pages

    def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Wait for a run that another process drives to come to rest."""
        for _ in index.until_at_rest(self.store, settled(self.store, run_id), timeout):
            pass
        return self.get(run_id)

    def watch(
        self, run_id: str, *, after: Run[Any] | None = None, timeout: float | None = None
    ) -> Generator[Update | Run, None, None]:
        """The updates of `stream`, for a reader who does not drive the run: the reply so far, and all that follows.

        It ends with the `Run`, once that rests. With `after`, it begins where that earlier `Run` stood.
        """
        return watching.watch(self.store, _watched(run_id, after), after, timeout)

    def awatch(
        self, run_id: str, *, after: Run[Any] | None = None, timeout: float | None = None
    ) -> AsyncGenerator[Update | Run, None]:
        """`watch`, for a coroutine."""
        return watching.awatch(self.store, _watched(run_id, after), after, timeout)

    def stats(self, *, since: timedelta | datetime = timedelta(days=7), agent: str | None = None) -> stats.Stats:
        """Error rates and latency for each tool, and runs, tokens and cost for each agent."""
        start = inputs.moment_ago(since)
        end = time.time()
        return self.store.read(lambda tables: stats.gather(tables, start, end, agent), stats.Stats(start, end, [], []))

    # Deciding. Each takes `by`, which defaults to the login name, and `step`, which refuses a stale decision.
    # The call's id may be left out when only one call waits for that kind of decision.

    def approve(
        self,
        run_id: str,
        call_id: str | None = None,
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
        call_id: str | None = None,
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
        call_id: str | None = None,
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
            if retry:
                return controls.retry_of(run, call, controls.who(by))
            about: Json = {"step": run.steps, "position": call.position, "by": controls.who(by)}
            failed = error is not None
            content, original = inputs.checked_result(
                error if failed else result, run, call.position, len(run.calls), failed
            )
            return ev.Resolved(**about, content=content, original=original, is_error=failed or None)

        return controls.decide(self.store, run_id, call_id, "in-doubt", step, make)

    def answer(
        self, run_id: str, call_id: str | None, value: Any, *, by: str | None = None, step: int | None = None
    ) -> Run:
        """End a wait, with `value` as the call's result."""
        checked = inputs.checked_answer(value)

        def make(run: Run[Any], call: Call) -> ev.Control:
            return waits.answer_to(run, call, checked, controls.who(by))

        return controls.decide(self.store, run_id, call_id, "waiting", step, make)

    def signal(self, key: str, value: Any = None, *, signal_id: str | None = None, by: str | None = None) -> Receipt:
        """End the waits that are open on `key`. If none is, the signal is kept for the first to come.

        A repeat changes nothing. It is known by its key and its `signal_id`, or without one by its key and its value.
        """
        return waits.signal(self.store, key, inputs.checked_answer(value), signal_id, controls.who(by))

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

    def delete(self, run_id: str | None = None, *, tags: Mapping[str, str] | None = None) -> builtins.list[str]:
        """Remove a run, or every run that has all the `tags`, with their sub-agents. Returns their ids."""
        if run_id is not None and tags is None:
            housekeeping.delete(self.store, run_id)
            return [run_id]
        if run_id is not None or not tags:
            raise InvalidInput("Give either a run id, or at least one tag.")
        return housekeeping.delete_tagged(self.store, index.terms_for(self.store, tags, None))

    def prune(self, *, older_than: timedelta | datetime) -> builtins.list[str]:
        """Remove the finished and cancelled runs that were last touched before then. Their ids stay taken.

        A run with an unread note is kept.
        """
        return housekeeping.prune(self.store, inputs.moment_ago(older_than))

    def backup(self, path: PathLike) -> None:
        """Write a SQLite store, even while it is in use, to one new file that is itself a store."""
        backup.write(self.store, path)

    def reindex(self) -> builtins.list[StoreError]:
        """Rebuild the indexes and the snapshots from the journals. Returns why any run cannot be read."""
        return housekeeping.reindex(self.store)


def _watched(run_id: str, after: Run[Any] | None) -> str:
    if after is not None and not (isinstance(after, Run) and after.id == run_id):
        raise InvalidInput("`after` is the same run as it stood earlier, such as the one that `get` returned.")
    return inputs.checked_run_id(run_id)


def _checked_input(run: Run[Any], call: Call, given: Any) -> Json:
    try:
        edited: Json = plain(given)
        problem = problem_with(run.setup.definition_of(call.name), edited)
    except ValueError as error:
        problem = str(error)
    if problem:
        raise InvalidDecision(f"Those arguments do not fit {call.name}: {problem}. The call is still waiting.")
    return edited
