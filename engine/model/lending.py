"""A connection pool for each request that is under way.

httpcore looks at every connection of a pool, under one lock, when a request starts and again when it ends. With
hundreds of threads that costs more than the requests do. A pool with one connection has nothing to look through.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anthropic
import httpx2

from .connections import unshared_http_client

# The same as in the SDK's own pool.
MAX_CONNECTIONS = 1_000
MAX_IDLE = 100
IDLE_SECONDS = 5.0


@dataclass(slots=True)
class _Copy:
    client: anthropic.Anthropic
    http: httpx2.Client | None
    """Its own connections. `None` if the client has none to keep apart, as on a mock transport."""
    returned_at: float = 0.0


class Lender:
    """Lends copies of the default client. A user's client has its own limits and `close`, which copies would evade."""

    def __init__(self, client: anthropic.Anthropic) -> None:
        self._client = client
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._idle: deque[_Copy] = deque()

    @contextmanager
    def lend(self) -> Iterator[anthropic.Anthropic]:
        """The copy that was used last, whose connection is the likeliest to be open. It may wait for one."""
        with self._slots:
            with self._lock:
                copy = self._idle.pop() if self._idle else None
            copy = copy or self._new_copy()
            try:
                yield copy.client
            finally:
                self._take_back(copy)

    def _new_copy(self) -> _Copy:
        http = unshared_http_client(self._client)
        if isinstance(http, httpx2.Client):
            return _Copy(self._client.with_options(http_client=http), http)
        return _Copy(self._client, None)

    def _take_back(self, copy: _Copy) -> None:
        with self._lock:
            copy.returned_at = time.monotonic()
            self._idle.append(copy)
            stale_before = copy.returned_at - IDLE_SECONDS
            while self._idle and (len(self._idle) > MAX_IDLE or self._idle[0].returned_at < stale_before):
                if http := self._idle.popleft().http:
                    http.close()
