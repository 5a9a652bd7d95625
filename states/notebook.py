"""A run as a notebook shows it."""

import json
from html import escape

from .history import blocks_of, describe
from .run_state import RunState

SHOWN_MESSAGES = 40
SHOWN_CHARS = 1_000


def to_html(run: RunState, headline: str) -> str:
    cost = "cost unknown" if run.cost is None else f"${run.cost:.4f}"
    rows = [
        (message["role"], describe(block))
        for message in run.messages[-SHOWN_MESSAGES:]
        for block in blocks_of(message["content"])
    ]
    rows += [(p.reason, f"{p.id}: {p.name}({json.dumps(p.input, ensure_ascii=False)})") for p in run.pending]
    rows += [("unread", note) for note in run.notes]
    if len(run.messages) > SHOWN_MESSAGES:
        rows.insert(0, ("", f"{len(run.messages) - SHOWN_MESSAGES} earlier messages are in run.messages"))
    body = "".join(
        f'<tr><th style="vertical-align:top">{escape(who)}</th><td style="text-align:left">'
        f'<pre style="white-space:pre-wrap;margin:0">{escape(text[:SHOWN_CHARS])}</pre></td></tr>'
        for who, text in rows
    )
    figures = f"{run.steps} steps · {run.usage.total_tokens:,} tokens · {cost}"
    return f"<div><pre><b>{escape(headline)}</b>\n{figures}</pre><table>{body}</table></div>"
