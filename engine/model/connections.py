"""A client's connections belong to one process and, if it is async, to one event loop. Others get their own."""

import asyncio
import copy
import inspect
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import httpcore2
import httpx2

from ...tools.forks import PerProcess, is_forked
from ...tools.loops import current_caller

T = TypeVar("T")
SdkClient: TypeAlias = Any
"""Any of the SDK's clients, sync or async. They have no public base class."""
HttpClient = httpx2.Client | httpx2.AsyncClient
ByLoop = dict[asyncio.AbstractEventLoop | None, HttpClient | None]

# By the user's HTTP client, so that a program which makes an `Agent` for each request still reuses connections.
# The value `None` stands for that client itself; in an async client's entry, the key `None` says that a loop has it.
_stand_ins: PerProcess[WeakKeyDictionary[HttpClient, ByLoop]] = PerProcess(WeakKeyDictionary)


def http_client_for_here(client: SdkClient) -> HttpClient | None:
    """An HTTP client with the SDK client's settings that may be used here; `None` if its own may be."""
    is_async = inspect.iscoroutinefunction(client.close)
    if not (is_async or is_forked()):
        return None
    own = _http_client_of(client)
    if own is None:
        return None
    by_loop = _stand_ins().setdefault(own, {})
    loop = asyncio.get_running_loop() if is_async else None
    if loop not in by_loop:
        for closed in [old for old in list(by_loop) if old and old.is_closed()]:
            by_loop.pop(closed, None)
        # The user's first loop keeps the client's own connections, which the user's tools may be using there too.
        if is_forked() or current_caller() or None in by_loop:
            by_loop[loop] = unshared_http_client(client)
        else:
            by_loop[loop] = by_loop[None] = None
    return by_loop[loop]


def unshared_http_client(client: SdkClient) -> HttpClient | None:
    """A new HTTP client with the SDK client's settings and no connections; `None` if its own keeps none either."""
    own = _http_client_of(client)
    other = _unshared(own)
    return None if other is own else other


def _http_client_of(client: SdkClient) -> HttpClient | None:
    return next((value for value in vars(client).values() if isinstance(value, HttpClient)), None)


def _unshared(value: T) -> T:
    """A copy with empty connection pools, or the value itself if it holds none.

    httpx cannot copy a client, and a new one would lack the user's proxy, certificates and hooks. The pools are found
    by their types, so no private name is relied on.
    """
    if isinstance(value, httpcore2.ConnectionPool):
        return _changed(value, _state_of(httpcore2.ConnectionPool()))
    if isinstance(value, httpcore2.AsyncConnectionPool):
        return _changed(value, _state_of(httpcore2.AsyncConnectionPool()))
    # The SDK's aiohttp transport opens its session on first use, unless it was given a function that does.
    if isinstance(value, httpx2.AsyncBaseTransport) and hasattr(value, "get_client"):
        session = getattr(value, "client", None)
        return _changed(value, {"client": session if callable(session) else None})
    if isinstance(value, dict | HttpClient | httpx2.BaseTransport | httpx2.AsyncBaseTransport):
        changes = {name: new for name, old in _fields(value).items() if (new := _unshared(old)) is not old}
        if changes:
            return _changed(value, changes)
    return value


def _state_of(pool: object) -> dict[str, object]:
    """Its lists hold its connections and requests, and its lock may be held by a thread that is gone."""
    return {name: part for name, part in vars(pool).items() if isinstance(part, list) or hasattr(part, "__enter__")}


def _fields(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else vars(value)


def _changed(value: T, changes: dict[str, object]) -> T:
    other = copy.copy(value)
    _fields(other).update(changes)
    return other
