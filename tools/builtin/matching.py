"""Finding a query in a text, whatever its case and however its accents and spaces were saved."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

EXCERPT_CHARS = 200
CHARS_AFTER_HIT = 20


class Match(NamedTuple):
    """An excerpt that holds one hit or more, the line that it is on, and the character where it starts."""

    line: int
    offset: int
    excerpt: str


def _folded(text: str) -> str:
    """Decomposed, so that the folded parts of a text add up to the length of the folded whole."""
    return unicodedata.normalize("NFKD", text).casefold()


class _Cursor:
    """One place in both a text and its folded form, which differ in length. It only moves forward."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.place = 0
        self.folded_place = 0

    def seek(self, folded_place: int) -> int:
        """Move to the character that holds this place of the folded form."""
        for stride in (4_096, 256, 16, 1):
            while piece := self._text[self.place : self.place + stride]:
                after = self.folded_place + len(_folded(piece))
                if after > folded_place:
                    break
                self.place += len(piece)
                self.folded_place = after
        return self.place


def find_matches(text: str, query: str) -> Iterator[Match]:
    """Every hit is whole in one of these."""
    folded = _folded(text)
    wanted = _folded(query)
    cursor = _Cursor(text)
    line = 1
    counted_to = 0
    hit = folded.find(wanted)
    while hit >= 0:
        first = cursor.seek(hit)
        folded_first = cursor.folded_place
        last = cursor.seek(hit + len(wanted) - 1)
        start, end = _excerpt_around(text, first, last + 1)
        line += text.count("\n", counted_to, first)
        counted_to = first
        yield Match(line, start, _marked(text, start, end))
        shown_to = folded_first + len(_folded(text[first:end]))
        # A hit that the excerpt shows only a part of gets its own.
        hit = folded.find(wanted, max(hit + len(wanted), shown_to - len(wanted) + 1))


def _excerpt_around(text: str, hit_start: int, hit_end: int) -> tuple[int, int]:
    earliest = max(0, hit_start - EXCERPT_CHARS // 2)
    start = max(earliest, text.rfind("\n", earliest, hit_start) + 1)
    latest = max(start + EXCERPT_CHARS, hit_end + CHARS_AFTER_HIT)
    line_end = text.find("\n", hit_end, latest)
    return start, latest if line_end < 0 else line_end


def _marked(text: str, start: int, end: int) -> str:
    """With an ellipsis wherever the line goes on."""
    before = "…" if start and text[start - 1] != "\n" else ""
    after = "…" if end < len(text) and text[end] != "\n" else ""
    return before + text[start:end].strip() + after
