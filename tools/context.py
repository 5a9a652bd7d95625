"""The parameters that are filled for a tool, and hidden from the model."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, get_args, get_origin

from typing_extensions import TypeVar

from . import schemas
from .values import plain

Deps = TypeVar("Deps", default=Any)


class Data(dict[str, Any]):
    """The run's own JSON mapping. A tool with a parameter of this type may change it."""


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[Deps]):
    """Given to a tool's parameter of this type, and to a predicate, guard or hook that names `ctx`."""

    run_id: str
    call_id: str
    """The id that the model gave this call. Empty for a message or an answer."""
    idempotency_key: str
    """The same for every repeat of one call. Pass it to services that take such a key."""
    deps: Deps = field(repr=False)
    """What `run` or `resume` was given as `deps`, or else what the agent's `deps` function made. Never saved."""
    phase: str | None = None
    _data: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    tags: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Those that the run was started with."""

    @property
    def data(self) -> Mapping[str, Any]:
        """A copy of the run's data, to read."""
        return MappingProxyType(plain(self._data))


def filled_with(function: Callable[..., Any], parameter: inspect.Parameter) -> type | None:
    """`ToolContext` or `Data`, if the parameter has that type."""
    annotation = parameter.annotation
    if isinstance(annotation, str) and "ToolContext" in annotation:
        return ToolContext  # Its type argument may be a class that cannot be looked up from here.
    if isinstance(annotation, str) and re.search(r"\bData\b", annotation):  # The user may have a `Data` of their own.
        with suppress(ValueError):
            annotation = schemas.resolve_annotation(function, parameter)
    kinds = [get_origin(kind) or kind for kind in (annotation, *get_args(annotation))]
    return next((kind for kind in (ToolContext, Data) if kind in kinds), None)


def offered(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that are the model's to fill."""
    return [parameter for parameter in schemas.parameters(function) if not filled_with(function, parameter)]
