"""When to summarise older turns, and where to cut."""

from typing import Any

from pydantic_core import to_json

from ...states import events as ev
from ...states import history
from ...states.run import Run
from .repairs import plan_trim
from .request import RequestBuilder
from .summary import clip_for

# Parts of the window.
COMPACT_AT = 0.8
SUMMARISE_UP_TO = 0.85
KEEP = 0.15
# Of the bytes that the endpoint takes in one request.
COMPACT_AT_BYTES = 0.75
# The API takes 100 images on its smaller models.
COMPACT_AT_MEDIA = 90
TOKENS_PER_BYTE = 1 / 3
MAX_TOKENS_PER_BYTE = 1.0


def tokens_in(run: Run[Any], requests: RequestBuilder) -> float:
    """The API's last count, and an estimate for what has been added since."""
    requests.sync(run)
    measured = requests.weights[run.window.measured_messages] if run.window.measured_tokens else 0
    return run.window.measured_tokens + (requests.weights[-1] - measured) * TOKENS_PER_BYTE


def plan(requests: RequestBuilder, run: Run[Any], max_bytes: int) -> ev.Plan | None:
    """A summary if the history is too large, or a stop if it cannot be made smaller."""
    tokens = tokens_in(run, requests)

    def can_send(cut: int) -> bool:
        return requests.bytes[cut] <= max_bytes * COMPACT_AT_BYTES and requests.media[cut] <= COMPACT_AT_MEDIA

    if not (run.window.must_shrink or not can_send(len(run.messages)) or tokens > run.window.size * COMPACT_AT):
        return None
    weights = requests.weights
    cuts = _cuts(run)
    if not cuts:
        return _without_summary(run, tokens, weights[-1]) if run.window.must_shrink else None

    # From here on, sizes are weights. Each try that the API has refused halves what is sent.
    per_byte = min(MAX_TOKENS_PER_BYTE, max(tokens / weights[-1], TOKENS_PER_BYTE / 2))
    window = min(run.window.size / per_byte, weights[-1] / COMPACT_AT)
    room = window * SUMMARISE_UP_TO / 2 ** max(0, run.tries.overflows - 1)
    enough = next((cut for cut in cuts if weights[-1] - weights[cut] <= window * KEEP), cuts[-1])
    fitting = [cut for cut in cuts if cut <= enough and weights[cut] <= room and can_send(cut)]
    if fitting:
        return ev.SummaryPlanned(cut=fitting[-1])
    # Too much to send as it is, so a shortened transcript goes instead.
    return ev.SummaryPlanned(cut=cuts[0], clip=clip_for(run.messages[: cuts[0]], room))


def _without_summary(run: Run[Any], tokens: float, weight: int) -> ev.Plan:
    """Cutting a message loses part of it, so that is done only where it can help."""
    fixed = len(to_json([run.setup.system, run.setup.tools]))
    if tokens * fixed / (fixed + weight) >= run.window.size:
        return ev.Stopped(reason="context", detail="the system prompt and the tools fill the window by themselves")
    detail = "the prompt is too long, and there are no earlier turns to summarise"
    return plan_trim(run) or ev.Stopped(reason="context", detail=detail)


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
