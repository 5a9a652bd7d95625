"""How tools and agents have fared over a window of time."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from ...states import events as ev
from ...states.history import describe_all
from ..journal.codec import parse
from ..store.tables import Tables

BUCKETS = 28
# A tool stands out when its error rate has risen by this much, over this many errors.
NOTABLE_RISE = 0.25
NOTABLE_ERRORS = 3


class _Sample(NamedTuple):
    at: float
    outcome: str
    seconds: float | None
    run: str
    seq: int


@dataclass
class Figures:
    """How a tool's calls went over some stretch of time."""

    calls: int
    errors: int
    """Timeouts included."""
    timeouts: int
    error_rate: float
    p50_seconds: float | None
    p95_seconds: float | None


@dataclass
class ToolStats(Figures):
    """One tool over the whole window."""

    name: str
    last_error: str | None
    last_error_run: str | None
    failing_since: float | None
    """When its error rate rose sharply, if it has stayed up."""
    error_rate_since: float | None
    over_time: list[Figures]
    """The window in equal parts, oldest first."""


@dataclass
class PhaseStats:
    """What one agent's runs did in one phase, in the window."""

    runs: Counter[str] = field(default_factory=Counter)
    """The runs that were active in the window and are in this phase now, by their present state."""
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    """With that of the sub-agents that it called, as are its tokens."""
    exits: Counter[str] = field(default_factory=Counter)
    """The moves to each other phase."""


@dataclass
class AgentStats:
    """What one agent's runs used in the window."""

    name: str | None
    runs: Counter[str] = field(default_factory=Counter)
    """The runs that were active in the window, by their present state."""
    tokens: int = 0
    cost: float = 0.0
    unpriced_replies: int = 0
    phases: dict[str, PhaseStats] = field(default_factory=dict)

    def in_phase(self, name: str) -> PhaseStats:
        return self.phases.get(name) or self.phases.setdefault(name, PhaseStats())


@dataclass
class Stats:
    """What `Runs.stats` returns. The window is in Unix time."""

    since: float
    until: float
    tools: list[ToolStats]
    """Those that have begun to fail come first."""
    agents: list[AgentStats]


def _figures(samples: list[_Sample]) -> Figures:
    times = sorted(sample.seconds for sample in samples if sample.seconds is not None)
    p50, p95 = (times[math.ceil(len(times) * part) - 1] if times else None for part in (0.5, 0.95))
    errors = sum(sample.outcome != "result" for sample in samples)
    timeouts = sum(sample.outcome == "timeout" for sample in samples)
    return Figures(len(samples), errors, timeouts, errors / (len(samples) or 1), p50, p95)


def _turn_for_the_worse(samples: list[_Sample]) -> tuple[float | None, float | None]:
    """The change point is where the running sum of deviations from the mean is lowest."""
    failed = [sample.outcome != "result" for sample in samples]
    mean = sum(failed) / len(failed)
    sums = list(accumulate((fail - mean for fail in failed[:-1]), initial=0.0))
    split = sums.index(min(sums))
    errors = sum(failed[split:])
    before = sum(failed[:split]) / (split or 1)
    after = errors / (len(failed) - split)
    latest = failed[-NOTABLE_ERRORS * 3 :]
    if errors >= NOTABLE_ERRORS and after - before >= NOTABLE_RISE and any(latest) and (split or after > 0.5):
        return samples[split].at, after
    return None, None


def _error_text(tables: Tables, sample: _Sample) -> str | None:
    try:
        event = parse(tables.bodies(sample.run, sample.seq - 1, 1)[0][1])
    except (ValueError, IndexError):  # One damaged or deleted run must not hide the rest.
        return None
    if isinstance(event, ev.CallRefused | ev.CallDoubted):
        return event.error[:500]
    return describe_all(event.content)[:500] if isinstance(event, ev.Outcome) else None


def _tool(tables: Tables, name: str, samples: list[_Sample], since: float, until: float) -> ToolStats:
    buckets: list[list[_Sample]] = [[] for _ in range(BUCKETS)]
    for sample in samples:
        buckets[min(BUCKETS - 1, int((sample.at - since) / (until - since) * BUCKETS))].append(sample)
    last = next((sample for sample in reversed(samples) if sample.outcome != "result"), None)
    failing_since, error_rate_since = _turn_for_the_worse(samples)
    return ToolStats(
        **vars(_figures(samples)),
        name=name,
        last_error=_error_text(tables, last) if last else None,
        last_error_run=last.run if last else None,
        failing_since=failing_since,
        error_rate_since=error_rate_since,
        over_time=[_figures(bucket) for bucket in buckets],
    )


def gather(tables: Tables, since: float, until: float, only_agent: str | None) -> Stats:
    by_tool: defaultdict[str, list[_Sample]] = defaultdict(list)
    agents: dict[str | None, AgentStats] = {}
    seen: set[str] = set()
    for row in tables.measures(since, until):
        run, seq, at, outcome, tool, seconds, tokens, cost, name, state, phase, next_phase, current_phase = row
        if only_agent not in (None, name):
            continue
        agent = agents.get(name) or agents.setdefault(name, AgentStats(name))
        if phase:
            figures = agent.in_phase(phase)
            figures.steps += outcome == "reply"
            figures.tokens += tokens or 0
            figures.cost += cost or 0.0
            figures.exits.update([next_phase] if next_phase else ())
        if run not in seen:
            seen.add(run)
            agent.runs[state] += 1
            if current_phase:
                agent.in_phase(current_phase).runs[state] += 1
        if tool is not None:
            by_tool[tool].append(_Sample(at, outcome, seconds, run, seq))
        elif tokens is not None:
            agent.tokens += tokens
            agent.cost += cost or 0.0
            agent.unpriced_replies += cost is None
    tools = [_tool(tables, name, samples, since, until) for name, samples in by_tool.items()]
    tools.sort(key=lambda tool: (tool.failing_since is None, -tool.error_rate, tool.name))
    return Stats(since, until, tools, sorted(agents.values(), key=lambda agent: -agent.cost))
