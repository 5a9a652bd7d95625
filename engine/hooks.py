"""`Hooks`: the user's checks on what enters a run and what leaves it."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from ..states.errors import InvalidInput
from ..states.history import Json
from ..tools.checks import BadAnswer, Check

T = TypeVar("T")
Hook = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each returns `None` to pass, returns a replacement, or raises `Blocked`. Each may be async, and name `ctx`."""

    message: Hook | None = None
    """Gets the prompt, and each later message of the user's."""
    call: Hook | None = None
    """Gets each `ToolCall` before it is approved or run. Its replacement is the new arguments."""
    result: Hook | None = None
    """Gets each tool's result or error, whole. It may also name `call`."""
    answer: Hook | None = None
    """Gets the text of the model's answer."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call, as a hook sees it."""

    name: str
    input: Json
    id: str = ""


@dataclass(frozen=True)
class Chains:
    """An agent's hooks of each kind, in the order in which they are asked."""

    message: tuple[Check, ...] = ()
    call: tuple[Check, ...] = ()
    result: tuple[Check, ...] = ()
    answer: tuple[Check, ...] = ()

    def under(self, parent: "Chains") -> "Chains":
        """For a sub-agent, so that delegating is no way around a parent's checks on tools."""
        return replace(self, call=_joined(self.call, parent.call), result=_joined(self.result, parent.result))

    @property
    def checks(self) -> tuple[Check, ...]:
        return (*self.message, *self.call, *self.result, *self.answer)


def _joined(own: tuple[Check, ...], inherited: tuple[Check, ...]) -> tuple[Check, ...]:
    """A function that both agents were given is asked once."""
    return own + tuple(check for check in inherited if all(check.function != other.function for other in own))


def chains_of(hooks: Hooks | Iterable[Hooks]) -> Chains:
    listed = list(hooks) if isinstance(hooks, Iterable) else [hooks]
    if not all(isinstance(item, Hooks) for item in listed):
        raise InvalidInput("`hooks` is a Hooks, such as Hooks(result=function), or a list of those.")

    def chain(kind: str) -> tuple[Check, ...]:
        offered = ("ctx", "call") if kind == "result" else ("ctx",)
        functions = [getattr(item, kind) for item in listed if getattr(item, kind) is not None]
        return tuple(Check(f"the {kind} hook", function, offered, has_subject=True) for function in functions)

    try:
        return Chains(**{kind.name: chain(kind.name) for kind in fields(Hooks)})
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"Those hooks cannot be used: {error}.") from None


async def through(chain: Iterable[Check], subject: T, convert: Callable[[Any], T], **values: Any) -> T:
    """`subject` as a chain leaves it. Raises `Blocked`. `convert` checks a replacement, and raises at a bad one."""
    subject = deepcopy(subject)

    def read(answer: Any) -> T:
        if isinstance(answer, bool):
            raise BadAnswer(f"it returned {answer}; return None to pass, or raise Blocked(reason)")
        try:
            return convert(subject if answer is None else answer)  # It may have been changed in place.
        except (ValueError, TypeError):
            raise BadAnswer(f"the {type(answer).__name__} that it returned cannot be used as a replacement") from None

    for check in chain:
        subject = await check.ask(values, subject, read=read)
    return subject
