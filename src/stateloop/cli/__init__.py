"""The command line. Each verb parses its arguments, calls the library and prints.

Verbs import the library when they run, so that `--help` is quick and reading never loads the SDK.
"""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from ..states.errors import ReplayMismatch, RunBusy, RunNotFinished, StateloopError, StoreError
from . import (
    answer,
    approve,
    backup,
    chat,
    delete,
    demo,
    diagram,
    diff,
    export,
    fork,
    limits,
    list,
    pause,
    replay,
    resume,
    run,
    send,
    show,
    stats,
    submit,
    ui,
    worker,
)

# In the order of the help.
VERBS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "run": run.run,
    "resume": resume.resume,
    "chat": chat.chat,
    "replay": replay.replay,
    "submit": submit.submit,
    "worker": worker.worker,
    "ui": ui.ui,
    "approve": approve.approve,
    "deny": approve.deny,
    "resolve": approve.resolve,
    "answer": answer.answer,
    "signal": answer.signal,
    "pause": pause.pause,
    "cancel": pause.cancel,
    "send": send.send,
    "limits": limits.limits,
    "requeue": submit.requeue,
    "export": export.export,
    "load": export.load,
    "fork": fork.fork,
    "delete": delete.delete,
    "prune": delete.prune,
    "backup": backup.backup,
    "reindex": backup.reindex,
    "list": list.list_runs,
    "show": show.show,
    "diagram": diagram.diagram,
    "diff": diff.diff,
    "stats": stats.stats,
}

app = typer.Typer(
    help="Run Claude agents as a saved state machine. Try `stateloop demo`, which needs no key.",
    epilog="Exit codes: 0 finished, 1 failed, 2 misuse, 3 paused, 4 capped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, verb in VERBS.items():
    app.command(name)(verb)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("stateloop"))
        raise typer.Exit


@app.callback()
def _options(version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="stateloop")
    except StateloopError as error:
        from ..display.terminal import note

        note(f"error: {error}", "red")
        sys.exit(1 if isinstance(error, ReplayMismatch | RunBusy | RunNotFinished | StoreError) else 2)
