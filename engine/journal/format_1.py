"""The migration of events from format 1, which saved no rulings.

Release 0.1.0 worked each ruling out again whenever it read an event. This does the same, by a frozen copy of that
release's rulebook, and hands on events of today's format. Stores and exports both pass through here as they are read,
and neither is rewritten.

What this file makes of an event must never change.
"""

from functools import partial
from itertools import accumulate

from ...states import events as ev
from ...states import fold, history
from ...states.call_table import CallRow, Status
from ...states.history import Content, Json
from ...states.keys import digest
from ...states.machine import Table
from ...states.rulebook import Bounds, Rulebook, Shaping, Words
from ...states.rules import rule
from ...states.ruling import NewCall, Ruling
from ...states.run_state import RunState
from ...states.table import AWAITING, CAPPED, DISPATCHING, FAILED, FINISHED, PAUSED, RunRow

END = ("end_turn", "stop_sequence")
GO_ON = ("pause_turn", "compaction")
WINDOW = ("model_context_window_exceeded",)
SCHEMA = ("schema_enforcement_failed",)
WORKING = (AWAITING, DISPATCHING)
OPEN: tuple[Status, ...] = ("queued", "gated", "started", "in-doubt", "suspended")

_reply = partial(RunRow, sources=(AWAITING,))
_call = partial(CallRow, sources=OPEN)


def _unquoted(messages: list[Content], chars: int) -> list[int]:
    """All but the newest that fit, and never the last."""
    sizes = accumulate(len(history.text_of(content)) + 100 for content in reversed(messages))
    kept = max(1, sum(size <= chars for size in sizes))
    return list(range(len(messages) - kept))


def _quotes(run: RunState) -> list[str]:
    return [history.text_of(content) for content in run.inbox.quotes]


def _needs_message(run: RunState) -> bool:
    return run.state in (FINISHED, FAILED) and not run.inbox.has_news and run.reason in (None, "refusal", "cancelled")


RULEBOOK_1 = Rulebook(
    Table(
        _reply(("tool_use", *GO_ON), when="no tools allowed", dest=FAILED, reason="protocol"),
        _reply(("tool_use",), when="calls", dest=DISPATCHING, handling="keep"),
        _reply(("tool_use",), dest=FAILED, reason="protocol"),
        _reply(END + GO_ON, when="calls", dest=FAILED, reason="protocol"),
        _reply(END, when="blank summary", dest=FAILED, reason="protocol"),
        _reply(END, when="summary", dest=AWAITING, handling="summarise"),
        _reply(END, when="last invalid answer", dest=FAILED, reason="invalid-output"),
        _reply(END, when="invalid answer", dest=AWAITING, handling="correct"),
        _reply(END, when="message waiting", dest=AWAITING, handling="keep"),
        _reply(END, dest=FINISHED, handling="keep"),
        _reply(GO_ON, dest=AWAITING, handling="continue"),
        _reply(("max_tokens",), dest=CAPPED, reason="max-tokens"),
        _reply(WINDOW, when="last overflow", dest=CAPPED, reason="context"),
        _reply(WINDOW, dest=AWAITING, handling="shrink"),
        _reply(SCHEMA, when="last discard", dest=FAILED, reason="invalid-output"),
        _reply(SCHEMA, dest=AWAITING, handling="discard"),
        _reply(("refusal",), dest=FAILED, reason="refusal"),
        _reply(("server_timeout", "unknown_stop_reason"), dest=FAILED, reason="protocol"),
        RunRow(("too_long",), (AWAITING,), CAPPED, when="last overflow", reason="context"),
        RunRow(("too_long",), (AWAITING,), AWAITING),
        RunRow(("api_error",), WORKING, FAILED, when="last try", reason="api-error"),
        RunRow(("api_error",), (AWAITING,), AWAITING),
        RunRow(("calls_done",), (DISPATCHING,), AWAITING),
        RunRow(("cap",), WORKING, CAPPED),
        RunRow(("pause",), (*WORKING, PAUSED), PAUSED),
        RunRow(("cancel",), (*WORKING, PAUSED, FINISHED, CAPPED, FAILED), FAILED, reason="cancelled"),
        RunRow(("resume",), (FINISHED,), FINISHED, when="needs a message"),
        RunRow(("resume",), (FAILED,), FAILED, when="needs a message"),
        RunRow(("resume",), (PAUSED, CAPPED, FAILED), DISPATCHING, when="open calls"),
        RunRow(("resume",), (PAUSED, FINISHED, CAPPED, FAILED), AWAITING),
    ),
    Table(
        _call(("start",), dest="started"),
        _call(("gate",), dest="gated"),
        _call(("doubt",), dest="in-doubt"),
        _call(("withdraw", "wake", "approve", "retry"), dest="queued"),
        _call(("return", "return_late", "refuse", "deny", "resolve", "abandon"), dest="done"),
        _call(("suspend",), when="sub-agent may go on", dest="queued"),
        _call(("suspend",), dest="suspended"),
        _call(("recover",), when="sub-agent", dest="queued"),
        _call(("recover",), dest="in-doubt"),
        _call(("copy",), when="original may have run it", dest="in-doubt"),
        _call(("copy",), when="needed approval", dest="gated"),
        _call(("copy",), dest="queued"),
        CallRow(("replace",), (*OPEN, "done"), "done"),
    ),
    Bounds(
        discards=2,
        corrections=2,
        overflows=6,
        repeat_memory=4,
        quoted_chars=20_000,
        unsettled_keys=1_000,
        shown_ids=1_000,
    ),
    Shaping(history.to_echo, _unquoted, _quotes, notice_frame=lambda result: None),
    Words(
        correction="That answer is not valid. Correct it.\n{problems}",
        no_answer="",
        last_answer="A limit has been reached. Without using tools, give the best answer that you can from here.",
        summary_request=(
            "The conversation above is about to be replaced by a summary, and the task itself will be shown again. "
            "Write that summary, in at most {words} words and without calling tools: what has been done, every "
            "action that must not be repeated, the facts, names and figures that are still needed, and what remains."
        ),
        quote="<later_user_message>\n{text}\n</later_user_message>",
        summary=(
            "The work so far was summarised to make room. Carry on from where it stands.\n<summary>\n{text}\n</summary>"
        ),
        clipped="",
        never_started="This call was never started, and had no effect",
        may_have_run="This call was started but its outcome is unknown; it may have taken effect",
        cancelled="{outcome}: the run was cancelled.",
        out_of_room="{outcome}: a limit was reached.",
        denied="A person denied this call.",
        denied_because="A person denied this call: {why}",
        edited="A person changed this call's arguments to {arguments}.",
        process_stopped="Its process stopped",
        original_may_have_run="The run that this one was copied from may have made the call",
        copied="it was {how}",
        cut="the reply was cut at {tokens:,} tokens",
        declined="the model declined to answer",
        stopped_with="the reply stopped with {stop_reason!r}",
        broke_protocol="the reply stopped with {stop_reason!r} and held {calls} tool calls",
        asked_for=", where a {purpose} was asked for",
        request_id=" (request id {id})",
    ),
    _needs_message,
)


class Migration:
    """Give it each event of one journal, from the first. Those of format 1 all come before any other."""

    def __init__(self) -> None:
        self._run: RunState | None = None
        self._lendable_keys: dict[str, str] = {}
        """Format 1 lent the key of a call that was given up to an exact repeat, and to only one."""

    def upgrade(self, event: ev.Event) -> None:
        """Changes the event in place. Raises one of `fold.MALFORMED` if it does not follow from the others."""
        if event.v != 1:
            self._run = None
            return
        event.v = ev.FORMAT
        if self._run is None:
            self._run = fold.begin(event)
            return
        event.ruling = rule(RULEBOOK_1, self._run, event)
        if isinstance(event, ev.Replied) and event.ruling.new_calls:
            event.ruling.new_calls = self._name_calls(self._run, history.client_calls(event.kept))
        self._note_given_up(self._run, event.ruling)
        fold.apply(self._run, event)

    def _name_calls(self, run: RunState, blocks: list[Json]) -> list[NewCall]:
        ids: set[str] = set()
        named = []
        for position, block in enumerate(blocks):
            call_id = f"{block['id']}~{position}" if block["id"] in ids else block["id"]
            ids.add(call_id)
            key = f"{run.origin.nonce}-{run.steps + 1}-{position}"
            if self._lendable_keys:
                key = self._lendable_keys.pop(digest(block["name"], block["input"]), key)
            named.append(NewCall(call_id, key))
        return named

    def _note_given_up(self, run: RunState, ruling: Ruling) -> None:
        keys = self._lendable_keys
        for row in ruling.call_rows:
            call = run.calls[row.position]
            if (row.trigger == "abandon" and call.may_have_run) or (row.trigger == "refuse" and call.doubt):
                keys[digest(call.name, call.block["input"])] = call.idempotency_key
                if len(keys) > RULEBOOK_1.bounds.unsettled_keys:
                    del keys[next(iter(keys))]
