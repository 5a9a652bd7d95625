"""Which of the values that a server is given are credentials, judged by their names and forms."""

import os
import re
from collections.abc import Iterator

SECRET_NAME = re.compile(
    r"(key|token|secret|password|passwd|cookie|credentials?|signature|auth|authorization|(\b|_)(pat|pass)|[_-]pwd)"
    r"([_-]base|[_-]?\d+)?$",
    re.I,
)
# The other names, such as SORT_KEY and AUTH, are as often those of plain settings.
SURE_NAME = re.compile(r"pass|pwd|secret|token|authorization|(api|access|private).?key", re.I)
WORD = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}")
IDENTIFIER = re.compile(rf"({WORD.pattern})([_.-]({WORD.pattern})|[A-Z][a-z]{{1,11}}){{0,2}}_?\d?")
SCHEME = re.compile(r"^(bearer|basic|token) ", re.I)
# Credentials inside a longer value.
UNNAMED = (
    ("password", re.compile(r"://[^\s/:@]*:([^\s/@]+)@")),
    ("password", re.compile(r"(?:^|;)\s*(?:password|pwd)\s*=([^;]+)", re.I)),
    ("token", re.compile(r"\bbearer +([\w.~+/=-]+)", re.I)),
)
# As in a query, a header, an option or JSON. The value is only looked at, since it may hold more pairs.
PAIR = re.compile(r"""(?<![\w/@-])([\w-]+)["']?\s*[=:]\s*["']?(?=(?:(?:bearer|basic|token) )?([^\s"';&]+))""", re.I)


def candidates(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The value, if its name is a secret's, and each part of it that is marked as one. Each comes with a name."""
    for key, item in [(name, SCHEME.sub("", value)), *PAIR.findall(value)]:
        if SECRET_NAME.search(key):
            yield key.lstrip("-"), item
    for key, pattern in UNNAMED:
        for item in pattern.findall(value):
            yield key, item


def is_setting(name: str, value: str) -> bool:
    """Whether it is a column, a mode or a file, under a name that need not mean a credential."""
    return not SURE_NAME.search(name) and (bool(IDENTIFIER.fullmatch(value)) or os.path.exists(value))


def is_word(value: str) -> bool:
    """A password such as `postgres` cannot be told from the same word in a result."""
    return bool(WORD.fullmatch(value))
