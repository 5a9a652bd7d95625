"""`Hooks`: the user's checks on what enters a run and what leaves it."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from ..states.errors import Blocked, InvalidInput
from ..states.history import Content, Json, blocks_of, describe_all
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

    def under(self, parent: "Chains", **context: Any) -> "Chains":
        """For a sub-agent, so that delegating is no way around a parent's hooks. They keep the parent's `context`."""

        def joined(own: tuple[Check, ...], inherited: tuple[Check, ...]) -> tuple[Check, ...]:
            # A function that both agents were given is asked once, unless it may answer by its context.
            repeats = [check.function for check in own if "ctx" not in check.names]
            return (*own, *(check.keeping(context) for check in inherited if check.function not in repeats))

        return replace(self, call=joined(self.call, parent.call), result=joined(self.result, parent.result))

    @property
    def checks(self) -> tuple[Check, ...]:
        return (*self.message, *self.call, *self.result, *self.answer)


def chains_of(hooks: Hooks | Iterable[Hooks]) -> Chains:
    listed = list(hooks) if isinstance(hooks, Iterable) else [hooks]
    if not all(isinstance(item, Hooks) for item in listed):
        raise InvalidInput("`hooks` is a Hooks, such as Hooks(result=function), or a list of those.")

    def chain(kind: str) -> tuple[Check, ...]:
        offered = ("ctx", "call") if kind == "result" else ("ctx",)
        functions = [getattr(item, kind) for item in listed if getattr(item, kind) is not None]
        return tuple(
            Check(f"the {kind} hook", function, offered, has_subject=True, is_private=True) for function in functions
        )

    try:
        return Chains(**{kind.name: chain(kind.name) for kind in fields(Hooks)})
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"Those hooks cannot be used: {error}.") from None


async def through(chain: Iterable[Check], subject: T, convert: Callable[[Any], T], **values: Any) -> T:
    """`subject` as a chain leaves it. Raises `Blocked`. `convert` checks a replacement, and raises at a bad one."""
    subject = deepcopy(subject)

    def read(answer: Any) -> T:
        if isinstance(answer, Blocked):
            raise answer
        if isinstance(answer, bool):
            raise BadAnswer(f"it returned {answer}; return None to pass, or raise Blocked(reason)")
        try:
            return convert(subject if answer is None else answer)  # It may have been changed in place.
        except (ValueError, TypeError):
            raise BadAnswer(f"the {type(answer).__name__} that it returned cannot be used as a replacement") from None

    for check in chain:
        subject = await check.ask(values, subject, read=read)
    return subject


async def content_through(
    chain: Iterable[Check], content: Content, convert: Callable[[Any], Content], **values: Any
) -> Content:
    """Like `through`. Blocks that hold only text, as an MCP tool's do, are shown as one text."""
    shown = _as_text(content)
    hooked = await through(chain, shown, lambda given: _as_text(convert(given)), **values)
    return content if hooked == shown else hooked


def _as_text(content: Content) -> Content:
    is_text = all(block["type"] == "text" for block in blocks_of(content))
    return describe_all(content) if is_text else content
