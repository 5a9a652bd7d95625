"""Whether an exception leaves open that a tool's effect happened.

Libraries wrap each other's errors, so the whole chain is read. They are known by name, so that none is imported.
"""

import re
import subprocess
from collections.abc import Iterator
from typing import Literal

from .definition import OutcomeUnknown
from .values import describe_error

Meaning = Literal["unsent", "unknown", "vague", "says nothing"]

MAX_CHAIN = 500
MAX_WORDS_CHARS = 2_000
# Nothing had been sent: a refused or slow connection, a failed look-up or certificate, or a full pool.
UNSENT = re.compile(
    r"ConnectionRefusedError|gaierror|SSLCertVerificationError|ConnectError|ConnectTimeout(Error)?|PoolTimeout"
    r"|NewConnectionError|ClientConnectorError|ConnectionTimeout(Error)?|EndpointConnectionError"
)
# Something was on its way, or under way.
UNKNOWN = re.compile(
    r"(Read|Write|Socket)Timeout(Error)?|TimeoutExpired|ReadError|WriteError|RemoteProtocolError|IncompleteRead(Error)?"
    r"|BadStatusLine|ChunkedEncodingError|ServerDisconnectedError|ClientPayloadError|ClientOSError"
    r"|SSL(EOF|ZeroReturn|Syscall)Error|BrokenExecutor|WorkerLostError|SoftTimeLimitExceeded"
)
# A library's word for both of those. It means a doubt, unless what it wraps shows that nothing was sent.
VAGUE = re.compile(
    r".*(Time[oO]ut|TimedOut|Deadline|Disconnect|ConnectionError|Connection(Lost|Closed|DoesNotExist)).*"
)
# The same, where a library has kept nothing of an error but its words.
VAGUE_WORDS = re.compile(
    r"timed out|deadline.exceeded|lost connection|connection (was )?(lost|reset|closed|aborted)"
    r"|(read|write)timeout|disconnected without|disconnect/reset|too many (502|504|524) error",
    re.IGNORECASE,
)
# A proxy's word that the service behind it did not answer.
GATEWAY_STATUSES = (502, 504, 524)
# How `timeout` reports that it killed its command, a shell a signal, and Windows a Ctrl-C or a crash.
SIGNAL_CODES = (range(124, 125), range(129, 193), range(0xC000_0000, 0x1_0000_0000))
# Postgres's codes for a lost connection, a server that shut down, and a commit that may have happened.
LOST_STATES = ("08000", "08003", "08006", "08007", "40003", "57P01", "57P02")


def leaves_doubt(error: BaseException, unrelated: BaseException | None = None) -> bool:
    """`unrelated` was already being handled when the tool began, so it is in the chain by chance."""
    meanings = set(_meanings(error, unrelated))
    return "unknown" in meanings or ("vague" in meanings and "unsent" not in meanings)


def _meanings(error: BaseException, unrelated: BaseException | None) -> Iterator[Meaning]:
    seen = {id(unrelated)}
    waiting = [(error, False)]
    while waiting and len(seen) < MAX_CHAIN:
        error, while_connecting = waiting.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        meaning = _meaning(error, while_connecting)
        yield meaning
        # What lies under the system's own error is not its cause but an earlier try.
        is_explained = (while_connecting or meaning == "unsent") and not _is_the_systems(error)
        waiting += [(inner, is_explained) for inner in reversed(_wrapped(error))]


def _wrapped(error: BaseException) -> list[BaseException]:
    """With a context that `from None` has hidden, and errors that are only held as an argument or a field."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    held = (error.__cause__, members, *error.args, *vars(error).values(), error.__context__)
    listed = (part[:MAX_CHAIN] if isinstance(part, list | tuple) else [part] for part in held)
    return [inner for parts in listed for inner in parts if isinstance(inner, BaseException)]


def _is_the_systems(error: BaseException) -> bool:
    return isinstance(error, OSError) and type(error).__module__ in ("builtins", "socket")


def _meaning(error: BaseException, while_connecting: bool) -> Meaning:
    names = [kind.__name__ for kind in type(error).__mro__]
    if isinstance(error, OutcomeUnknown) or _was_killed(error) or _status(error) in GATEWAY_STATUSES:
        return "unknown"
    if any(map(UNSENT.fullmatch, names)):
        return "unsent"
    if type(error).__module__.startswith("psycopg"):
        return _meaning_in_postgres(error, names)
    if isinstance(error, TimeoutError | ConnectionError) or _met_another_loop(error):
        return "says nothing" if while_connecting else "unknown"
    if any(map(UNKNOWN.fullmatch, names)):
        return "says nothing" if while_connecting and type(error).__module__ == "ssl" else "unknown"
    is_vague = any(map(VAGUE.fullmatch, names)) or VAGUE_WORDS.search(describe_error(error), endpos=MAX_WORDS_CHARS)
    return "vague" if is_vague else "says nothing"


def _was_killed(error: BaseException) -> bool:
    if not isinstance(error, subprocess.CalledProcessError) or not isinstance(error.returncode, int):
        return False
    return error.returncode < 0 or any(error.returncode in codes for codes in SIGNAL_CODES)


def _status(error: BaseException) -> object:
    """The HTTP status in an error of httpx or requests, aiohttp, urllib or an SDK."""
    fields = vars(error)
    found = fields.get("status_code") or fields.get("status") or fields.get("code")
    return found if isinstance(found, int) else getattr(fields.get("response"), "status_code", None)


def _met_another_loop(error: BaseException) -> bool:
    """An async client that is used on a second loop can send its request, and fail only in reading the answer."""
    return type(error) is RuntimeError and bool(re.search("different (event )?loop|Event loop is closed", str(error)))


def _meaning_in_postgres(error: BaseException, names: list[str]) -> Meaning:
    """An error with any other code came from the server, which has rolled the statement back."""
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return "unknown" if state in LOST_STATES else "says nothing"
    if "OperationalError" not in names:
        return "says nothing"
    never_connected = re.match("connection (failed|is bad|to server)|could not translate|failed to resolve", str(error))
    return "unsent" if never_connected else "unknown"
