"""The private event loop that all of a process's MCP sessions share."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TypeVar

from ..forks import PerProcess
from ..loops import LoopThread

T = TypeVar("T")

_threads: PerProcess[list[LoopThread]] = PerProcess(list)


def submit(work: Coroutine[object, object, T]) -> Future[T]:
    """Start a coroutine there, from any thread."""
    threads = _threads()
    if not threads:
        threads.append(LoopThread("mcp"))
    return asyncio.run_coroutine_threadsafe(work, threads[0].loop)
