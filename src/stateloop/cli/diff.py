"""`stateloop diff`: compare two runs."""

from typing import Annotated

from typer import Argument, Exit

from .common.options import AsJson, Store, runs_in


def diff(
    first: Annotated[str, Argument(help="A run id, or an exported file.")],
    second: Annotated[str, Argument(help="Another.")],
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show where two runs part. Exits with 1 if they do."""
    from ..display.terminal import say, say_json
    from ..engine.runs.diff import parting
    from ..engine.runs.recording import find_recording

    runs = runs_in(store)
    found = parting(*[find_recording(runs.store, name).events for name in (first, second)])
    if as_json:
        say_json(found)
    elif found:
        say(f"They part at step {found.step}, in the {found.difference.where}:\n{found.difference.diff(first, second)}")
    else:
        say("They say and do the same.")
    raise Exit(int(found is not None))
