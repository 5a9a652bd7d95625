"""One thread that commits for all the runs that this process drives in a store.

Appends that arrive together share a transaction, and so a sync to disk. The thread also keeps the process's sign of
life. It ends soon after the last run comes to rest.
"""

import asyncio
import atexit
import queue
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from ...states.errors import StateloopError, StoreError
from ...tools.forks import PerProcess, this_process
from ...tools.threads import post, settle
from .connection import Connection
from .schema import FencedAppend

WATCH_SECONDS = 0.25
IDLE_SECONDS = 1.0
MAX_GROUP = 256
# The longest that an event loop is kept waiting for a commit.
QUICK_SECONDS = 0.001
# A driver that is leaving gives its tools five seconds.
LEAVING_SECONDS = 8.0
LEAVING_POLL_SECONDS = 0.002

Change = Callable[[Connection], Any]
Done = Callable[[Any, BaseException | None], object]


class Job(NamedTuple):
    change: Change | FencedAppend
    """It may run twice, and must raise its refusals before it writes."""
    done: Done
    creates: bool = False
    """It starts a run, so it may start the store too."""


class Database(Protocol):
    """What the writer needs of its `Store`."""

    def exists(self) -> bool: ...

    def connect(self, create: bool) -> Connection: ...

    def persist(self, work: Callable[[], Any]) -> Any: ...

    def disappear(self, owner: str) -> None: ...

    def vanished(self) -> StoreError: ...


class Holder(Protocol):
    """The driver of one run."""

    def is_leaving(self) -> bool:
        """Whether its caller has gone, and it is only saving what is under way."""

    def needs_this_thread(self) -> bool:
        """Whether the calling code is its own event loop, or one of its tools."""

    def watch(self, length: int | None) -> None:
        """Told the journal's length a few times a second; `None` if this process does not own the run."""


_running: PerProcess[set["Writer"]] = PerProcess(set)


class Writer:
    def __init__(self, store: Database) -> None:
        self._store = store
        self._process = this_process()
        self.owner: str | None = None
        """The token under which this process owns runs."""
        self.held: dict[str, Holder] = {}
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None
        self._was_quick = False
        self._is_needed = False
        """The last look found runs that are owned through the connection, or was unable to say."""

    def hold(self, run_id: str, holder: Holder) -> bool:
        """Reserve a run within this process."""
        with self._lock:
            if run_id in self.held:
                return False
            if self._thread is None:
                # A new token, so that a run whose release could not be saved does not look live again.
                self.owner = secrets.token_hex(7)
                thread = threading.Thread(target=self._work, name="stateloop-writer", daemon=True)
                thread.start()
                self._thread = thread
                _running().add(self)
            self.held[run_id] = holder
        return True

    def let_go(self, run_id: str) -> None:
        with self._lock:
            del self.held[run_id]

    def submit(self, job: Job) -> None:
        """For a held run."""
        self._jobs.put(job)

    def ask(self, change: Change | FencedAppend, creates: bool = False) -> "asyncio.Future[Any]":
        """`submit`, for a coroutine. A lone run waits here for a quick commit, which saves waking its loop."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        is_waiting = self._was_quick and len(self.held) == 1

        def done(value: Any, error: BaseException | None) -> None:
            outcomes.put((value, error))
            if not is_waiting:
                post(loop, settle, future, value, error)

        self.submit(Job(change, done, creates))
        if is_waiting:
            with suppress(queue.Empty):
                settle(future, *outcomes.get(timeout=QUICK_SECONDS))
            is_waiting = False
            if not outcomes.empty():  # It came just as the wait ended.
                settle(future, *outcomes.get())
        return future

    def is_leaving(self, run_id: str) -> bool:
        holder = self.held.get(run_id)
        return holder is not None and holder.is_leaving()

    def outwait(self, run_id: str) -> None:
        """Block while a driver here is letting go of the run, unless that would block the driver itself."""
        holder = self.held.get(run_id)
        if holder is None or holder.needs_this_thread():
            return
        deadline = time.monotonic() + LEAVING_SECONDS
        while self.is_leaving(run_id) and time.monotonic() < deadline:
            time.sleep(LEAVING_POLL_SECONDS)

    def stop_if_idle(self) -> None:
        if (thread := self._thread) and not self.held:
            self._jobs.put(None)
            thread.join(IDLE_SECONDS)

    def _work(self) -> None:
        last_job = last_watch = time.monotonic()
        while True:
            jobs = []
            with suppress(queue.Empty):
                jobs.append(self._jobs.get(timeout=WATCH_SECONDS))
                while len(jobs) < MAX_GROUP and not self._jobs.empty():
                    jobs.append(self._jobs.get_nowait())
            now = time.monotonic()
            if changes := [job for job in jobs if job]:
                self._commit(changes)
                last_job = now
            is_idle = None in jobs or now - last_job >= IDLE_SECONDS
            if self.held and self._is_needed and now - last_watch >= WATCH_SECONDS:
                self._watch()
                last_watch = now
            if is_idle and self._retire():
                return
            if is_idle and not self._is_needed:  # A driver that is still reading may be waiting for a pooler's place.
                self._disconnect()

    def _retire(self) -> bool:
        with self._lock:
            if self.held or not self._jobs.empty():
                return False
            connection = self._connection
            owner = self.owner
            self._connection = None
            self._thread = None
            self._is_needed = False
            _running().discard(self)
        # Outside the lock: closing can wait for the disk.
        self._store.disappear(owner or "")
        _close(connection)
        return True

    def _connect(self, create: bool) -> Connection:
        if not create and not self._store.exists():
            raise self._store.vanished()
        connection = self._store.connect(create=True)
        try:
            connection.appear(self.owner or "")
        except BaseException:
            _close(connection)
            raise
        return connection

    def _disconnect(self) -> None:
        _close(self._connection)
        self._connection = None

    def _use(self, work: Change, create: bool = False) -> Any:
        def attempt() -> Any:
            if this_process() != self._process:  # Under gevent a thread is a greenlet, and lives on in a fork.
                raise SystemExit
            connection = self._connection = self._connection or self._connect(create)
            try:
                return work(connection)
            finally:
                if connection.is_broken:
                    self._disconnect()

        return self._store.persist(attempt)

    def _commit(self, jobs: list[Job]) -> None:
        def together(connection: Connection) -> list[tuple[Any, BaseException | None]]:
            appends = [job.change for job in jobs if isinstance(job.change, FencedAppend)]
            with connection.transaction(only_fenced=len(appends) == len(jobs)):
                done = connection.append_fenced(appends) if appends else set()
                return [
                    (change.run_id in done, None) if isinstance(change, FencedAppend) else _outcome(change, connection)
                    for change, _, _ in jobs
                ]

        self._is_needed = True
        began = time.perf_counter()
        try:
            outcomes = self._use(together, any(job.creates for job in jobs))
        except Exception as error:
            outcomes = [(None, error)] * len(jobs)
        self._was_quick = time.perf_counter() - began < QUICK_SECONDS
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.done(*outcome)

    def _watch(self) -> None:
        with suppress(StoreError):  # The next commit reports it.
            lengths = self._use(lambda connection: connection.lengths(self.owner or ""))
            self._is_needed = bool(lengths)
            for run_id, holder in self.held.copy().items():
                holder.watch(lengths.get(run_id))


def _outcome(change: Change, connection: Connection) -> tuple[Any, BaseException | None]:
    try:
        return change(connection), None
    except StoreError:
        raise
    except StateloopError as refusal:
        return None, refusal


def _close(connection: Connection | None) -> None:
    with suppress(Exception):
        if connection:
            connection.close()


@atexit.register
def _finish_at_exit() -> None:
    """Streams that were left get to save, and closing folds SQLite's log into the main file."""
    for writer in list(_running()):
        for run_id in list(writer.held):
            writer.outwait(run_id)
        writer.stop_if_idle()
