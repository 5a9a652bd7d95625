"""`stateloop list`: a table of runs."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from .common.options import AgentName, AsJson, Store, Tags, parse_age, read_tags, runs_in

if TYPE_CHECKING:
    from ..engine.runs.index import RunInfo


def list_runs(
    state: Annotated[str | None, Option(help="Only runs in this state.")] = None,
    phase: Annotated[str | None, Option(help="Only runs in this phase.")] = None,
    reason: Annotated[str | None, Option(help="Only runs that rest for this reason, such as approval.")] = None,
    agent: AgentName = None,
    tags: Tags = None,
    text: Annotated[str | None, Option(help="Only runs whose users said all these words.")] = None,
    since: Annotated[str | None, Option(help="Only runs active within this time, such as 12h.")] = None,
    older_than: Annotated[str | None, Option(help="Only runs idle for this long, such as 30d.")] = None,
    limit: int = 50,
    page: int = 1,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ..display.terminal import COLOURS, note, say_json, say_table

    runs = runs_in(store)
    young = parse_age(since) if since else None
    old = parse_age(older_than) if older_than else None
    found = runs.list(
        state=state,
        phase=phase,
        reason=reason,
        agent=agent,
        tags=read_tags(tags),
        text=text,
        since=young,
        before=old,
        limit=limit,
        page=page,
    )
    if as_json:
        say_json(found)
    elif not found:
        note(f"There are no such runs in {runs.store.name}. `stateloop run` starts one.")
    else:
        has_phases = any(info.phase for info in found)
        rows = [(_cells(info, has_phases), COLOURS.get(info.state)) for info in found]
        say_table(("RUN", "STATE", "", *["PHASE"] * has_phases, "AGENT", "STEPS", "COST", "STARTED", "PROMPT"), rows)
        if len(found) == limit:
            note(f"There may be more: --page {page + 1}")


def _cells(info: "RunInfo", has_phases: bool) -> list[str]:
    from ..display.descriptions import activity
    from ..display.formats import age, money, shorten

    return [
        info.id,
        info.state,
        activity(info),
        *[info.phase or "-"] * has_phases,
        info.agent or "-",
        str(info.steps),
        money(info.cost),
        age(info.created_at),
        shorten(info.title, 40),
    ]
