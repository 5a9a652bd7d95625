"""A new run from the first steps of another."""

import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...states import events as ev
from ...states import fold
from ...states.errors import InvalidInput
from ...states.history import Content
from ...states.phase_rules import may_take_exit
from ...states.phase_table import MOVE_TO
from ...states.run import Run
from ..inputs import checked_result
from ..journal.append import extended, insert, taken
from ..journal.reader import Pages, moments
from ..journal.rows import to_entries
from ..store import Store
from .timeline import Trace, trace_of, up_to_step


def fork(store: Store, run_id: str, step: int | None, new_id: str, results: Mapping[str, Any]) -> Run[Any]:
    events = list(Pages(store, run_id))
    kept = list(up_to_step(events, step))
    whole = trace_of(events)
    replaced = _replacements(whole, trace_of(kept), step, results)
    kept = _before_exit(kept, replaced)
    before = trace_of(kept)
    begun = {(call.step, call.position) for call in before.calls if call.ran}
    effects = [
        {"step": call.step, "id": call.id, "name": call.name, "input": call.input}
        for call in whole.calls
        if call.ran and (call.step, call.position) not in begun and call.name not in whole.run.setup.idempotent
    ]
    forked = ev.Forked(run_id=new_id, nonce=secrets.token_hex(12), effects=effects, results=replaced or None)
    # The copied calls are left out of the statistics, where the original already has them.
    run, entries = to_entries(extended(kept, [forked]), measured=False)
    if not store.write(partial(insert, run, entries)):
        raise taken(store, new_id)
    return run


def _replacements(whole: Trace, before: Trace, step: int | None, results: Mapping[str, Any]) -> dict[int, Content]:
    run = before.run
    last = {call.id: call for call in before.calls if call.step == run.steps}
    replaced: dict[int, Content] = {}
    for call_id, value in results.items():
        if call_id not in last or step is None:
            steps = [call.step for call in whole.calls if call.id == call_id]
            way_on = f"Fork at step {steps[-1]} to replace it" if steps else "`stateloop show` lists the calls"
            raise InvalidInput(f"Call {call_id!r} is not in the step that run {whole.run.id!r} is forked at. {way_on}.")
        if run.phase and last[call_id].name == MOVE_TO:
            raise InvalidInput(f"The result of {MOVE_TO} cannot be replaced. Fork at the step before, to ask again.")
        replaced[last[call_id].position] = checked_result(value, run, last[call_id].position, len(last))[0]
    return replaced


def _before_exit(kept: list[ev.Event], replaced: dict[int, Content]) -> list[ev.Event]:
    """A move must follow from a replaced result and not from the old one, so the fork begins before that call."""
    step = fold.fold(kept).steps if replaced else None
    exit_call = None
    for index, (moment, run) in enumerate(moments(kept) if replaced else ()):
        if isinstance(moment.event, ev.Replied) and moment.step == step:
            found = [call for call in run.calls if call.position in replaced and may_take_exit(run, call)]
            if len(found) > 1:
                raise InvalidInput("Two of those calls can take an exit. Replace the result of one in each fork.")
            exit_call = found[0] if found else None
        elif exit_call and moment.call is exit_call:
            return kept[:index]
        elif exit_call and exit_call.status == "done":
            raise InvalidInput(f"The result of {exit_call.id!r} was itself given by a fork. Fork the original instead.")
    return kept
