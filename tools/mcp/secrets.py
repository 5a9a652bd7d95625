"""Keeping what was given to a server in confidence out of the journal and out of messages."""

import re
from urllib.parse import parse_qsl, quote, unquote

from ..schemas import Json

SECRET_NAME = re.compile(
    r"(key|token|secret|password|passwd|cookie|credentials?|signature|auth|authorization|\bpat|_pat|_pass)$", re.I
)
URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
# Anything shorter is as likely to be an ordinary word or number.
MIN_SECRET_CHARS = 8
MIN_VALUE_CHARS = 4


class Secrets:
    """The values to hide for one server. Each is shown as `${NAME}`, by the first name that it was added under."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}
        self._from_environment: dict[str, str] = {}

    def add(self, name: str, value: str) -> None:
        """A value that is known to be a secret."""
        self._secrets = _spellings(name, value, MIN_SECRET_CHARS) | self._secrets
        self.add_from_environment(name, value)

    def add_from_environment(self, name: str, value: str) -> None:
        """A value that may be a secret, or may be a folder that results have good reason to name."""
        self._from_environment = _spellings(name, value, MIN_VALUE_CHARS) | self._from_environment

    def add_if_secret(self, name: str, value: str) -> None:
        """Judge a variable or header by its name, and look in its value for the secrets of a URL."""
        if SECRET_NAME.search(name):
            self.add(name, re.sub(r"(?i)^(bearer|basic|token) ", "", value))
        for password in URL_PASSWORD.findall(value):
            self.add("password", password)
        for key, item in parse_qsl(value.partition("?")[2]):
            if SECRET_NAME.search(key):
                self.add(key, item)

    def hide(self, text: str) -> str:
        """A server's own words, without the secrets."""
        return _replaced(text, self._secrets)

    def hide_in(self, data: Json) -> Json:
        """The same for all the text in some JSON, such as a schema whose default is a key."""

        def visit(value: object) -> object:
            if isinstance(value, list):
                return [visit(item) for item in value]
            if isinstance(value, dict):
                return self.hide_in(value)
            return self.hide(value) if isinstance(value, str) else value

        return {key: visit(value) for key, value in data.items()} if self._secrets else data

    def hide_all(self, text: str) -> str:
        """A message about the connection, without anything that came from the environment."""
        return _replaced(text, self._from_environment)


def _spellings(name: str, value: str, shortest: int) -> dict[str, str]:
    value = value.strip()
    spellings = (value, quote(value, safe=""), unquote(value), repr(value)[1:-1])
    return dict.fromkeys(spellings, name) if len(value) >= shortest else {}


def _replaced(text: str, names: dict[str, str]) -> str:
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: f"${{{names[found[0]]}}}", text)
