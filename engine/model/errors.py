"""Sorting the API's errors into kinds, and the one retry policy."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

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


class ApiError(Exception):
    """A request got no whole reply. `kind` says what can be done about it."""

    def __init__(self, kind: Kind, message: str, request_id: str | None = None, retry_after: float | None = None):
        super().__init__(message)
        self.kind = kind
        self.request_id = request_id
        self.retry_after = retry_after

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
