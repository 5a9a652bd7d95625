"""Arguments that a model sent as JSON inside a string, decoded where the schema leaves no doubt."""

import json
from typing import Any

from .schemas import Json
from .values import plain

# No text in these formats is also a list, an object or null.
CLOSED_FORMATS = ("date", "date-time", "time", "duration", "uuid", "email", "uri", "ipv4", "ipv6")
JSON_TYPES = {
    dict: {"object"},
    list: {"array"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def decoded(arguments: Any, schema: Json, for_a_person: bool = False) -> Any:
    """`arguments`, with each string decoded that stands where the schema cannot mean that string.

    A person who approves the call reads it as it was sent, so for them no letter may hide in an escape.
    """

    def decode(value: Any, schemas: list[Any]) -> Any:
        if not schemas or not isinstance(value, str | list | dict):
            return value
        options = _options(schemas, schema)
        if isinstance(value, str) and not (for_a_person and "\\u" in value):
            value = _meant(value, options)
        if isinstance(value, dict):
            return {key: decode(item, _for_key(key, options)) for key, item in value.items()}
        if isinstance(value, list):
            return [decode(item, _for_position(position, options)) for position, item in enumerate(value)]
        return value

    return decode(arguments, [schema])


def _options(schemas: list[Any], root: Json) -> list[Json]:
    """The alternatives, with references followed and unions spread out. `{}` allows anything."""
    options: list[Json] = []
    waiting = list(schemas)
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is False or id(node) in seen:
            continue
        seen.add(id(node))
        if not isinstance(node, dict):
            options.append({})
        elif "$ref" in node:
            waiting.append(_referred_to(node["$ref"], root))
        elif branches := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
            waiting += [node | {"anyOf": None, "oneOf": None, "allOf": None}] if "type" in node else branches
        else:
            options.append(node)
    return options


def _referred_to(reference: str, root: Json) -> object:
    """`None` for a reference that leads outside the schema, or nowhere."""
    start, *path = reference.split("/")
    node: object = root if start == "#" else None
    for name in path:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _literals(option: Json) -> list[Any] | None:
    return [option["const"]] if "const" in option else option.get("enum")


def _types(option: Json) -> set[str]:
    """The JSON types that it allows."""
    if (literals := _literals(option)) is not None:
        return {name for literal in literals for name in JSON_TYPES.get(type(literal), {"string"})}
    named = option.get("type") or ["string", "object", "array"]
    return {named} if isinstance(named, str) else set(named)


def _may_mean(text: str, option: Json) -> bool:
    if (literals := _literals(option)) is not None:
        return text in literals
    return "string" in _types(option) and option.get("format") not in CLOSED_FORMATS


def _meant(text: str, options: list[Json]) -> Any:
    if any(_may_mean(text, option) for option in options):
        return text
    try:
        value = plain(json.loads(text, object_pairs_hook=_without_repeats))
    except (ValueError, RecursionError):
        return text
    fits = any(_types(option) & JSON_TYPES.get(type(value), set()) for option in options)
    return value if fits else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice, so a reader could take either value")
    return found


def _for_key(key: str, options: list[Json]) -> list[Any]:
    found = []
    for option in options:
        if key in (option.get("properties") or ()):
            found.append(option["properties"][key])
        elif "additionalProperties" in option and "patternProperties" not in option:
            found.append(option["additionalProperties"])
        elif "object" in _types(option) and not option.get("properties"):
            found.append(True)
    return found


def _for_position(position: int, options: list[Json]) -> list[Any]:
    found = []
    for option in options:
        if "array" in _types(option):
            first = option.get("prefixItems", ())
            found.append(first[position] if position < len(first) else option.get("items", True))
    return found
