"""One thread that commits for all the runs that this process drives in a store.

Appends that arrive together share a transaction, and so a sync to disk. The thread's connection is also the
process's sign of life. It ends soon after the last run comes to rest.
"""

import atexit
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from ...states.errors import StateloopError, StoreError
from .base import Connection, Store
from .tables import Advance

WATCH_SECONDS = 0.25
IDLE_SECONDS = 1.0
MAX_GROUP = 256

Change = Callable[[Connection], Any]
Done = Callable[[Any, BaseException | None], object]
Watcher = Callable[[int | None], object]

_running: WeakSet["Writer"] = WeakSet()


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.owner: str | None = None
        self.held: dict[str, Watcher] = {}
        self._jobs: queue.SimpleQueue[tuple[Change | Advance, Done] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None

    def hold(self, run_id: str, watcher: Watcher) -> bool:
        """Reserve a run within this process. `watcher` is told its journal's length a few times a second."""
        with self._lock:
            if run_id in self.held:
                return False
            self.held[run_id] = watcher
            if self._thread is None:
                # A new token, so that a run whose release could not be saved does not look live again.
                self.owner = secrets.token_hex(7)
                self._thread = threading.Thread(target=self._work, name="stateloop-writer", daemon=True)
                self._thread.start()
                _running.add(self)
        return True

    def let_go(self, run_id: str) -> None:
        with self._lock:
            del self.held[run_id]

    def submit(self, change: Change | Advance, done: Done) -> None:
        """For a held run. `change` may run twice, and must raise its refusals before it writes."""
        self._jobs.put((change, done))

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
            now, told_to_stop = time.monotonic(), None in jobs
            if jobs:
                self._commit([job for job in jobs if job])
                last_job = now
            if self.held and now - last_watch >= WATCH_SECONDS:
                self._watch()
                last_watch = now
            if not self.held and (told_to_stop or now - last_job >= IDLE_SECONDS) and self._retire():
                return

    def _retire(self) -> bool:
        with self._lock:
            if self.held or not self._jobs.empty():
                return False
            connection, self._connection, self._thread = self._connection, None, None
        _close(connection)  # Outside the lock: closing can wait for the disk.
        return True

    def _connect(self) -> Connection:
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

    def _use(self, work: Change) -> Any:
        def attempt() -> Any:
            self._connection = self._connection or self._connect()
            return work(self._connection)

        return self._store.persist(attempt, self._disconnect)

    def _commit(self, jobs: list[tuple[Change | Advance, Done]]) -> None:
        def together(connection: Connection) -> list[tuple[Any, BaseException | None]]:
            advances = [change for change, _ in jobs if isinstance(change, Advance)]
            with connection.transaction(only_advances=len(advances) == len(jobs)):
                done = connection.advance(advances) if advances else set()
                return [
                    (change.run_id in done, None) if isinstance(change, Advance) else _outcome(change, connection)
                    for change, _ in jobs
                ]

        try:
            outcomes = self._use(together) if jobs else []
        except Exception as error:
            outcomes = [(None, error)] * len(jobs)
        for (_, done), outcome in zip(jobs, outcomes, strict=True):
            done(*outcome)

    def _watch(self) -> None:
        with suppress(StoreError):  # The next commit reports it.
            lengths = self._use(lambda connection: connection.lengths(self.owner or ""))
            for run_id, watcher in list(self.held.items()):
                watcher(lengths.get(run_id))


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
def _stop_idle_writers() -> None:
    """Closing folds SQLite's log into the main file, and an open connection must not cross a fork."""
    for writer in list(_running):
        writer.stop_if_idle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_idle_writers, after_in_child=_running.clear)
