"""`stateloop stats`: figures for tools and agents."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .common.options import AgentName, AsJson, Store, parse_age, runs_in

if TYPE_CHECKING:
    from ..engine.runs.stats import AgentStats, PhaseStats, ToolStats


def stats(
    since: Annotated[str, Option(help="The window, such as 24h.")] = "7d",
    agent: AgentName = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Error rates and latency per tool; runs, tokens and cost per agent and phase."""
    from ..display.formats import age
    from ..display.terminal import note, say, say_json, say_table

    found = runs_in(store).stats(since=parse_age(since), agent=agent)
    if as_json:
        say_json(found)
        return
    if not found.agents:
        note(f"Nothing has run in the last {since}.")
        return
    for tool in found.tools:
        if tool.failing_since:
            say(
                f"! {tool.name} began to fail {age(tool.failing_since)}: {tool.error_rate_since:.0%} of calls since",
                "red",
            )
    tools = [(_tool_cells(tool), "red" if tool.failing_since else None) for tool in found.tools]
    say_table(("TOOL", "CALLS", "ERRORS", "TIMEOUTS", "P50", "P95", "LAST ERROR"), tools)
    say("")
    agents = [(_agent_cells(figures), None) for figures in found.agents]
    say_table(("AGENT", "TOKENS", "COST", "RUNS"), agents)
    phases = [(_phase_cells(each.name, *phase), None) for each in found.agents for phase in each.phases.items()]
    if phases:
        say("")
        say_table(("AGENT", "PHASE", "STEPS", "COST", "RUNS THERE NOW", "MOVES"), phases)


def _tool_cells(tool: "ToolStats") -> list[str]:
    from ..display.formats import duration, shorten

    return [
        tool.name,
        str(tool.calls),
        f"{tool.error_rate:.0%}",
        str(tool.timeouts),
        duration(tool.p50_seconds),
        duration(tool.p95_seconds),
        shorten(tool.last_error or "", 60),
    ]


def _agent_cells(agent: "AgentStats") -> list[str]:
    from ..display.formats import money

    return [
        agent.name or "-",
        f"{agent.tokens:,}",
        money(agent.cost) + " + unpriced" * bool(agent.unpriced_replies),
        _counts(agent.runs),
    ]


def _phase_cells(agent: str | None, name: str, phase: "PhaseStats") -> list[str]:
    from ..display.formats import money

    return [agent or "-", name, str(phase.steps), money(phase.cost), _counts(phase.runs), _counts(phase.exits, "to ")]


def _counts(counts: Counter[str], prefix: str = "") -> str:
    return ", ".join(f"{count} {prefix}{name}" for name, count in counts.most_common())
