"""Where the work that a driver has under way leaves word, and where the driver waits for it."""

import asyncio

from ...states import events as ev


class Mailbox:
    """For use on one event loop."""

    def __init__(self) -> None:
        self._items: list[ev.Event | BaseException] = []
        self._woken = asyncio.Event()

    @property
    def has_mail(self) -> bool:
        return bool(self._items)

    def put(self, item: ev.Event | BaseException | None) -> None:
        if item is not None:
            self._items.append(item)
        self.wake()

    def wake(self) -> None:
        """Have the driver look at its run again, although nothing has happened to record."""
        self._woken.set()

    async def take(self, seconds: float | None = None) -> list[ev.Event]:
        """Wait to be woken, or for `seconds`. Raises any error that has been put here."""
        alarm = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.wake)
        await self._woken.wait()
        if alarm:
            alarm.cancel()
        self._woken.clear()
        items = self._items
        self._items = []
        for item in items:
            if isinstance(item, BaseException):
                raise item
        return [item for item in items if isinstance(item, ev.Event)]
