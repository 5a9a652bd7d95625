"""One connection to an MCP server. One task opens, holds and closes it, as the library's task groups require."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from . import exchanges
from .entries import Endpoint, Program, Server
from .exchanges import Exchange
from .failures import NotRun, describe
from .lenience import Lenience

CONNECT_SECONDS = 30.0
MAX_MESSAGE_BYTES = 64_000_000
# The tool's own timeout is the only deadline on a call.
TIMEOUT = httpx2.Timeout(CONNECT_SECONDS, read=None)
# How a server that has only the older transport answers the first POST.
TRY_SSE = (400, 404, 405)


class Connection:
    """It begins to connect when it is made."""

    def __init__(self, server: Server) -> None:
        self.address = server.address
        self.lenience = Lenience()
        self._secrets = server.secrets
        self._client: Client | None = None
        self._failure = ""
        self._output: object = None
        self._users = 0
        self._is_retired = False
        self._settled = asyncio.Event()
        self._done = asyncio.Event()
        self.holder = asyncio.create_task(self._hold())

    async def client(self) -> Client:
        """Wait until it has connected. Raises `NotRun` if it cannot."""
        await self._settled.wait()
        if self._client is None:
            raise NotRun(self._failure or "The connection to the MCP server has been closed.")
        return self._client

    @property
    def is_usable(self) -> bool:
        """False once it is known to be over, as when a program has exited between calls."""
        has_exited = (
            isinstance(self._output, MemoryObjectReceiveStream) and not self._output.statistics().open_send_streams
        )
        return not (self._is_retired or has_exited)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps it open meanwhile, even if it is retired."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._is_retired:
                self.retire()

    def retire(self) -> None:
        """Close it once the calls under way have ended. Cutting them off would put them in doubt."""
        self._is_retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        """Close it now. `holder` ends when that is done."""
        self._done.set()

    async def _hold(self) -> None:
        try:
            first = await self._serve()
            if isinstance(self.address, Endpoint) and first.status in TRY_SSE and not self.address.is_sse:
                self.address = replace(self.address, is_sse=True)
                await self._serve()
        finally:
            self._is_retired = True
            self._settled.set()

    async def _serve(self) -> Exchange:
        """Connect, and stay connected until closed. Returns what was seen of a failure to connect."""
        exchange = Exchange()
        exchanges.current.set(exchange)
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, AsyncExitStack() as stack:
                transport = await self._transport(stack)
                client = Client(transport, validate_tool_results=False, middleware=[self.lenience])
                self._client = await stack.enter_async_context(client)
                deadline.reschedule(None)
                self._settled.set()
                await self._done.wait()
        except Exception as error:
            if self._client is None:
                why = f"No answer came in {CONNECT_SECONDS:g} s." if deadline.expired() else describe(error, exchange)
                self._failure = self._failure or self._secrets.hide_all(why)
                return exchange
        return Exchange()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        """The type is the user's own where they gave something for `mcp.Client` to take."""
        address = self.address
        if isinstance(address, Endpoint):
            return _sse(address) if address.is_sse else await _streamable_http(address, stack)
        if isinstance(address, Program):
            address = StdioServerParameters(
                command=address.command, args=address.args, env=address.env, cwd=address.cwd
            )
        if not isinstance(address, StdioServerParameters):
            return address
        # A notebook's or a test's stand-in for stderr has no file descriptor to give a child.
        streams = await stack.enter_async_context(stdio_client(address, errlog=sys.__stderr__ or sys.stderr))
        self._output = streams[0]
        return nullcontext(streams)


async def _streamable_http(endpoint: Endpoint, stack: AsyncExitStack) -> Transport:
    http = httpx2.AsyncClient(
        headers=endpoint.headers,
        timeout=TIMEOUT,
        event_hooks={"request": [exchanges.note_request], "response": [exchanges.note_response]},
    )
    return streamable_http_client(
        endpoint.url,
        http_client=await stack.enter_async_context(http),
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )


def _sse(endpoint: Endpoint) -> Transport:
    def make_http(headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=endpoint.headers,
            timeout=TIMEOUT,
            event_hooks={"request": [exchanges.note_request], "response": [exchanges.note_sse_response]},
        )

    return sse_client(endpoint.url, httpx_client_factory=make_http, max_sse_event_size=MAX_MESSAGE_BYTES)
