"""A tool's input schema: made from a signature or written by hand, and the check of arguments against it."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from ..states.errors import SHOWN_PROBLEMS, explain

Json = dict[str, Any]
PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class Validator(NamedTuple):
    check: Callable[[Any], Json]
    """Returns the arguments as the function takes them, or raises."""
    calls_functions: bool = False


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
    import docstring_parser

    doc = docstring_parser.parse(inspect.getdoc(underlying(function)) or "")
    described = {param.arg_name: param.description for param in doc.params}
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(offered):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"'{parameter}' has no schema; name each parameter, or use Tool(definition, function)")
        if index == 0 and parameter.name in ("self", "cls") and parameter.annotation is parameter.empty:
            raise ValueError("it is an unbound method; pass `instance.method` or `tool(instance.method, ...)`")
        # Aliases let a parameter have any name, even one that BaseModel keeps for itself.
        annotation = Annotated[resolve_annotation(function, parameter), Field(alias=parameter.name)]  # type: ignore[valid-type]
        fields[f"p{index}"] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
    model: type[BaseModel] = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)

    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"]
    for name, entry in schema["properties"].items():
        if described.get(name):
            entry.setdefault("description", described[name])
    # The function supplies its own defaults, unless they are pydantic's or later arguments need the place.
    always = {p.name for p in offered if isinstance(p.default, FieldInfo) or p.kind is p.POSITIONAL_ONLY}
    names = {field: parameter.name for field, parameter in zip(fields, offered, strict=True)}

    def validate(arguments: Any) -> Json:
        try:
            parsed = model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        given = parsed.model_fields_set
        return {name: getattr(parsed, field) for field, name in names.items() if field in given or name in always}

    description = "\n\n".join(part for part in (doc.short_description, doc.long_description) if part)
    return {"description": description, "input_schema": schema}, Validator(validate, _calls_functions(model))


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


def from_schema(schema: Json) -> Validator:
    """The validator for a JSON schema. References resolve within the schema only; nothing is fetched."""
    import jsonschema
    from referencing import Registry

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"its input_schema is not valid at {error.json_path}: {error.message}") from None
    checker = kind(schema, registry=Registry())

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
    return transform_schema(schema)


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
