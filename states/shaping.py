"""How replies and the user's messages are fitted into the history. These are entries of the rulebook."""

from . import history
from .history import Content, Json
from .run_state import RunState

# What a quoted message counts for beyond its text, so that many short ones cannot pile up.
CHARS_PER_QUOTE = 100
SHORT_MESSAGE_CHARS = 1_000


def echo(content: list[Json]) -> list[Json]:
    """A reply's blocks as they go back. Some endpoints give two calls one id, and then refuse it."""
    kept = history.to_echo(content)
    ids: set[str] = set()
    for index, block in enumerate(kept):
        if block["type"] == "tool_use":
            call_id = history.unused_id(block["id"], ids, index)
            kept[index] = block if call_id == block["id"] else block | {"id": call_id}
            ids.add(call_id)
    return kept


def unquoted(messages: list[Content], chars: int) -> list[int]:
    """Which of the user's messages to stop quoting, so that those before the last fit in `chars`.

    A short one may be a standing order, so the long ones go first, and of either kind the oldest.
    """
    sizes = [len(history.text_of(content)) for content in messages[:-1]]
    excess = sum(sizes) + CHARS_PER_QUOTE * len(sizes) - chars
    dropped = []
    for index in sorted(range(len(sizes)), key=lambda index: sizes[index] <= SHORT_MESSAGE_CHARS):
        if excess <= 0:
            break
        dropped.append(index)
        excess -= sizes[index] + CHARS_PER_QUOTE
    return dropped


def quotes(run: RunState) -> list[str]:
    """The texts to quote before the summary that has just come.

    Those that the history keeps anyway are left out. The rest may take about a quarter of the window, the shortest
    first. The summary's request showed them all.
    """
    kept = [message["content"] for message in run.messages[run.window.summary_cut :] if message["role"] == "user"]
    texts = [_words_of(content) for content in run.inbox.quotes if content not in kept]
    room = run.window.size
    fitting = set()
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        room -= len(texts[index]) + CHARS_PER_QUOTE
        if room >= 0:
            fitting.add(index)
    return [text for index, text in enumerate(texts) if index in fitting]


def _words_of(content: Content) -> str:
    """Blocks are kept apart, or a key that began one would no longer be seen by an export's masks."""
    return "\n".join(block["text"] for block in history.blocks_of(content) if block["type"] == "text")


def notice_frame(result: Content) -> Json | None:
    """The block to put a notice in, where the API takes no text beside a result: search results go only with theirs."""
    found = next((block for block in history.blocks_of(result) if block["type"] == "search_result"), None)
    if found is None:
        return None
    frame = {"type": "search_result", "source": "notice", "title": "Notice"}
    return frame | {"citations": found["citations"]} if "citations" in found else frame
