"""Names that the API takes, for the names that MCP allows."""

import hashlib
import re
from collections.abc import Collection

from ..definition import NAME
from ..schemas import PROPERTY_NAME

MAX_TOOL_CHARS = 128
MAX_PARAMETER_CHARS = 64


def tool_name(name: str) -> str:
    """It depends on this name alone, so a saved call can never come to mean a tool that the server adds later."""
    return name if NAME.fullmatch(name) else _tagged(name, MAX_TOOL_CHARS)


def parameter_names(names: Collection[str]) -> dict[str, str]:
    """A new name for each of a tool's parameters that needs one."""
    taken = set(names)
    renamed = {}
    for name in sorted(name for name in names if not PROPERTY_NAME.fullmatch(name)):
        simple = re.sub(r"[^a-zA-Z0-9_.-]", "_", name)
        is_free = PROPERTY_NAME.fullmatch(simple) and simple not in taken
        renamed[name] = simple if is_free else _tagged(name, MAX_PARAMETER_CHARS)
        taken.add(renamed[name])
    return renamed


def _tagged(name: str, limit: int) -> str:
    tag = "_" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[: limit - len(tag)] + tag
