"""Running the verbs that drive many runs at once, so that Ctrl-C and SIGTERM drain them."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


def until_signalled(work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """`work` is given an event that the first signal sets. A second one stops the process at once."""

    async def main() -> T:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def drain(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, drain)
        return await work(stop)

    return asyncio.run(main())
