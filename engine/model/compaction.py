"""When to summarise older turns, and where to cut."""

from typing import Any

from ...states import events as ev
from ...states import history
from ...states.run import Run
from .request import Context

# Parts of the window.
COMPACT_AT = 0.8
SUMMARISE_UP_TO = 0.85
KEEP = 0.15
# The API takes 32 MB, and 100 images on its smaller models.
COMPACT_AT_BYTES = 24_000_000
COMPACT_AT_MEDIA = 90
TOKENS_PER_BYTE = 1 / 3
MAX_TOKENS_PER_BYTE = 1.0
MIN_CLIP_CHARS = 50


def tokens_in(run: Run[Any], context: Context) -> float:
    """The API's last count, and an estimate for what has been added since."""
    context.sync(run)
    measured = context.weights[run.books.measured_messages] if run.books.measured_tokens else 0
    return run.books.measured_tokens + (context.weights[-1] - measured) * TOKENS_PER_BYTE


def plan(context: Context, run: Run[Any]) -> ev.Decision | None:
    books, tokens = run.books, tokens_in(run, context)
    oversize = context.bytes > COMPACT_AT_BYTES or context.media > COMPACT_AT_MEDIA
    if not (books.must_shrink or oversize or tokens > books.window * COMPACT_AT):
        return None
    weights, cuts = context.weights, _cuts(run)
    if not cuts:
        detail = "the prompt is too long, and there are no earlier turns to summarise"
        return ev.Stopped(reason="context", detail=detail) if books.must_shrink else None

    # From here on, sizes are weights. Each try that the API has refused halves what is sent.
    per_byte = min(MAX_TOKENS_PER_BYTE, max(tokens / weights[-1], TOKENS_PER_BYTE / 2))
    window = min(books.window / per_byte, weights[-1] / COMPACT_AT)
    room = window * SUMMARISE_UP_TO / 2 ** max(0, books.overflows - 1)
    enough = next((cut for cut in cuts if weights[-1] - weights[cut] <= window * KEEP), cuts[-1])
    fitting = [cut for cut in cuts if cut <= enough and weights[cut] <= room]
    cut = fitting[-1] if fitting else cuts[0]
    if fitting and not oversize:
        return ev.SummaryPlanned(cut=cut)
    # Too much to send as it is, so a shortened transcript goes instead.
    blocks = sum(len(history.blocks_of(message["content"])) for message in run.messages[:cut])
    return ev.SummaryPlanned(cut=cut, clip=max(MIN_CLIP_CHARS, int(room / blocks / 2)))


def _cuts(run: Run[Any]) -> list[int]:
    """Places after a reply and its results, where no server call is waiting.

    So a user's message is summarised only once it has been answered.
    """
    cuts = []
    waiting: list[str] = []
    for index, message in enumerate(run.messages, 1):
        kinds = {block["type"] for block in history.blocks_of(message["content"])}
        is_reply = message["role"] == "assistant"
        if is_reply:
            waiting = history.open_server_calls(waiting, message["content"])
        is_answered = index < len(run.messages) and run.messages[index]["role"] == "user"
        if not waiting and ("tool_result" in kinds or (is_reply and "tool_use" not in kinds and is_answered)):
            cuts.append(index)
    return cuts
