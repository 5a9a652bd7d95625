"""A function of the user's that gives a verdict. Predicates, guards, hooks and `reconcile` are all one of these."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..states.errors import Blocked
from . import schemas
from .loops import call_users
from .values import describe_error, inert

CHECK_SECONDS = 30.0
T = TypeVar("T")

log = logging.getLogger("stateloop")


class Check:
    """It is given the values that its parameters name. With `has_subject`, its first gets what it is asked about."""

    def __init__(
        self, label: str, function: Any, offered: Collection[str], has_subject: bool = False, is_private: bool = False
    ) -> None:
        """Raises `ValueError` if the function could not be called so. The errors of a private one are never quoted."""
        if not callable(function):
            raise ValueError(f"{label} must be a function, not {function!r}")
        self._label = label
        self.function: Callable[..., Any] = function
        self._is_private = is_private
        self._kept: dict[str, Any] = {}
        parameters = schemas.parameters(function)
        if has_subject and (not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL):
            raise ValueError(f"{label} needs a first parameter, for what it is asked about")
        rest = parameters[has_subject:]
        named = [p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if unknown := [p.name for p in named if p.name not in offered and p.default is p.empty]:
            raise ValueError(f"{label} asks for {unknown}; it may name some of {sorted(offered)}")
        self.names = [p.name for p in named if p.name in offered]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in rest)

    def keeping(self, context: dict[str, Any]) -> "Check":
        """A copy whose `ctx` has these fields, whichever run asks it. Any that it keeps already stay."""
        other = copy(self)
        other._kept = context | self._kept
        return other

    async def ask(
        self, values: Mapping[str, Any], *subject: Any, read: Callable[[Any], T], passes: type[Exception] = Blocked
    ) -> T:
        """What `read` makes of its answer. The one error that it may choose `passes`; any other becomes `Broken`."""
        if self._kept:
            values = {**values, "ctx": replace(values["ctx"], **self._kept)}
        given = values if self.takes_any else {name: values.get(name) for name in self.names}
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                return read(await call_users(partial(self.function, *subject, **given)))
        except passes:
            raise
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._broken(error) from None if self._is_private else error

    def _broken(self, error: BaseException) -> "Broken":
        # A hook's error can quote the very text that the hook was there to remove.
        is_private = self._is_private and not isinstance(error, BadAnswer)
        why = type(error).__name__ if is_private else describe_error(error)
        log.error("%s failed: %s\n%s", self._label, inert(why), "".join(traceback.format_tb(error.__traceback__)))
        return Broken(f"{self._label} failed: {why}")


class Broken(Blocked):
    """A check raised, took too long, or gave no usable answer. That never means "pass"."""


class BadAnswer(TypeError):
    """A check returned what it may not. The message does not quote it."""
