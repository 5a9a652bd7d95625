"""How a verb that changes something says so."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...engine.runs.api import Runs
    from ...engine.runs.controls import Waiting
    from ...states.run import Run


def name_call(runs: "Runs", run_id: str, call_id: str | None, waiting: "Waiting") -> tuple[str, str]:
    """The call's id, and how to name it. A person who gave no id is told which call it was."""
    from ...display.formats import as_json, shorten
    from ...engine.runs.controls import only_pending

    if call_id is not None:
        return call_id, call_id
    call = only_pending(runs.get(run_id), waiting)
    return call.id, f"{call.id}, which asked for {shorten(f'{call.name}({as_json(call.input)})', 300)}"


def print_done(text: str, data: Any, as_json: bool) -> None:
    from ...display.terminal import say, say_json

    if as_json:
        say_json(data)
    else:
        say(text)


def print_change(runs: "Runs", run: "Run[Any]", done: str, as_json: bool) -> None:
    """Say what was done to a run, and who or what will carry it on."""
    from ...display.commands import Commands
    from ...display.reports import print_unread, print_ways_on
    from ...display.terminal import note, say, say_json
    from ...states.readiness import needs

    if as_json:
        say_json(run)
        return
    say(done)
    info = runs.info(run.id)
    if info.live or info.queued:
        print_unread(run, runs.store)
        note("Its driver will take this up." if info.live else "It is queued for `stateloop worker`.")
    elif needs(run) != "message":
        print_ways_on(run, Commands(runs.store))
