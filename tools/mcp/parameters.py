"""An MCP tool's input schema in a shape that the API takes, and the way back for the model's arguments."""

import json
from collections.abc import Iterator
from urllib.parse import unquote

from referencing.exceptions import Unresolvable

from ..schemas import Json, check_for_api, from_schema
from ..values import plain
from .dialects import map_schemas, modernized, with_remark
from .names import parameter_names

# The API refuses the first three at the root, and the last would hide the parameters' names from it.
COMBINERS = ("allOf", "anyOf", "oneOf", "$ref")
DEFINITIONS = ("$defs", "definitions")
ORIGINAL = "mcp_input"


class Parameters:
    """Raises `ValueError` for a schema that is not valid. One that the API takes as it is stays the same."""

    def __init__(self, schema: Json) -> None:
        original = modernized(schema)
        self._check = from_schema(original).check
        flat = _flattened(original)
        self._to_model = parameter_names(flat.get("properties") or ())
        self._to_server = {new: old for old, new in self._to_model.items()}
        shown = _renamed(flat, self._to_model)
        self.schema = original if shown == original else _with_references_kept(shown, original)
        """What the model is sent."""
        check_for_api(plain(self.schema))

    def for_server(self, arguments: Json) -> Json:
        """The arguments under the server's own names."""
        return {self._to_server.get(name, name): value for name, value in arguments.items()}

    def check(self, arguments: Json) -> Json:
        """Check the model's arguments against the server's whole schema, which may say more than the model's does."""
        # Two names for one parameter would let a person approve or edit the one that is not sent.
        if mapped := sorted(self._to_model.keys() & arguments):
            raise ValueError(f"`{mapped[0]}` is the server's name; give it only as `{self._to_model[mapped[0]]}`")
        try:
            checked = self._check(self.for_server(arguments))
        except Unresolvable:  # Nothing is fetched, so only the server can judge.
            return arguments
        return {self._to_model.get(name, name): value for name, value in checked.items()}


def _flattened(schema: Json) -> Json:
    """One object with the parameters of every branch. How they combine is told in its description."""
    rules = {key: schema[key] for key in COMBINERS if key in schema}
    if not rules:
        return schema
    forms: dict[str, list[object]] = {}
    required: list[str] = []
    for branch, always_holds in _branches(schema, schema, set()):
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
        if always_holds:
            required += branch.get("required", ())
    flat = {key: value for key, value in schema.items() if key not in COMBINERS}
    flat["properties"] = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return with_remark(flat, f"The arguments must also fit this schema: {json.dumps(rules, ensure_ascii=False)}")


def _branches(node: object, root: Json, seen: set[int], always_holds: bool = True) -> Iterator[tuple[Json, bool]]:
    """Each schema that describes the arguments as a whole, and whether it applies to every call."""
    if not isinstance(node, dict) or id(node) in seen:
        return
    seen.add(id(node))
    yield node, always_holds
    yield from _branches(_target(node.get("$ref", ""), root), root, seen, always_holds)
    for key in ("allOf", "anyOf", "oneOf"):
        for branch in node.get(key, ()):
            yield from _branches(branch, root, seen, always_holds and key == "allOf")


def _target(reference: str, root: Json) -> object:
    if not reference.startswith("#/"):
        return None
    node: object = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _renamed(schema: Json, new_names: dict[str, str]) -> Json:
    if not new_names:
        return schema
    properties = {}
    for name, form in schema["properties"].items():
        needs_remark = name in new_names and isinstance(form, dict)
        shown = with_remark(form, f"The server calls this `{name}`.") if needs_remark else form
        properties[new_names.get(name, name)] = shown
    renamed = schema | {"properties": properties}
    if "required" in schema:
        renamed["required"] = [new_names.get(name, name) for name in schema["required"]]
    return renamed


def _with_references_kept(shown: Json, original: Json) -> Json:
    """A reference such as `#/anyOf/0` or `#` must still find what it meant, so it is led to a copy of the original."""

    def repointed(node: Json) -> Json:
        start, *steps = str(node.get("$ref")).split("/")
        if start != "#" or (steps and steps[0] in DEFINITIONS):
            return node
        return node | {"$ref": "/".join(["#", "$defs", ORIGINAL, *steps])}

    mended = map_schemas(shown, repointed)
    if mended == shown:
        return shown
    body = {key: value for key, value in original.items() if key not in (*DEFINITIONS, "$id", "$schema")}
    return mended | {"$defs": mended.get("$defs", {}) | {ORIGINAL: map_schemas(body, repointed)}}
