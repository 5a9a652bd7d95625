"""Sorting the API's errors into kinds, and the one retry policy."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from . import error_texts
from .error_codes import FAULTS, IN_SETUP, OUTSIDE, PASSING, TOO_LARGE, Fault

MAX_RETRIES = 5
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60.0
MAX_TEXT_CHARS = 5_000
# An error inside a 200 stream has a type but no status of its own.
LASTING_TYPES = (
    "invalid_request_error", "authentication_error", "billing_error", "permission_error", "not_found_error",
    "validationException",
)  # fmt: skip
# A status that says to try again, beside 5xx.
PASSING_STATUSES = (408, 409, 429, 499)
NOT_IMPLEMENTED = 501
NOT_FOUND_HINT = " (check the model's name and the base URL)"
MAX_TOKENS_HINT = " (resume it with a lower max_tokens)"
MENDED_HINT = " (that has been mended, so resume it)"
SETUP_HINT = (
    " (if the agent's model, tools or params are at fault, change them and resume with adopt=True; if a message or a "
    "result is, fork the run before it)"
)

Kind = Literal["passing", "lasting", "too-long", "container", "repairable"]


class ApiError(Exception):
    """A request got no whole reply. `kind` says what can be done about it."""

    def __init__(self, kind: Kind, message: str, request_id: str | None = None, retry_after: float | None = None):
        super().__init__(message)
        self.kind = kind
        self.request_id = request_id
        self.retry_after = retry_after
        self.hint = ""
        """The way on, if the run fails on it."""
        self.fault: Fault | None = None
        """What in the history may be the cause. `kind` is for when there is no such thing."""
        self.paths: list[str] = []
        """Where that is, as the API says it, such as `messages.0.content.1`."""
        self.tokens: int | None = None
        self.window: int | None = None
        """The sizes of the prompt and the window, where the error gives them."""
        self.counts_output = False
        """That window has to hold `max_tokens` too."""

    def retry_in(self, failures: int) -> float | None:
        """The one retry policy: how long to wait after this many earlier failures, or `None` to give up."""
        if self.kind == "lasting" or failures >= MAX_RETRIES:
            return None
        if self.kind != "passing":
            return 0.0
        wait = FIRST_WAIT_SECONDS * 2**failures if self.retry_after is None else self.retry_after
        return round(min(MAX_WAIT_SECONDS, wait * random.uniform(1, 1.25)), 3)


def classify(status: int, body: Any, headers: Mapping[str, str], sent_container: bool = False) -> ApiError:
    """An error response, or with the status 200, an error event of a stream."""
    fields = body.get("error", body) if isinstance(body, dict) else None
    fields = fields if isinstance(fields, dict) else {"message": fields or body}
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    code = str(details.get("error_code") or "")
    text = " ".join(str(fields.get("message") or "no explanation")[:MAX_TEXT_CHARS].split())
    words = f"{fields.get('type')} {text}"
    is_about_content = _may_be_about_content(status, code, words)
    fault = FAULTS.get(code) or (error_texts.fault_in(text) if is_about_content else None)
    is_overflow = is_about_content and not fault and error_texts.TOO_LONG.search(words)

    kind: Kind
    if status == 413 or code in TOO_LARGE or (is_overflow and not error_texts.is_only_about_output(text)):
        kind = "too-long"
    elif status == 404 and sent_container and not (code or fault):
        kind = "container"
    else:
        kind = "passing" if _is_passing(status, code, fields.get("type"), headers) else "lasting"

    label = " ".join(str(part) for part in (status, code or fields.get("type")) if part)
    request_id = headers.get("request-id") or (body.get("request_id") if isinstance(body, dict) else None)
    error = ApiError(kind, f"the API answered {label}: {text}", request_id and str(request_id), _retry_after(headers))
    error.hint = _hint(status, code, text) if kind in ("lasting", "container") else ""
    error.fault = None if kind == "too-long" else fault
    error.paths = (
        list(map(str, details["paths"])) if isinstance(details.get("paths"), list) else error_texts.PATH.findall(text)
    )
    if kind == "too-long":  # llama.cpp gives the sizes as fields.
        error.tokens = _size(fields.get("n_prompt_tokens") or error_texts.number_in(text, error_texts.TOKENS))
        error.window = _size(fields.get("n_ctx") or error_texts.number_in(text, error_texts.WINDOW))
        error.counts_output = bool(error_texts.ABOUT_OUTPUT.search(text))
    return error


def _may_be_about_content(status: int, code: str, text: str) -> bool:
    """Gateways pass the API's 400s on as 422 or 500, or inside a stream."""
    is_placed = any(code in codes for codes in (PASSING, FAULTS, OUTSIDE, IN_SETUP))
    return status in (200, 400, 404, 422, 500) and not is_placed and not error_texts.NOT_ABOUT_CONTENT.search(text)


def _is_passing(status: int, code: str, error_type: object, headers: Mapping[str, str]) -> bool:
    if code in OUTSIDE or code in IN_SETUP or headers.get("x-should-retry") == "false":
        return False
    if code in PASSING or headers.get("x-should-retry") == "true":
        return True
    if status == 200:
        return error_type not in LASTING_TYPES
    return status in PASSING_STATUSES or (status >= 500 and status != NOT_IMPLEMENTED)


def _hint(status: int, code: str, text: str) -> str:
    if status == 400 and error_texts.is_only_about_output(text):
        return MAX_TOKENS_HINT
    if code in OUTSIDE:
        return ""
    if code or status in (200, 400, 422):
        return SETUP_HINT
    return {401: " (check the API key)", 404: NOT_FOUND_HINT}.get(status, "")


def _size(given: object) -> int | None:
    return given if type(given) is int and 0 < given < 2**31 else None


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
