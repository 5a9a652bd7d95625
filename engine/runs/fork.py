"""A new run from the first steps of another."""

import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...states import events as ev
from ...states.errors import InvalidInput
from ...states.history import Content
from ...states.run import Run
from ..inputs import checked_result
from ..journal.append import extended, insert, taken
from ..journal.reader import Pages
from ..journal.rows import to_entries
from ..store import Store
from .timeline import trace_of, up_to_step


def fork(store: Store, run_id: str, step: int | None, new_id: str, results: Mapping[str, Any]) -> Run[Any]:
    events = list(Pages(store, run_id))
    kept = list(up_to_step(events, step))
    whole = trace_of(events)
    before = trace_of(kept)
    run = before.run
    last = {call.id: call for call in before.calls if call.step == before.run.steps}
    begun = {(call.step, call.position) for call in before.calls if call.ran}
    effects = [
        {"step": call.step, "id": call.id, "name": call.name, "input": call.input}
        for call in whole.calls
        if call.ran and (call.step, call.position) not in begun and call.name not in whole.run.setup.idempotent
    ]
    replaced: dict[int, Content] = {}
    for call_id, value in results.items():
        if call_id not in last or step is None:
            steps = [call.step for call in whole.calls if call.id == call_id]
            way_on = f"Fork at step {steps[-1]} to replace it" if steps else "`stateloop show` lists the calls"
            raise InvalidInput(f"Call {call_id!r} is not in the step that run {run_id!r} is forked at. {way_on}.")
        replaced[last[call_id].position] = checked_result(value, run, last[call_id].position, len(last))[0]
    forked = ev.Forked(run_id=new_id, nonce=secrets.token_hex(12), effects=effects, results=replaced or None)
    # The copied calls are left out of the statistics, where the original already has them.
    run, entries = to_entries(extended(kept, [forked]), measured=False)
    if not store.write(partial(insert, run, entries)):
        raise taken(store, new_id)
    return run
