"""The terms by which a run is found: its tags, and the words that its users said.

Both databases have search of their own, but they split words differently, cannot list a common word's runs in order
without reading them all, and keep what was deleted. So the index is a plain table. Stores hold these terms, so a change
here needs a migration.
"""

import re
import unicodedata
from collections.abc import Mapping

from ...states import events as ev
from ...states.history import Content, blocks_of

MAX_INDEXED_CHARS = 100_000
MAX_WORD_CHARS = 64
# Scripts that put no spaces between words, or that join endings to them: Thai, Lao, Myanmar, Khmer, and CJK.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# Python takes the vowel signs of Indic scripts for no part of a word.
INDIC = "\u0900-\u0963\u0966-\u0dff"
# Compiled at its first use, since verbs that only read never need it.
WORD = rf"([{UNSPACED}]+)|(?:[^\W_{UNSPACED}]|[{INDIC}])+"
# The accents of Latin, Greek and Cyrillic, the points of Hebrew and Arabic, the soft hyphen and the joiners.
ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u064b-\u065f\u0670\u00ad\u200c\u200d]")
# Unicode does not count these marks as accents, but people who type without them do.
BARE = str.maketrans("đłøħı", "dlohi")


def tag_terms(tags: Mapping[str, str]) -> list[str]:
    """No word and no tag's name holds the sign, so these cannot be taken for others."""
    return [f"{name}={value}" for name, value in tags.items()]


def word_terms(text: str) -> set[str]:
    """Without case or accents. Where a script has no spaces, each character and each pair of them is a word."""
    bare = ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(BARE)
    terms = set()
    for word in re.finditer(WORD, unicodedata.normalize("NFC", bare)):
        if unspaced := word[1]:
            terms |= {unspaced[start : start + length] for start in range(len(unspaced)) for length in (1, 2)}
        else:
            terms.add(word[0][:MAX_WORD_CHARS])
    return terms


def terms_of(event: ev.Event) -> list[str]:
    if isinstance(event, ev.Started):
        earlier = [message["content"] for message in event.history or () if message["role"] == "user"]
        return [*tag_terms(event.tags or {}), *_words_in([event.prompt, *reversed(earlier)])]
    if isinstance(event, ev.Noted | ev.Resumed) and event.message:
        return [*_words_in([event.message])]
    return []


def _words_in(messages: list[Content]) -> set[str]:
    texts = [block["text"] for content in messages for block in blocks_of(content) if block["type"] == "text"]
    return word_terms("\n".join(texts)[:MAX_INDEXED_CHARS])
