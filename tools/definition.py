"""What a tool is, and the ways to make one."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypedDict, Unpack, cast, overload

from pydantic import PydanticUserError
from typing_extensions import TypeVar

from ..states.errors import InvalidTool
from . import api_tools, schemas
from .call_checks import CallCheck, NotStarted, found_result, yes_or_no
from .context import Data, ToolContext, filled_with, offered
from .decoding import decoded
from .schemas import Json
from .values import plain
from .waits import Timeout, seconds_in

DEFAULT_TIMEOUT = 300.0
NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")

P = ParamSpec("P")
R = TypeVar("R")


class OutcomeUnknown(Exception):
    """Raise this from a tool that cannot tell whether its effect happened. The call is then in doubt."""


class ErrorResult(Exception):
    """An error whose content goes to the model as it is."""

    def __init__(self, content: Any) -> None:
        self.content = content


class Options(TypedDict, total=False):
    """How a tool's calls are run. `tool()` and `Tool()` both take these."""

    idempotent: bool
    """Safe to repeat, so the run carries on by itself after a crash or a timeout."""
    approval: bool | Callable[..., Any]
    """Whether a person must approve each call, or a predicate on its arguments that says so."""
    approval_timeout: Timeout
    """Seconds, or a `timedelta`, after which a call that nobody has approved is denied."""
    reconcile: Callable[..., Any] | None
    """Asked about a call in doubt. It returns the call's result, or raises `NotStarted` to have it run again."""
    timeout: float | None
    """Seconds to wait for a call. `None` waits for ever."""
    sequential: bool
    """Runs alone and in order, on a thread that lasts."""
    inline: bool
    """Under the sync API, runs on the caller's own thread."""
    defer_loading: bool
    """Kept out of the model's context until a tool search finds it."""


class Tool(Generic[P, R]):
    """A function with a hand-written definition. Arguments are checked, then passed by keyword.

    The definition may also be that of a client tool, such as `{"type": "bash_20250124", "name": "bash"}`.
    The keywords are described in `Options`.
    """

    def __init__(
        self,
        definition: Json,
        function: Callable[P, R],
        *,
        idempotent: bool = False,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: Timeout = None,
        reconcile: Callable[..., Any] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        sequential: bool = False,
        inline: bool = False,
        defer_loading: bool | None = None,
        _validate: schemas.Validator | None = None,
    ) -> None:
        self.function = function
        self.idempotent = idempotent
        self.approval = approval
        self.reconcile = reconcile
        self.timeout = timeout
        self.sequential = sequential
        self.inline = inline
        self.is_async = inspect.iscoroutinefunction(function)
        self.__doc__ = function.__doc__
        name = definition.get("name") if isinstance(definition, dict) else None
        try:
            if isinstance(definition, dict):
                api_tools.check_with_function(definition)
            if not isinstance(name, str) or not NAME.fullmatch(name):
                raise ValueError(f"its name must match {NAME.pattern}; give one with `name`")
            if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
                raise ValueError("its timeout must be a number of seconds above zero, or None")
            if approval_timeout is not None and not approval:
                raise ValueError("it has an approval_timeout, but needs no approval; add approval=True")
            self.approval_timeout = seconds_in("its approval_timeout", approval_timeout)
            if inspect.isasyncgenfunction(function):
                raise ValueError("it yields its result; return a list instead")
            if inline and self.is_async:
                raise ValueError("only a sync function can be inline; a coroutine runs on an event loop")
            self.name: str = name
            self.definition: Json = plain(definition)
            """What the model is sent: the name, description and input schema."""
            if defer_loading is not None and defer_loading != self.defer_loading:
                self.definition["defer_loading"] = defer_loading
            api_tools.check_deferral(self.definition)
            schema: Any = self.definition.get("input_schema")
            # The API keeps the schemas of its own client tools, such as bash, so the signature stands in.
            if schema is None and not api_tools.is_custom(definition):
                schema, _validate = schemas.for_client_tool(function, offered(function))
            schemas.check_for_api(schema)
            if self.definition.get("strict"):
                schemas.refuse_recursion(schema)
            self._schema: Json = schema
            self._validate = _validate or schemas.from_schema(schema)
            self._read_signature(schema, hand_written=_validate is None)
        except (ValueError, TypeError, PydanticUserError) as error:
            raise InvalidTool(f"Tool {name!r} cannot be used: {error}.") from None

    def _read_signature(self, schema: Json, hand_written: bool) -> None:
        parameters = schemas.parameters(self.function)
        self._filled = {p.name: kind for p in parameters if (kind := filled_with(self.function, p))}
        self.takes_context = ToolContext in self._filled.values()
        self.takes_data = Data in self._filled.values()
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        names = set(schema.get("properties") or ())
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if hand_written and not takes_any and (missing := names - {p.name for p in parameters}):
            raise ValueError(f"its function has no parameter for {sorted(missing)}; arguments go by keyword")
        # A predicate gets the arguments under the names that the function does.
        if self._validate.names is not None:
            names = set(self._validate.names)
        elif not api_tools.is_custom(self.definition):
            names |= {p.name for p in parameters if p.kind is not p.VAR_KEYWORD} - set(self._filled)
        self.predicate: CallCheck | None = None
        self.reconciler: CallCheck | None = None
        if callable(self.approval):
            self.predicate = CallCheck("approval predicate", self.name, self.approval, names, ["ctx"])
        if self.reconcile is not None:
            self.reconciler = CallCheck("reconcile", self.name, self.reconcile, names, ["ctx", *self._filled])

    def validate(self, arguments: Any) -> Json:
        """The arguments as the function takes them, in a copy that it may change. Raises if they do not fit."""
        try:
            return self._validate.check(plain(arguments))
        except ValueError:
            # Only now, so that a validator which reads strings in its own way comes first.
            meant = decoded(plain(arguments), self._schema, for_a_person=bool(self.approval))
            if meant == arguments:
                raise
        return self._validate.check(meant)

    @property
    def defer_loading(self) -> bool:
        """Whether the model sees this tool only once a tool search has found it."""
        return bool(self.definition.get("defer_loading"))

    @property
    def has_validators(self) -> bool:
        """Whether `validate` calls functions, which may be the user's and take any time."""
        return self._validate.calls_functions

    def bind(self, arguments: Json, context: ToolContext[Any], data: Data | None = None) -> Callable[[], Any]:
        """The function with its validated arguments, context and data filled in, ready to call."""
        by_name = arguments | self._fillings(context, data)
        in_order = [by_name.pop(name) for name in self._positional if name in by_name]
        function: Callable[..., R] = self.function  # The arguments were checked by schema, not against P.
        return partial(function, *in_order, **by_name)

    async def needs_approval(self, arguments: Json, context: ToolContext[Any]) -> bool:
        """Whether a person must approve a call with these validated arguments. Raises as `Check.ask` does."""
        if self.predicate is None:
            return bool(self.approval)
        return await self.predicate.ask_about(self._with_defaults(arguments), {"ctx": context}, yes_or_no)

    async def reconciled(self, arguments: Json, context: ToolContext[Any], data: Data | None) -> Any:
        """The result of a call in doubt. Raises `NotStarted`, or `Broken` if nothing was learned."""
        if self.reconciler is None:
            raise InvalidTool(f"{self.name} has no reconcile.")
        filled = {"ctx": context} | self._fillings(context, data)
        return await self.reconciler.ask_about(self._with_defaults(arguments), filled, found_result, NotStarted)

    def _fillings(self, context: ToolContext[Any], data: Data | None) -> Json:
        return {name: data if kind is Data else context for name, kind in self._filled.items()}

    def _with_defaults(self, arguments: Json) -> Json:
        return {p.name: p.default for p in offered(self.function) if p.default is not p.empty} | arguments

    def is_like(self, other: "Tool[..., Any]") -> bool:
        """Whether the two are the same tool, made twice."""
        return (self.function, self.definition, _options_of(self)) == (
            other.function,
            other.definition,
            _options_of(other),
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function directly, with no validation, approval or timeout."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, strict: bool = False, **options: Unpack[Options]
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, strict: bool = False, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, *, name: str | None = None, strict: bool = False, **options: Unpack[Options]) -> Any:
    """Make a tool of a typed function, or set options on an existing tool or one of the SDK's."""
    if isinstance(function, str) or (options.keys() - Options.__annotations__.keys()):
        raise InvalidTool(
            f"tool() takes a function, and the options name, strict, {', '.join(Options.__annotations__)}. "
            "The description is the function's docstring."
        )
    if function is None:
        return partial(tool, name=name, strict=strict, **options)
    validate = None
    label = name or getattr(function, "name", None) or _name_of(function)
    try:
        if isinstance(function, Tool):
            if type(function) is not Tool:
                raise ValueError("its options are set where it is made, such as in as_tool()")
            options = _options_of(function) | options
            definition = function.definition
            validate = function._validate
            function = function.function
        elif hasattr(function, "to_dict") and hasattr(function, "call"):
            definition = function.to_dict()
            function = _sdk_caller(function)
        elif callable(function):
            definition, validate = schemas.from_signature(function, offered(function))
        elif hasattr(function, "as_tool"):
            raise ValueError("it is an agent; pass its as_tool()")
        else:
            raise ValueError("it is not a function, a Tool, an SDK tool or a server tool's dict")
        definition = {"name": label} | definition | {"name": label}
        if strict and "input_schema" in definition:
            definition["input_schema"] = schemas.to_strict(definition["input_schema"])
        if strict:
            definition["strict"] = True
    except (ValueError, TypeError, PydanticUserError) as error:
        raise InvalidTool(f"Tool {label!r} cannot be used: {str(error).splitlines()[0].rstrip('.')}.") from None
    return Tool(definition, function, _validate=validate, **options)


def _options_of(made: Tool[..., Any]) -> Options:
    return cast(Options, {option: getattr(made, option) for option in Options.__annotations__})


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _sdk_caller(runnable: Any) -> Callable[..., Any]:
    def call(**arguments: Any) -> Any:
        return runnable.call(arguments)

    return call
