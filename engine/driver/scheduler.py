"""The loop's world in real time: it begins what the run calls for, and takes events in the order that they happen."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from ...states import events as ev
from ...states.run import Run
from ...states.table import AWAITING
from .listener import Listener
from .mailbox import Mailbox
from .planner import Planner
from .ports import ModelPort, ToolPort
from .questions import Question, ask_all
from .under_way import Holdup, OpenCalls, OpenRequest

GRACE_SECONDS = 5.0
# A web server may leave a stream to the collector, which can take any time.
READER_SECONDS = 3.0


class Scheduler:
    """Works with any pair of ports."""

    def __init__(self, planner: Planner, model: ModelPort, tools: ToolPort, listener: Listener | None) -> None:
        self._planner = planner
        self._model = model
        self._tools = tools
        self._listener = listener
        self.mailbox = Mailbox()
        self._holdup = Holdup(self.mailbox)
        self._request = OpenRequest(model, self.mailbox, self._holdup)
        self._calls = OpenCalls(tools, self.mailbox)
        self._is_planned = False
        """The planner has seen the run as it now stands."""
        self._is_cancelling = False
        self._is_stopping = False
        self.is_deserted = False
        """It has stopped because nobody was reading its stream."""

    def may_plan(self, run: Run[Any]) -> bool:
        self._is_planned = False
        if self._request.is_open or self.mailbox.has_mail:
            return False
        if run.steering.pause_requested or run.steering.cancel_requested:
            return not self._calls.running
        # A reader who leaves the stream finds that nothing was begun behind their back.
        is_ahead = self._listener and self._listener.is_behind
        self._is_planned = not (self._is_stopping or is_ahead or self._questions(run))
        return self._is_planned

    def is_leaving(self, run: Run[Any]) -> bool:
        if not self._is_stopping:
            return False
        return not (self._request.is_open or self.mailbox.has_mail or self._calls.running or self._calls.due(run))

    async def act(self, run: Run[Any]) -> list[ev.Event]:
        now = time.time()  # Before the errands are looked at, so that no deadline falls in between.
        for call in self._calls.due(run):
            if self._is_stopping:
                self._calls.withdraw(run, call)
            else:
                self._calls.begin(run, call, self._planner.screened(run, call))
        self._model.keep_to(run)
        if run.steering.cancel_requested and not self._is_cancelling:
            self._is_cancelling = True
            self._wind_down(GRACE_SECONDS)
        elif run.steering.pause_requested:
            self._wind_down(None)
        elif not (self._is_stopping or self._is_cancelling):
            self._begin_next(run)
        deadlines = (deadline - now for call in run.calls for deadline in call.deadlines if deadline > now)
        return await self.mailbox.take(min(deadlines, default=None))

    def stop(self, grace: float | None, interrupted: bool) -> None:
        """Begin nothing more. The arguments are those of `ToolPort.stop`; with no `grace`, a request may finish too."""
        self._is_stopping = True
        self._wind_down(grace, interrupted)
        self.mailbox.wake()

    async def close(self) -> None:
        self._request.drop()
        self._holdup.drop()
        await self._tools.close()

    def _questions(self, run: Run[Any]) -> list[Question]:
        errand = self._tools.errand(run)
        return [errand] if errand else self._planner.questions(run)

    def _begin_next(self, run: Run[Any]) -> None:
        if self._request.is_open or self._holdup.is_open or self.mailbox.has_mail:
            return
        if questions := self._questions(run):
            self._holdup.begin(ask_all(questions))
        elif self._is_planned and run.state == AWAITING:
            self._request.begin(run)
        elif self._listener and self._listener.is_behind:
            self._holdup.begin(self._await_reader(self._listener))
        elif not self._is_planned:
            self.mailbox.wake()  # What held the planner up ended during the commit.

    async def _await_reader(self, listener: Listener) -> None:
        while listener.is_behind:
            with suppress(TimeoutError):
                async with asyncio.timeout(READER_SECONDS):
                    await listener.caught_up()
            if listener.is_behind and not self._tools.has_begun:
                self.is_deserted = True
                self.stop(GRACE_SECONDS, interrupted=False)
                return

    def _wind_down(self, grace: float | None, interrupted: bool = False) -> None:
        self._tools.stop(grace, interrupted)
        if grace is not None:
            self._request.drop()
            self._holdup.drop()
            self.mailbox.wake()
