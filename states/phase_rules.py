"""What a run's phase allows, and what the model is told of it."""

from collections.abc import Iterable, Sequence

from . import events as ev
from . import history
from .call import Call
from .history import Json
from .phase_table import MOVE_TO, SavedExit
from .ruling import Ruling
from .run_state import RunState

MOST_NAMED = 40


def may_take_exit(run: RunState, call: Call) -> bool:
    return run.phase is not None and run.saved_phase.may_end_with(call.name)


def why_refused(run: RunState, call: Call) -> str | None:
    """What the run's phase has against a call. Every call is held to this, whatever the model was shown."""
    if run.phase is None:
        return None
    table = run.phase_table
    left = run.phase_just_left
    if call.name not in table.tools_in(run.phase):
        why = f"{call.name} is not possible in the phase {run.phase!r}"
    elif left and (call.name not in table.tools_in(left) or may_take_exit(run, call)):
        why = (
            f"The run entered the phase {run.phase!r} only after this call was made; make it again if you still want it"
        )
    elif run.course.held_at == run.steps and may_take_exit(run, call):
        why = "An earlier call of this reply may have ended the phase's work; make this one again if you still want it"
    else:
        return None
    return f"{why}. It was not run. {what_is_possible(run)}"


def what_is_possible(run: RunState) -> str:
    tools = _listed(run.phase_table.tools_in(run.phase or ""), ", ") or "none"
    exits = _listed([_describe(exit) for exit in run.saved_phase.exits], "; ")
    return f"The tools here are: {tools}." + (f" The ways on are: {exits}." if exits else "")


def _listed(items: Sequence[str], separator: str) -> str:
    more = [f"and {len(items) - MOST_NAMED} more"] if len(items) > MOST_NAMED else []
    return separator.join([*items[:MOST_NAMED], *more])


def _describe(exit: SavedExit) -> str:
    how = f"once {exit.after} succeeds" if exit.after else f"by calling {MOVE_TO}"
    conditions = ["a check holds"] * exit.guarded + ["a person approves"] * exit.approval
    return f"to {exit.to!r} {how}" + (f", if {' and '.join(conditions)}" if conditions else "")


def leaving_call(run: RunState, event: ev.Event, ruling: Ruling) -> int | None:
    """The position of the call whose success, in this event, may take an exit."""
    if run.phase is None or run.phase_just_left or run.course.leaving:
        return None
    has_succeeded = isinstance(event, ev.Outcome) and event.has_succeeded
    done = [row for row in ruling.call_rows if row.dest == "done"]
    closed = [row.position for row in done if has_succeeded or row.trigger == "replace"]
    return min((position for position in closed if may_take_exit(run, run.calls[position])), default=None)


def notice(run: RunState) -> list[Json]:
    """The blocks that tell the model where the run stands."""
    if run.phase is None:
        return [history.text_block("<phase>\nThis run has no phases now, and all its tools can be used.\n</phase>")]
    lines = [
        "<phase>",
        run.course.remark,
        f"You are in the phase {run.phase!r}. The instructions of any other phase no longer apply.",
        run.saved_phase.instructions,
        what_is_possible(run),
        "" if run.phase_table.may_finish_in(run.phase) else "You cannot give your final answer in this phase.",
        "</phase>",
    ]
    text = history.text_block("\n".join(filter(None, lines)))
    return [text, *_tool_changes(run, run.phase)] if run.hides_tools else [text]


def _tool_changes(run: RunState, phase: str) -> Iterable[Json]:
    """From the tools that the model sees to those of the phase. One that the user deferred is left to its search."""
    table = run.phase_table
    names = [tool["name"] for tool in run.setup.tools if "name" in tool and not tool.get("defer_loading")]
    hidden = set(table.hidden)
    for message in history.before_system_message(run.messages):
        for block in message["content"][1:] if message["role"] == "system" else ():
            (hidden.add if block["type"] == "tool_removal" else hidden.discard)(block["tool"]["name"])
    offered = set(table.tools_in(phase))
    for name in names:
        if (name in offered) == (name in hidden):
            kind = "tool_addition" if name in offered else "tool_removal"
            yield {"type": kind, "tool": {"type": "tool_reference", "name": name}}
