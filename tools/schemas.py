"""A tool's input schema: made from a signature or written by hand, and the check of arguments against it."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from ..states.errors import SHOWN_PROBLEMS, explain
from .docstrings import Docstring

if TYPE_CHECKING:
    from jsonschema import FormatChecker

Json = dict[str, Any]
DEFINITIONS = ("$defs", "definitions")
PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class Validator(NamedTuple):
    check: Callable[[Any], Json]
    """Returns the arguments as the function takes them, or raises."""
    calls_functions: bool = False
    names: frozenset[str] | None = None
    """The keys of what `check` returns, where those may not be the schema's."""


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def underlying(function: Any) -> Any:
    """The function that holds a callable's name, docstring and globals."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters left to fill. What `partial` has bound is not the model's to see or change."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [p for p in inspect.signature(function).parameters.values() if p.name not in bound]


def resolve_annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        scope = getattr(underlying(function), "__globals__", {})
        return typing.get_type_hints(holder, scope, include_extras=True)["it"]
    except NameError as error:
        raise ValueError(f"the type of {parameter.name!r} is not visible at module level ({error})") from None


def from_signature(function: Callable[..., Any], offered: list[inspect.Parameter]) -> tuple[Json, Validator]:
    """The description and input schema of a typed function, and the validator of its arguments."""
    by_field = {f"p{index}": parameter for index, parameter in enumerate(offered)}
    model = _model_of(function, by_field)
    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"]

    doc = Docstring(_docstring_of(function))
    in_schema = set()
    hidden = {}
    for field, parameter in by_field.items():
        key = _key_of(parameter, model.model_fields[field])
        entry = schema["properties"].get(key)
        if entry is None and model.model_fields[field].is_required():
            raise ValueError(f"{parameter.name!r} is left out of the schema, so it needs a default")
        if entry is None:
            hidden[parameter.name] = key
            continue
        written = doc.about(parameter.name)
        if not written or entry.setdefault("description", written) == written:
            in_schema.add(parameter.name)
    shown = {p.name for p in offered} - hidden.keys()
    everything = inspect.signature(function).parameters.values()
    description = doc.without(
        described=[p for p in everything if p.name in in_schema],
        hidden=[p for p in everything if p.name not in shown],
    )
    return {"description": description, "input_schema": schema}, _validator(model, by_field, set(hidden.values()))


def for_client_tool(function: Callable[..., Any], offered: list[inspect.Parameter]) -> tuple[Json, Validator]:
    """The schema and validator for a tool whose definition has no schema. `**kwargs` gets the rest as it was sent."""
    named = [p for p in offered if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    definition, validator = from_signature(function, named)
    schema = definition["input_schema"]
    if not any(p.kind is p.VAR_KEYWORD for p in offered):
        return schema, validator
    known = {*schema["properties"], *(p.name for p in named)}

    def validate(arguments: Any) -> Json:
        rest = {name: value for name, value in arguments.items() if name not in known}
        return rest | validator.check({name: value for name, value in arguments.items() if name in known})

    return schema, validator._replace(check=validate)


def _docstring_of(function: Callable[..., Any]) -> str:
    """A callable object is described by its `__call__`, or else by its class."""
    while isinstance(function, functools.partial):
        function = function.func
    holder = underlying(function)
    doc = inspect.getdoc(holder)
    if not inspect.isroutine(function) and doc in (None, type.__call__.__doc__):
        doc = inspect.cleandoc(function.__doc__ or "") or doc
    return doc or ""


def _model_of(function: Callable[..., Any], by_field: dict[str, inspect.Parameter]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for field, parameter in by_field.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"'{parameter}' has no schema; name each parameter, or use Tool(definition, function)")
        if not fields and parameter.name in ("self", "cls") and parameter.annotation is parameter.empty:
            raise ValueError("it is an unbound method; pass `instance.method` or `tool(instance.method, ...)`")
        # Aliases let a parameter have any name, even one that BaseModel keeps for itself.
        annotation = Annotated[resolve_annotation(function, parameter), Field(alias=parameter.name)]  # type: ignore[valid-type]
        fields[field] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _key_of(parameter: inspect.Parameter, info: FieldInfo) -> str:
    """The name by which the model gives this argument."""
    alias = info.validation_alias or parameter.name
    choices = alias if isinstance(alias, AliasChoices) else AliasChoices(alias)
    for path in choices.convert_to_aliases():
        if len(path) == 1 and isinstance(path[0], str):
            return path[0]
    raise ValueError(f"a schema cannot show the alias path of {parameter.name!r}; use a plain alias or a nested model")


def _validator(model: type[BaseModel], by_field: dict[str, inspect.Parameter], hidden: set[str]) -> Validator:
    # The function supplies its own defaults, unless they are pydantic's or later arguments need the place.
    always = {
        field
        for field, p in by_field.items()
        if p.default is p.empty or isinstance(p.default, FieldInfo) or p.kind is p.POSITIONAL_ONLY
    }
    # pydantic checks these only as they are read, and a predicate that read one would leave it empty.
    lazy = {field for field, info in model.model_fields.items() if _is_iterable(info.annotation)}

    def validate(arguments: Any) -> Json:
        if guessed := sorted(hidden.intersection(arguments)):
            raise ValueError(f"{guessed[0]}: Extra inputs are not permitted")
        try:
            parsed = model.model_validate_json(to_json(arguments))
            values = {field: value for field, value in parsed if field in parsed.model_fields_set or field in always}
            values |= {field: list(values[field]) for field in lazy if isinstance(values.get(field), Iterator)}
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        return {by_field[field].name: value for field, value in values.items()}

    return Validator(validate, _calls_functions(model), frozenset(p.name for p in by_field.values()))


def _is_iterable(annotation: object) -> bool:
    """Whether it is `Iterable[...]`, alone or in a union."""
    return any(Iterable in (kind, typing.get_origin(kind)) for kind in (annotation, *typing.get_args(annotation)))


def _calls_functions(model: type[BaseModel]) -> bool:
    """Read from pydantic's core schema, in which these words mark each place where it calls back into Python."""
    marks = ("'function-", "'post_init'", "'default_factory'", "'custom_init': True")
    return any(mark in repr(model.__pydantic_core_schema__) for mark in marks)


def check_for_api(schema: Any) -> None:
    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise ValueError('its input_schema must have "type": "object"')
    for keyword in ("oneOf", "anyOf", "allOf"):
        if keyword in schema:
            raise ValueError(f"the API refuses {keyword} at the root of an input_schema; nest it in a property")
    for name in schema.get("properties") or ():
        if not PROPERTY_NAME.fullmatch(str(name)):
            raise ValueError(f"the parameter name {name!r} must match {PROPERTY_NAME.pattern}")


def from_schema(schema: Json, formats: "FormatChecker | None" = None) -> Validator:
    """The validator for a JSON schema. References resolve within the schema only; nothing is fetched."""
    import jsonschema
    from referencing import Registry

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"its input_schema is not valid at {error.json_path}: {error.message}") from None
    checker = kind(schema, registry=Registry(), format_checker=formats)

    def validate(arguments: Any) -> Json:
        problems = [f"{e.json_path}: {e.message[:300]}" for e in checker.iter_errors(arguments)]
        if problems:
            raise ValueError("; ".join(problems[:SHOWN_PROBLEMS]))
        checked: Json = arguments
        return checked

    return Validator(validate)


def to_strict(schema: Json) -> Json:
    """A schema in the subset that structured output and strict tools can enforce."""
    from anthropic import transform_schema

    _refuse_open_objects(schema)
    refuse_recursion(schema)
    return transform_schema(schema)


def refuse_recursion(schema: Json) -> None:
    """Raise `ValueError` if a schema that the API is to enforce refers to itself."""
    parts = {"#": {key: part for key, part in schema.items() if key not in DEFINITIONS}}
    parts |= {f"#/{key}/{name}": part for key in DEFINITIONS for name, part in schema.get(key, {}).items()}
    try:
        TopologicalSorter({name: set(_references(part)) for name, part in parts.items()}).prepare()
    except CycleError as error:
        name = min(error.args[1]).rpartition("/")[2].replace("#", "the schema")
        raise ValueError(
            f"{name} contains itself, and the API cannot enforce a recursive schema; "
            "use a flat list whose items name their parent"
        ) from None


def _references(node: object) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)


def _refuse_open_objects(node: Any) -> None:
    # The SDK would close them, and the model could then only ever answer {}.
    if isinstance(node, dict) and node.get("type") == "object" and "properties" not in node:
        raise ValueError("the API cannot enforce a dict with free keys; use a model, or a list of pairs")
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _refuse_open_objects(child)


def problem_with(definition: Json, arguments: Any) -> str | None:
    """Why arguments do not fit a saved definition. It needs none of the agent's code."""
    try:
        from_schema(definition.get("input_schema") or {"type": "object"}).check(arguments)
    except Exception as error:
        return str(error)
    return None
