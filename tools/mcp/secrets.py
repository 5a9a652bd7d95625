"""Keeping what was given to a server in confidence out of the journal and out of messages."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import quote, unquote

from ..schemas import Json
from .credentials import candidates, is_setting, is_word
from .dialects import map_schemas

# Anything shorter is as likely to be an ordinary word or number.
MIN_SECRET_CHARS = 8
MIN_VALUE_CHARS = 4
# The parts of a schema that no call is checked against.
PROSE = ("description", "title", "$comment")
SAMPLES = ("default", "examples", "example")


class Secrets:
    """The values to hide for one server. Each is shown as `${NAME}`, by the first name that it was added under."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}
        self._from_environment: dict[str, str] = {}

    def add(self, name: str, value: str) -> None:
        """A value that is given as a secret. Hiding an ordinary word would only garble results."""
        value = value.strip()
        if is_setting(name, value):
            return
        if not is_word(value):
            self._secrets = _spellings(name, value, MIN_SECRET_CHARS) | self._secrets
        self.add_from_environment(name, value)

    def add_from_environment(self, name: str, value: str) -> None:
        """A value that may be a secret, or may be a folder that results have good reason to name."""
        self._from_environment = _spellings(name, value, MIN_VALUE_CHARS) | self._from_environment

    def add_if_secret(self, name: str, value: str) -> None:
        """Judge a variable or header by its name, and look for secrets inside its value."""
        for key, item in candidates(name, value):
            self.add(key, item)

    def add_arguments(self, arguments: Sequence[str]) -> None:
        """The same for a command line, where an option names the word after it."""
        for before, word in pairwise(["", *arguments]):
            is_named = re.fullmatch(r"-[\w-]+", before) and not word.startswith("--")
            self.add_if_secret(before if is_named else "", word)

    def hide(self, text: str) -> str:
        """A server's own words, without the secrets."""
        return _replaced(text, self._secrets)

    def are_in(self, data: object) -> bool:
        """Whether some JSON holds a secret anywhere."""
        text = json.dumps(data)
        return self.hide(text) != text

    def hide_in_schema(self, schema: Json) -> Json:
        """It allows the same calls. A default that holds a secret is left out, since the model would send a mask."""

        def change(node: Json) -> Json:
            kept = {key: value for key, value in node.items() if not (key in SAMPLES and self.are_in(value))}
            return kept | {key: self.hide(node[key]) for key in PROSE if isinstance(node.get(key), str)}

        return map_schemas(schema, change) if self.are_in(schema) else schema

    def hide_all(self, text: str) -> str:
        """A message about the connection, without anything that came from the environment."""
        return _replaced(text, self._from_environment)


def _spellings(name: str, value: str, shortest: int) -> dict[str, str]:
    value = value.strip()
    return dict.fromkeys((value, unquote(value)), name) if len(value) >= shortest else {}


def _replaced(text: str, names: dict[str, str]) -> str:
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    pattern = "|".join(f"({''.join(map(_however_escaped, value))})" for value in longest_first)
    return re.sub(pattern, lambda found: f"${{{names[longest_first[(found.lastindex or 1) - 1]]}}}", text)


def _however_escaped(char: str) -> str:
    """A pattern for it as it is, in a URL, or in JSON, even JSON in JSON. Encoders differ in what they escape."""
    if char.isascii() and char.isalnum():
        return char
    forms = (char, json.dumps(char)[1:-1], f"\\u{ord(char):04x}", quote(char, safe="", errors="replace"))
    patterns = (re.escape(form).replace(r"\\u", r"\\{1,2}u") for form in dict.fromkeys(forms))
    return rf"\\{{0,3}}(?i:{'|'.join(patterns)})"
