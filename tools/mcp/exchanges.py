"""What HTTP saw of one request, which the MCP library does not pass on.

The library sends each message in the context of the task that asked, so a context variable ties the two together.
"""

import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio
import httpx2


@dataclass(slots=True)
class Exchange:
    """One request, or the requests that open a connection."""

    was_posted: bool = False
    is_withdrawn: bool = False
    """It has been judged unsent, so it must not go out late."""
    status: int | None = None
    refusal: str = ""
    """A status that is not a success, in words, with all that the server said."""
    had_session: bool = False
    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancelled when no answer can come and the library would go on waiting."""


current: ContextVar[Exchange] = ContextVar("exchange")


async def _exchange_of(request: httpx2.Request) -> Exchange | None:
    """Notifications and replies to the server can share a request's context, and say nothing of its fate."""
    is_request = request.method == "POST" and json.loads(await request.aread()).keys() >= {"id", "method"}
    return current.get(None) if is_request else None


async def note_request(request: httpx2.Request) -> None:
    """An httpx hook."""
    if exchange := await _exchange_of(request):
        if exchange.is_withdrawn:
            raise httpx2.ConnectError("the request was withdrawn")
        exchange.was_posted = True
        # The answer to an earlier try, such as a redirect, says nothing about this one.
        exchange.status = None
        exchange.refusal = ""


async def note_response(response: httpx2.Response) -> None:
    """An httpx hook."""
    if not (exchange := await _exchange_of(response.request)):
        return
    exchange.status = response.status_code
    exchange.had_session = "mcp-session-id" in response.request.headers
    exchange.refusal = "" if response.is_success else _status_line(response)
    if response.is_error:
        with suppress(httpx2.HTTPError):
            await response.aread()
            exchange.refusal += f" {response.text.strip()}".rstrip()


async def note_sse_response(response: httpx2.Response) -> None:
    """The same for the older transport, which would stop sending for good at one refusal, and tell nobody."""
    await note_response(response)
    if response.request.method != "POST" or not response.is_error:
        return
    if exchange := await _exchange_of(response.request):
        exchange.had_session = True  # Here the URL itself names the session.
        exchange.waiting.cancel()
    response.status_code = httpx2.codes.ACCEPTED


def _status_line(response: httpx2.Response) -> str:
    wait = response.headers.get("retry-after")
    return f"HTTP {response.status_code} {response.reason_phrase}" + (f" (Retry-After: {wait})." if wait else ".")
