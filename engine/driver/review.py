"""Between a tool's ending and its event: what it did to the run's data, and the result hooks."""

from dataclasses import replace
from typing import Any

from ...states.call import Call
from ...states.data import changes_between
from ...states.errors import Blocked, InvalidInput
from ...states.history import Content, Json
from ...states.run import Run
from ...tools.content import MAX_ORIGINAL_CHARS, to_result
from ...tools.context import Data
from ...tools.running import Ending, unusable
from ...tools.values import plain
from ..config import Config
from ..hooks import content_through
from ..inputs import checked_data, room_for
from .hooking import as_asked, context_for, reason_of


class Review:
    """For one attempt. It takes what it needs of the run at once, since a late result finds the run changed."""

    def __init__(self, config: Config, run: Run[Any], call: Call, arguments: Json | None, deps: Any) -> None:
        self._hooks = config.hooks.result
        self._room = room_for(run, call.position, len(run.calls))
        self._before = run.data
        self._call = as_asked(call, arguments or {}) if self._hooks else None
        self.context = context_for(run, deps, call)
        tool = config.tools.get(call.name)
        self.data = Data(plain(run.data)) if tool and tool.takes_data and not call.wait else None
        """The tool's own copy."""
        self.room = replace(self._room, chars=MAX_ORIGINAL_CHARS) if self._hooks else self._room
        """For the tool's value. Hooks see it before it is cut."""

    @property
    def is_needed(self) -> bool:
        return bool(self._hooks) or self.data is not None

    async def of(self, ending: Ending) -> Ending:
        if self.data is not None and ending.has_succeeded:
            try:
                ending.changes = list(changes_between(self._before, checked_data(self.data))) or None
            except InvalidInput as error:
                ending = replace(unusable(error, self._room, ending.kind == "wait"), seconds=ending.seconds)
        if self._hooks and ending.terms:
            ending.terms = replace(ending.terms, is_hooked=True)
        elif self._hooks and ending.kind != "timeout":
            await self._hook(ending)
        return ending

    async def _hook(self, ending: Ending) -> None:
        is_error = ending.kind != "result"

        def convert(value: Any) -> Content:
            return to_result(value, self.room, text_only=is_error)[0]

        try:
            content = await content_through(self._hooks, ending.content, convert, ctx=self.context, call=self._call)
        except Blocked as blocked:
            what = "The tool ran, so do not repeat it, but its result" if ending.has_succeeded else "The tool's error"
            content = f"{what} was withheld: {reason_of(blocked)}"
            if not is_error:
                ending.kind = "error"
                ending.is_withheld = True
        ending.is_replaced = content != ending.content
        ending.content, ending.original = to_result(content, self._room, text_only=is_error)
        ending.traceback = ending.frames  # The whole one quotes errors that no hook has seen.
