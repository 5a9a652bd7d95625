"""The checks that are asked about a call's arguments: a tool's approval predicate, and its `reconcile`."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from ..states.errors import Blocked
from . import schemas
from .checks import BadAnswer, Check
from .schemas import Json

ALL_ARGUMENTS = ("args", "arguments", "input")
T = TypeVar("T")


class NotStarted(Exception):
    """Raise this from `reconcile` when the call has had no effect and never will. The call then runs again."""


class CallCheck(Check):
    """It names some of the tool's arguments, or takes them all as a dict. It may name what is `filled` too."""

    def __init__(
        self, role: str, tool: str, function: Callable[..., Any], names: set[str], filled: Collection[str]
    ) -> None:
        if not callable(function):
            raise ValueError(f"its {role} must be a function")
        asked = [p.name for p in schemas.parameters(function) if p.kind is not p.VAR_KEYWORD]
        self._takes_all = bool(asked) and asked[0] in ALL_ARGUMENTS and asked[0] not in names
        known = {*filled} if self._takes_all else {*filled, *names}
        # Even with a default, a misspelt name would make `env == "prod"` false, and open the gate.
        if not set(asked[self._takes_all :]) <= known:
            raise ValueError(
                f"its {role} asks for {sorted(set(asked) - known)}; "
                f"name some of {sorted(names)} and `ctx`, or take `args` to get the arguments as a dict"
            )
        super().__init__(f"the {role} of {tool}", function, known, self._takes_all)

    async def ask_about(
        self, arguments: Json, filled: Json, read: Callable[[Any], T], passes: type[Exception] = Blocked
    ) -> T:
        """As `Check.ask`."""
        values = {name: value for name, value in filled.items() if name in self.names}
        if self._takes_all:
            return await self.ask(values, arguments, read=read, passes=passes)
        return await self.ask(values | arguments, read=read, passes=passes)


def yes_or_no(verdict: Any) -> bool:
    if verdict is None:
        raise BadAnswer("it returned None, not True or False")
    return bool(verdict)


def found_result(result: Any) -> Any:
    """A look-up that finds nothing often gives one of these, which must not pass for the call's success."""
    if result is None or result is False:
        raise BadAnswer(f"it returned {result}; return the call's result, or raise NotStarted")
    return result
