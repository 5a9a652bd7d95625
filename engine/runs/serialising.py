"""The one JSON form of every public value, which the CLI's `--json` prints too."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from ...states.call import Pending
from ...states.run import Run
from ...states.run_state import BOOKKEEPING
from ...states.table import FINISHED
from .index import RunInfo
from .updates import Update

PROPERTIES: dict[type, str] = {Pending: "choices", RunInfo: "interrupted"}


def jsonable(value: Any) -> Any:
    """A value that stateloop has returned, or a list or dict of them, as the plain data that `json.dumps` takes.

    A `Run` and each update of a stream have their class's name under `type`.
    """
    if isinstance(value, Run):
        output = value.output if value.state == FINISHED else None
        derived = jsonable({"pending": value.pending, "unread": value.unread, "output": output})
        return {"type": "Run"} | value.model_dump(mode="json", exclude=BOOKKEEPING) | derived
    kind = type(value)
    if is_dataclass(kind) and kind.__module__.startswith("stateloop."):
        names = [field.name for field in fields(kind)] + ([PROPERTIES[kind]] if kind in PROPERTIES else [])
        label = {"type": kind.__name__} if isinstance(value, Update) else {}
        return label | {name: jsonable(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {to_jsonable_python(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return to_jsonable_python(value)
