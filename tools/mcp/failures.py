"""What a failed request means: that it never ran, that it failed, or that nobody knows."""

import json
import re

import httpx2
from mcp import ConnectionClosedError, InputRequiredRoundsExceededError, MCPError
from pydantic import ValidationError

from ...states.errors import explain
from ..definition import ErrorResult, OutcomeUnknown
from ..doubts import GATEWAY_STATUSES
from ..values import describe_error
from .exchanges import Exchange
from .secrets import Secrets

# A timeout, or a proxy's word that the server's answer was lost.
DOUBTFUL_STATUSES = (*GATEWAY_STATUSES, 408, 520)
# These are about the caller, so words such as "session timed out" in them say nothing of the call.
DECLINED_STATUSES = (401, 403, 429)
# The library makes these up when it gets no answer that it can read, and they look like the server's own errors.
NO_ANSWER = ("server answered a request with 202", "Unexpected content type", "Failed to parse", "SSE stream failed")
NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# The specification asks for 404, but servers built from the TypeScript examples answer 400 with such words.
UNKNOWN_SESSION = re.compile(r"session|not initialized", re.I)
SIGN_IN = " Give a valid token in the server's `headers`; OAuth sign-in is not supported."


class NotRun(ConnectionRefusedError):
    """The request certainly reached no handler. As a refused connection it is no doubt, whatever its words."""


class Declined(ErrorResult, ConnectionRefusedError):
    """An error result that is no doubt, whatever its words. It makes no claim about what ran."""


def may_mean_unknown_session(exchange: Exchange) -> bool:
    """Whether this is how a server turns away a session that has ended. A handler can answer the same."""
    says_so = exchange.status == 404 or (exchange.status == 400 and bool(UNKNOWN_SESSION.search(exchange.refusal)))
    return exchange.had_session and says_so


def explain_call(error: Exception, exchange: Exchange, secrets: Secrets) -> Exception:
    """The exception for a tool to raise. It has no chain, which could quote a secret."""
    why = secrets.hide_all(describe(error, exchange))
    if exchange.status in DOUBTFUL_STATUSES:
        return OutcomeUnknown(f"the MCP server gave no result ({why})")
    if exchange.status and exchange.refusal:
        kind = Declined if exchange.status in DECLINED_STATUSES else ErrorResult
        return kind(f"The MCP server answered {why}")
    if exchange.status is None and isinstance(error.__cause__, NEVER_CONNECTED):
        return NotRun(f"The MCP server could not be reached. {why}")
    if isinstance(error, ValidationError):
        problem = secrets.hide(explain(error))
        return ErrorResult(f"The tool ran, so do not repeat it, but its result does not follow MCP: {problem}")
    if isinstance(error, InputRequiredRoundsExceededError):
        return ErrorResult("The MCP server kept asking for more input, and never finished the call.")
    if isinstance(error, MCPError) and _is_the_servers_own(error):
        data = "" if error.data is None else f" {json.dumps(error.data, ensure_ascii=False)}"
        return ErrorResult(secrets.hide(f"The MCP server answered with error {error.code}: {error.message}{data}"))
    return OutcomeUnknown(f"the MCP server gave no result ({why})")


def _is_the_servers_own(error: MCPError) -> bool:
    return not isinstance(error, ConnectionClosedError) and not error.message.startswith(NO_ANSWER)


def describe(error: BaseException, exchange: Exchange) -> str:
    """What went wrong, in the words of whichever layer knows best. It may hold secrets."""
    # The library's task groups, and its own errors, wrap the one that says most.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if exchange.refusal:
        return exchange.refusal + (SIGN_IN if exchange.status == 401 else "")
    if isinstance(error, httpx2.HTTPStatusError):  # Its own text quotes the URL.
        status = error.response.status_code
        return f"HTTP {status} {error.response.reason_phrase}." + (SIGN_IN if status == 401 else "")
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return describe_error(error.__cause__)
    return describe_error(error)
