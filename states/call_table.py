"""A call's life, from the reply that makes it to its one result. Every change of its status is one of these rows.

This table carries the main promise. A tool runs only once its call has been saved as `started`. If the outcome is then
lost, the call is `in-doubt`, and it starts again only if it is safe to repeat or a person allows it. Nothing leaves
`done`, apart from a fork's choice of another result.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from .machine import Row, Table

Status = Literal["queued", "gated", "started", "in-doubt", "suspended", "waiting", "answered", "done"]

CallFact = Literal[
    "safe to repeat", "sub-agent", "sub-agent may go on", "original may have run it", "needed approval",
    "hooks must see it",
]  # fmt: skip


@dataclass(frozen=True)
class CallRow(Row[Status]):
    when: CallFact | None = None


OPEN = tuple(status for status in get_args(Status) if status != "done")

CALL_TABLE = Table(
    # The driver's plans.
    CallRow(("start",), ("queued",), "started"),
    CallRow(("start",), ("in-doubt",), "started", when="safe to repeat"),
    CallRow(("edit",), ("queued",), "queued"),
    CallRow(("gate",), ("queued", "in-doubt"), "gated"),
    CallRow(("refuse",), ("queued", "gated", "in-doubt"), "done"),
    # What the tool or the sub-agent did.
    CallRow(("return",), ("started",), "done"),
    CallRow(("doubt",), ("started",), "in-doubt"),
    CallRow(("withdraw",), ("started",), "queued"),
    CallRow(("suspend",), ("started",), "queued", when="sub-agent may go on"),
    CallRow(("suspend",), ("started",), "suspended"),
    CallRow(("wake",), ("suspended",), "queued"),
    CallRow(("return_late",), OPEN, "done"),
    # A tool that has returned a `Wait` is over, so no row leads from here back to `started`.
    CallRow(("wait",), ("started",), "waiting"),
    CallRow(("wait_late",), ("queued", "gated", "started", "in-doubt"), "waiting"),
    CallRow(("answer",), ("waiting",), "answered", when="hooks must see it"),
    CallRow(("answer",), ("waiting",), "done"),
    CallRow(("pass",), ("answered",), "done"),
    CallRow(("time_out",), ("waiting", "gated"), "done"),
    # A new driver finds the call as the last one left it. A sub-agent has its own journal, so it is never in doubt.
    CallRow(("recover",), ("started", "suspended"), "queued", when="sub-agent"),
    CallRow(("recover",), ("started",), "in-doubt"),
    # People. They may resolve a call that a dead driver left running before any event has put it in doubt.
    CallRow(("approve",), ("gated",), "queued"),
    CallRow(("deny",), ("gated",), "done"),
    CallRow(("resolve",), ("in-doubt", "started"), "done"),
    CallRow(("retry",), ("in-doubt", "started"), "queued"),
    CallRow(("abandon",), OPEN, "done"),
    # A fork or a load holds no approvals, and cannot know what its original did next.
    CallRow(("copy",), OPEN, "in-doubt", when="original may have run it"),
    CallRow(("copy",), ("queued", "gated"), "gated", when="needed approval"),
    CallRow(("copy",), ("queued",), "queued"),
    CallRow(("replace",), (*OPEN, "done"), "done"),
)
