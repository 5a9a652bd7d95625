"""A client's connections belong to one process and, if it is async, to one event loop. Others get their own."""

import asyncio
import copy
import inspect
from typing import Any
from weakref import WeakKeyDictionary

import httpcore2
import httpx2

from ...tools.forks import PerProcess, is_forked
from ...tools.loops import current_caller

POOLS = (httpcore2.ConnectionPool, httpcore2.AsyncConnectionPool)
HTTP_CLIENTS = (httpx2.Client, httpx2.AsyncClient)
HOLDERS = (*HTTP_CLIENTS, httpx2.BaseTransport, httpx2.AsyncBaseTransport)

ByLoop = dict[asyncio.AbstractEventLoop | None, Any]

# By the user's HTTP client, so that a program which makes an `Agent` for each request still reuses connections.
# The value `None` stands for that client itself; in an async client's entry, the key `None` says that a loop has it.
_stand_ins: PerProcess[WeakKeyDictionary[Any, ByLoop]] = PerProcess(WeakKeyDictionary)


def http_client_for_here(client: Any) -> Any:
    """An HTTP client with the SDK client's settings that may be used here; `None` if its own may be."""
    is_async = inspect.iscoroutinefunction(client.close)
    if not (is_async or is_forked()):
        return None
    own = next((value for value in vars(client).values() if isinstance(value, HTTP_CLIENTS)), None)
    if own is None:
        return None
    by_loop = _stand_ins().setdefault(own, {})
    loop = asyncio.get_running_loop() if is_async else None
    if loop not in by_loop:
        for closed in [old for old in list(by_loop) if old and old.is_closed()]:
            by_loop.pop(closed, None)
        # The user's first loop keeps the client's own connections, which the user's tools may be using there too.
        if is_forked() or current_caller() or None in by_loop:
            stand_in = _unshared(own)
            by_loop[loop] = None if stand_in is own else stand_in
        else:
            by_loop[loop] = by_loop[None] = None
    return by_loop[loop]


def _unshared(value: Any) -> Any:
    """A copy with empty connection pools, or the value itself if it holds none.

    httpx cannot copy a client, and a new one would lack the user's proxy, certificates and hooks.
    """
    if isinstance(value, POOLS):
        fresh = vars(httpcore2.ConnectionPool() if isinstance(value, POOLS[0]) else httpcore2.AsyncConnectionPool())
        # Its lists hold its connections and requests, and its lock may be held by a thread that is gone.
        state = {name: part for name, part in fresh.items() if isinstance(part, list) or hasattr(part, "__enter__")}
        return _changed(value, state)
    if isinstance(value, dict):
        changes = _changes(value)
        return value | changes if changes else value
    if isinstance(value, HOLDERS) and (changes := _changes(vars(value))):
        return _changed(value, changes)
    return value


def _changes(fields: dict[Any, Any]) -> dict[Any, Any]:
    return {name: new for name, old in fields.items() if (new := _unshared(old)) is not old}


def _changed(value: Any, fields: dict[str, Any]) -> Any:
    other = copy.copy(value)
    vars(other).update(fields)
    return other
