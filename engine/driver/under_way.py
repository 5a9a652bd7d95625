"""What a driver can have under way: one request, one holdup, and any number of calls. Each reports to its mailbox."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.call import Call
from ...states.caps import seconds_left
from ...states.run import Run
from .mailbox import Mailbox
from .ports import ModelPort, ToolPort
from .screening import Screened


class Holdup:
    """For something that holds the driver up and has no event: a backoff, the user's checks, or a stream's reader."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._task: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._task is not None

    def begin(self, condition: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(condition)
        self._task.add_done_callback(self._end)

    def drop(self) -> None:
        if self._task:
            self._task.cancel()

    def _end(self, task: asyncio.Task[None]) -> None:
        self._task = None
        self._mailbox.put(None if task.cancelled() else task.exception())


class OpenRequest:
    """The request at the model port."""

    def __init__(self, model: ModelPort, mailbox: Mailbox, backoff: Holdup) -> None:
        self._model = model
        self._mailbox = mailbox
        self._backoff = backoff
        self._task: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._task is not None

    def begin(self, run: Run[Any]) -> None:
        self._task = asyncio.create_task(self._ask(run))

    def drop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
            self._mailbox.put(self._model.dropped())

    async def _ask(self, run: Run[Any]) -> None:
        item: ev.Event | BaseException
        try:
            item = await self._model.ask(run)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Such as a scripted model's complaint: the caller should see it.
            item = error
        if isinstance(item, ev.RequestFailed) and item.retry_in:
            self._backoff.begin(asyncio.sleep(min(item.retry_in, seconds_left(run, time.time()))))
        self._task = None
        self._mailbox.put(item)


class OpenCalls:
    """The calls at the tool port. Each start that has been saved is handed to it once."""

    def __init__(self, tools: ToolPort, mailbox: Mailbox) -> None:
        self._tools = tools
        self._mailbox = mailbox
        self._handled: set[tuple[int, int, int]] = set()
        """By step, position and attempt."""
        self.running: set[int] = set()
        """By position."""

    def due(self, run: Run[Any]) -> list[Call]:
        """The calls that are saved as started, and have been neither begun nor withdrawn."""
        if not run.calls:
            self._handled.clear()
        return [
            call
            for call in run.calls
            if call.status == "started" and (run.steps, call.position, call.attempts) not in self._handled
        ]

    def begin(self, run: Run[Any], call: Call, screened: Screened) -> None:
        self._handled.add((run.steps, call.position, call.attempts))
        self.running.add(call.position)
        self._tools.start(run, call, screened, partial(self._end, call.position))

    def withdraw(self, run: Run[Any], call: Call) -> None:
        self._handled.add((run.steps, call.position, call.attempts))
        self._mailbox.put(ev.CallWithdrawn(step=run.steps, position=call.position))

    def _end(self, position: int, item: ev.Event | BaseException | None) -> None:
        self.running.remove(position)
        self._mailbox.put(item)
