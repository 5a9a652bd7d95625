"""The inspector: a server-rendered page over `Runs`, with no run logic of its own."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn

from ..engine.agent import Agent
from ..engine.runs.api import Runs
from ..states.errors import InvalidInput
from .guard import Guard
from .pages import Inspector

HOST = "127.0.0.1"


def serve(runs: Runs, agent: Agent[Any] | None, port: int, announce: Callable[[str], object]) -> None:
    """Serve the inspector on this machine until Ctrl-C. `announce` is given the link, which holds the token."""
    runs.list(limit=1)  # A store that cannot be read should be reported here, not in the browser.
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InvalidInput(f"Port {port} cannot be used: {error.strerror}. Try --port 0.") from None
    with listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        token = secrets.token_urlsafe(24)
        app = Guard(Inspector(runs, agent).app(), token, port)
        # No access log, since the first request carries the token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, proxy_headers=False)
        announce(f"http://{HOST}:{port}/?token={token}")
        uvicorn.Server(config).run([listener])
