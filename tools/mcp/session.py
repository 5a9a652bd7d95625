"""Requests to one MCP server, over as many connections as that takes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import mcp_types
from mcp import Client, ConnectionClosedError, MCPError

from ..blocks import Block
from ..definition import ErrorResult, OutcomeUnknown
from ..schemas import Json
from . import exchanges
from .connection import CONNECT_SECONDS, Connection
from .entries import Endpoint, Server
from .exchanges import Exchange
from .failures import NotRun, explain_call, may_mean_unknown_session
from .results import text_block, to_blocks

T = TypeVar("T")

MAX_TOOLS = 10_000
NEW_SESSION = "[The MCP server's session had ended, so this call ran in a new one. What the old one held is gone.]"


class Listing(NamedTuple):
    """What a server offers."""

    tools: list[mcp_types.Tool]
    malformed: dict[str, str]
    """The tools that could not even be read, and why."""


class _ConnectionOver(NotRun):
    """The request did not run, and another connection may do better."""


class Session:
    """Connects when first needed, and again after a connection has ended. A call that may have run is never resent."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connections: list[Connection] = []
        self._is_closed = False

    async def list_tools(self) -> Listing:
        """Every page of the server's tools."""
        connection = self._connection()
        await connection.client()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return Listing(await self._request(_all_pages), connection.lenience.malformed)
        except TimeoutError:
            raise TimeoutError(f"the list did not end within {CONNECT_SECONDS:g} s") from None

    async def call(self, name: str, arguments: Json) -> list[Block]:
        """The content of a tool's result. Raises `OutcomeUnknown` if the call may have run and gave none."""

        async def send(client: Client) -> mcp_types.CallToolResult:
            return await client.call_tool(name, arguments)

        try:
            result = await self._request(send)
        except _ConnectionOver:
            result = None
        notes = []
        # Outside the handler, so that the first refusal is not taken for the cause of what happens now.
        if result is None:
            result = await self._request(send)
            notes = [text_block(NEW_SESSION)]
        blocks = to_blocks(result, self._server.secrets) + notes
        if result.is_error:
            raise ErrorResult(blocks)
        return blocks

    async def close(self) -> None:
        """End every connection, and open no more."""
        self._is_closed = True
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.holder for connection in self._connections))

    def _connection(self) -> Connection:
        if self._is_closed:
            raise NotRun("The connection to the MCP server has been closed.")
        if not self._connections or not self._connections[-1].is_usable:
            for connection in self._connections:
                connection.retire()
            still_open = [connection for connection in self._connections if not connection.holder.done()]
            self._connections = [*still_open, Connection(self._server)]
        return self._connections[-1]

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        connection = self._connection()
        with connection.in_use():
            client = await connection.client()
            exchange = Exchange()
            exchanges.current.set(exchange)
            failure: Exception = ConnectionError("the request was refused")
            with exchange.waiting:
                try:
                    return await send(client)
                except Exception as error:
                    failure = error
            if may_mean_unknown_session(exchange):
                raise await self._judge_session(failure, exchange, connection)
            raise self._judge(failure, exchange, connection)

    async def _judge_session(self, error: Exception, exchange: Exchange, connection: Connection) -> Exception:
        """A ping reaches no tool. If it gets the very same refusal, that came from before any handler."""
        explained = explain_call(error, exchange, self._server.secrets)
        ping = await _ping(await connection.client())
        if ping.was_posted and not may_mean_unknown_session(ping):
            return explained
        connection.retire()
        if ping.refusal == exchange.refusal:
            return _ConnectionOver(str(explained))
        return OutcomeUnknown(f"the session has ended, perhaps after the call ran. {explained}")

    def _judge(self, error: Exception, exchange: Exchange, connection: Connection) -> Exception:
        """Retires the connection if the failure shows that it is over, and says what the caller is to be told."""
        explained = explain_call(error, exchange, self._server.secrets)
        address = connection.address
        was_cut = isinstance(error, ConnectionClosedError)
        if was_cut and isinstance(address, Endpoint) and not exchange.was_posted:
            exchange.is_withdrawn = True
            connection.retire()
            return _ConnectionOver("The connection to the MCP server ended before the request was sent.")
        # In streamable HTTP each request has its own stream, and the session outlives the loss of one.
        if was_cut and (not isinstance(address, Endpoint) or address.is_sse):
            connection.retire()
        return explained


async def _ping(client: Client) -> Exchange:
    """What HTTP saw of a ping in the client's session."""
    exchange = Exchange()
    exchanges.current.set(exchange)
    with exchange.waiting, suppress(Exception):
        await client.session.send_request(mcp_types.PingRequest(), mcp_types.EmptyResult)
    return exchange


async def _all_pages(client: Client) -> list[mcp_types.Tool]:
    tools: list[mcp_types.Tool] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:
        cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == mcp_types.METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                return []  # It offers only prompts or resources.
            raise
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
        cursor = page.next_cursor or None
    return tools
