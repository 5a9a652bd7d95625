"""What the loop needs of a model: one request in, one whole reply or one classified error out."""

import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ...states import history
from ...states.run import Json
from ...tools.values import plain

MAX_RETRIES = 5
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60.0
SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
# An error inside a 200 stream has a type but no status of its own.
LASTING_TYPES = (
    "invalid_request_error", "authentication_error", "billing_error", "permission_error", "not_found_error",
    "validationException",
)  # fmt: skip
# The API's words, then Bedrock's and those of local servers.
TOO_LONG = re.compile(r"prompt is too long|input is too long|exceed.{0,40}context|maximum context length", re.I)
NOT_FOUND_HINT = " (check the model's name and the base URL)"
SIZES = re.compile(r"(\d{1,9}) tokens > (\d{1,9}) maximum")

Kind = Literal["passing", "lasting", "too-long", "container"]
OnDelta = Callable[[Literal["text", "thinking"], str], None]


@dataclass(slots=True)
class Request:
    parts: list[bytes]
    """The JSON body, in pieces that are reused from step to step."""
    betas: list[str]
    headers: dict[str, str]
    query: Json
    stream: bool
    so_far: Callable[[], Json | None] = lambda: None
    """Set by the model: the part of the reply that has arrived, once it says what has been used."""

    @property
    def body(self) -> bytes:
        return b"".join(self.parts)


class ApiError(Exception):
    def __init__(self, kind: Kind, message: str, request_id: str | None = None, retry_after: float | None = None):
        super().__init__(message)
        self.kind, self.request_id, self.retry_after = kind, request_id, retry_after

    def sizes(self) -> tuple[int | None, int | None]:
        """The prompt's tokens and the window, where the message gives them."""
        found = SIZES.search(str(self))
        return (int(found[1]) or None, int(found[2]) or None) if found else (None, None)

    def retry_in(self, failures: int) -> float | None:
        """The one retry policy: how long to wait after this many earlier failures, or `None` to give up."""
        if self.kind == "lasting" or failures >= MAX_RETRIES:
            return None
        if self.kind != "passing":
            return 0.0
        wait = FIRST_WAIT_SECONDS * 2**failures if self.retry_after is None else self.retry_after
        return round(min(MAX_WAIT_SECONDS, wait * random.uniform(1, 1.25)), 3)


class Model(ABC):
    secrets: tuple[str, ...] = ()
    """Credentials that must not be saved or exported."""

    @abstractmethod
    async def send(self, request: Request, on_delta: OnDelta | None) -> Json:
        """The reply as wire JSON, passed through `checked_reply`. Raises `ApiError`."""


def classify(status: int, body: Any, headers: Mapping[str, str], sent_container: bool = False) -> ApiError:
    error = body.get("error", body) if isinstance(body, dict) else None
    error = error if isinstance(error, dict) else {"message": error or body}
    details = error.get("details")
    code = details.get("error_code") if isinstance(details, dict) else None
    text = " ".join(str(error.get("message") or "no explanation").split())
    kind: Kind = "lasting"
    if status == 413 or (status == 400 and (TOO_LONG.search(text) or code == "request_json_values_limit_exceeded")):
        kind = "too-long"
    elif status == 404 and sent_container:
        kind = "container"
    elif code not in SPEND_CAPS and headers.get("x-should-retry") != "false":
        passing = status in (408, 429) or status >= 500 or (status == 200 and error.get("type") not in LASTING_TYPES)
        kind = "passing" if passing or headers.get("x-should-retry") == "true" else "lasting"
    hint = {401: " (check the API key)", 404: NOT_FOUND_HINT}.get(status, "")
    label = " ".join(str(part) for part in (status, code or error.get("type")) if part)
    request_id = headers.get("request-id") or (body.get("request_id") if isinstance(body, dict) else None)
    message = f"the API answered {label}: {text}{hint}"
    return ApiError(kind, message, request_id and str(request_id), _retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    readers: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    ]
    for read in readers:
        with suppress(KeyError, ValueError):
            if (seconds := read()) >= 0:
                return seconds
    return None


def checked_reply(data: Any) -> Json:
    """A reply that the fold and the store can take. Raises `ValueError` for anything that is no message."""
    reply: Json = plain(data)
    check_shape(reply)
    return reply


def check_shape(reply: Any) -> None:
    if not isinstance(reply, dict) or not isinstance(reply.get("content"), list):
        raise ValueError("it has no content list")
    try:
        for block in reply["content"]:
            names = {"text": ("text",), "tool_use": ("id", "name")}.get(block["type"], ("type",))
            if not all(isinstance(block[name], str) for name in names):
                raise ValueError(f"a {block['type']} block is malformed")
            if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
                raise ValueError("a tool call's input is not an object")
        counts = (history.billed_usage(reply).total_tokens, history.context_tokens(reply))
        if not all(type(count) is int and 0 <= count < 2**40 for count in counts):
            raise ValueError("its usage is malformed")
        shapes = (
            (reply.get("stop_reason"), str | None),
            (reply.get("stop_details"), dict | None),
            ((reply.get("container") or {"id": ""})["id"], str),
        )
        if not all(isinstance(value, kind) for value, kind in shapes):
            raise ValueError("its stop reason or container is malformed")
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"it is malformed ({error!r})") from None
