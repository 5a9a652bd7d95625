"""A run over time, between a person, the model and the tools."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ..display.descriptions import describe_event, user_words
from ..display.formats import as_json, plural, shorten
from ..engine.journal.reader import moments
from ..engine.runs.updates import call_ended
from ..states import events as ev
from ..states.history import describe_all, text_of
from ..tools.values import inert
from .dot import escape as escape_dot
from .mermaid import escape as escape_mermaid

ACTORS = ("Person", "Model", "Tools")
LABEL_CHARS = 56
MAX_ARROWS = 48
MAX_CALLS_SHOWN = 4
FOLD_FROM_STEPS = 3


class Arrow(NamedTuple):
    """A note over everyone if it has no sender."""

    sender: str | None
    receiver: str | None
    label: str


@dataclass
class _Step:
    number: int
    arrows: list[Arrow] = field(default_factory=list)
    tools: Counter[str] = field(default_factory=Counter)
    errors: int = 0
    eventful: bool = False


def _steps(events: Iterable[ev.Event]) -> list[_Step]:
    steps = [_Step(0)]
    for moment, run in moments(events):
        event = moment.event
        call = moment.call
        if isinstance(event, ev.Replied):
            steps.append(_Step(run.steps, tools=Counter(opened.name for opened in run.calls)))
            if not run.calls and event.row.handling != "correct":
                said = text_of(event.message["content"]) or f"({event.message.get('stop_reason')})"
                summary = bool(moment.row and moment.row.handling == "summarise")
                steps[-1].arrows.append(
                    Arrow(None, None, "summary written") if summary else Arrow("Model", "Person", said)
                )
        step = steps[-1]
        if words := user_words(event):
            step.arrows.append(Arrow("Person", "Model", words))
        elif call and isinstance(event, ev.CallDispatched):
            step.arrows.append(Arrow("Model", "Tools", f"{call.name}({as_json(call.input)})"))
            continue
        elif call and isinstance(event, ev.CallRefused) and not call.may_have_run:
            step.arrows.append(Arrow(None, None, f"{call.name} was refused: {event.error}"))
            step.errors += 1
            continue
        elif ended := call_ended(moment):
            failed = " failed" * ended.is_error
            step.arrows.append(Arrow("Tools", "Model", f"{ended.name}{failed}: {describe_all(ended.content)}"))
            step.errors += ended.is_error
            continue
        elif line := describe_event(moment):
            decides = isinstance(event, ev.Control) and call and not isinstance(event, ev.EndedLate | ev.WaitedLate)
            step.arrows.append(Arrow("Person", "Tools", line) if decides else Arrow(None, None, line))
        else:
            continue
        step.eventful = True
    return steps


def _folded(steps: list[_Step]) -> list[Arrow]:
    tools = sum((step.tools for step in steps), Counter[str]())
    span = f"steps {steps[0].number} to {steps[-1].number}" if len(steps) > 1 else f"step {steps[0].number}"
    errors = sum(step.errors for step in steps)
    return [
        Arrow(
            "Model",
            "Tools",
            f"{span}: " + ", ".join(f"{count} {name}" for name, count in tools.most_common()),
        ),
        Arrow("Tools", "Model", f"{plural(tools.total() - errors, 'result')}, {plural(errors, 'error')}"),
    ]


def arrows(events: Iterable[ev.Event]) -> list[Arrow]:
    """A long run has its stretches of plain tool use folded, and then its middle left out."""
    steps = _steps(events)
    found = [arrow for step in steps for arrow in step.arrows]
    if len(found) > MAX_ARROWS:
        found = []
        for plain, group in groupby(steps, lambda step: bool(step.tools) and not step.eventful):
            stretch = list(group)
            many = len(stretch) >= FOLD_FROM_STEPS or stretch[0].tools.total() > MAX_CALLS_SHOWN
            found += _folded(stretch) if plain and many else [arrow for step in stretch for arrow in step.arrows]
    if (extra := len(found) - MAX_ARROWS) > 1:
        found[MAX_ARROWS // 2 : -MAX_ARROWS // 2] = [Arrow(None, None, f"{extra} more exchanges; see stateloop show")]
    return [arrow._replace(label=shorten(inert(arrow.label[:1000]), LABEL_CHARS)) for arrow in found]


def mermaid(events: Iterable[ev.Event]) -> str:
    """The run as a Mermaid sequence diagram."""
    lines = ["sequenceDiagram", "    actor Person", "    participant Model", "    participant Tools"]
    for sender, receiver, label in arrows(events):
        line = "-->>" if sender == "Tools" or receiver == "Person" else "->>"
        start = f"{sender}{line}{receiver}" if sender else "Note over Person,Tools"
        lines.append(f"    {start}: {escape_mermaid(label) or '-'}")
    return "\n".join(lines) + "\n"


def dot(events: Iterable[ev.Event]) -> str:
    """Graphviz has no sequence layout, so everything is pinned in place. Units are inches."""
    found = arrows(events)
    across = 5.0
    down = 0.45
    x = {actor: column * across for column, actor in enumerate(ACTORS)}
    lines = [
        "digraph sequence {",
        "    graph [layout=neato, splines=line, bgcolor=white, pad=0.3, outputorder=edgesfirst]",
        "    node [shape=point, width=0, fontname=Helvetica, fontsize=11]",
    ]
    for actor in ACTORS:
        lines += [
            f'    {actor} [shape=box, style="rounded,filled", fillcolor="#dbeafe", width=1.3, pos="{x[actor]},0.2!"]',
            f'    end{actor} [pos="{x[actor]},{-down * (len(found) + 1):.2f}!"]',
            f'    {actor} -> end{actor} [arrowhead=none, color="#c3c9d4"]',
        ]
    for row, (sender, receiver, label) in enumerate(found, 1):
        y = -down * row
        text = f"label=<{escape_dot(label) or '-'}>"
        if sender and receiver:
            dashed = "dashed" if sender == "Tools" or receiver == "Person" else "solid"
            lines += [
                f'    from{row} [pos="{x[sender]},{y - 0.1:.2f}!"]',
                f'    to{row} [pos="{x[receiver]},{y - 0.1:.2f}!"]',
                f'    text{row} [shape=plain, {text}, pos="{(x[sender] + x[receiver]) / 2},{y + 0.03:.2f}!"]',
                f"    from{row} -> to{row} [style={dashed}, arrowsize=0.7]",
            ]
        else:
            lines.append(
                f'    note{row} [shape=box, style=filled, fillcolor="#fef3c7", color="#e5c76b", height=0.3, {text}, '
                f'pos="{across},{y:.2f}!"]'
            )
    return "\n".join([*lines, "}"]) + "\n"
