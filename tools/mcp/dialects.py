"""Any JSON Schema in the 2020-12 dialect, which the API reads, with only patterns that Python can check."""

import re
from collections.abc import Callable

from ..schemas import Json

HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def map_schemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to the schema and to each one in it. Defaults and examples are left alone."""

    def visit(node: object) -> object:
        if isinstance(node, list):
            return [visit(item) for item in node]
        return map_schemas(node, change) if isinstance(node, dict) else node

    copy = dict(schema)
    for key, value in schema.items():
        if key in HOLD_SCHEMAS:
            copy[key] = visit(value)
        elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: visit(item) for name, item in value.items()}
    return change(copy)


def with_remark(schema: Json, remark: str) -> Json:
    """A copy whose description ends with the remark."""
    return schema | {"description": f"{schema.get('description') or ''} {remark}".strip()}


def modernized(schema: Json) -> Json:
    """A schema that needs no change comes back equal."""
    modern = map_schemas(schema, _modernized_node)
    if modern != schema:
        modern.pop("$schema", None)
    return modern


def _modernized_node(node: Json) -> Json:
    if isinstance(node.get("items"), list):  # A tuple, up to draft 2019-09.
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:  # Draft 4, and OpenAPI 3.0.
            node[flag] = node.pop(bound)
    if isinstance(node.get("pattern"), str) and not _compiles(node["pattern"]):
        pattern = node.pop("pattern")
        return with_remark(node, f"It must match /{pattern}/.")
    return node


def _compiles(pattern: str) -> bool:
    r"""JavaScript has forms that Python lacks, such as `\p{L}`. The server still checks them."""
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True
