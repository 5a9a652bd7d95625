"""The buffer that `stream` yields from."""

import asyncio
import threading

from ...tools.threads import Job, post
from ..runs.updates import Update


class Listener:
    """Any thread may `add`. One reader takes batches, and the driver can wait for it to catch up.

    A job among the updates is an inline tool, for the reader to run.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._waiting: list[Update | Job] = []
        self._news = asyncio.Event()
        self._idle = asyncio.Event()
        self._closed = False

    def add(self, update: Update | Job) -> None:
        with self._lock:
            self._waiting.append(update)
            first = len(self._waiting) == 1
        if first:
            post(self._loop, self._news.set)

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self._idle.set()

    async def take(self) -> list[Update | Job]:
        """The next batch; an empty one after `close`. Asking says that the last batch has been dealt with."""
        while not self._waiting and not self._closed:
            self._idle.set()
            self._news.clear()
            await self._news.wait()
        with self._lock:
            batch = self._waiting
            self._waiting = []
        self._idle.clear()
        return batch

    @property
    def is_behind(self) -> bool:
        return not self._closed and (bool(self._waiting) or not self._idle.is_set())

    async def caught_up(self) -> None:
        while self.is_behind:
            self._idle.clear()
            await self._idle.wait()
