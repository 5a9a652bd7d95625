"""The connection to an MCP server. One task on a private loop opens, holds and closes each session."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from ..definition import ErrorResult, OutcomeUnknown
from ..forks import PerProcess
from ..loops import LoopThread
from ..values import describe_error

CONNECT_SECONDS = 30.0
MAX_TOOLS = 2_000
MAX_MESSAGE_BYTES = 64_000_000
# JSON-RPC's codes for a request that was turned down before it ran.
NOT_RUN = (-32600, -32601, -32602)

_threads: PerProcess[list[LoopThread]] = PerProcess(list)


def shared_loop() -> asyncio.AbstractEventLoop:
    """All of a process's sessions share one."""
    threads = _threads()
    if not threads:
        threads.append(LoopThread("mcp"))
    return threads[0].loop


class Session:
    """Connects when first needed, and again after the server has died. A call is never sent twice."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._holder: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Any]
        self._done: asyncio.Event
        self._closed = False

    async def client(self) -> Any:
        if self._closed:
            raise RuntimeError("the connection to the MCP server has been closed")
        if self._holder is None or self._holder.done() or self._done.is_set():
            self._ready = shared_loop().create_future()
            self._done = asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._ready, self._done, self._holder))
        return await asyncio.shield(self._ready)

    async def _hold(
        self, ready: "asyncio.Future[Any]", done: asyncio.Event, earlier: "asyncio.Task[None] | None"
    ) -> None:
        from mcp import Client

        if earlier:
            await earlier
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, AsyncExitStack() as stack:
                transport = await _transport(self._server, stack)
                ready.set_result(await stack.enter_async_context(Client(transport, validate_tool_results=False)))
                deadline.reschedule(None)
                await done.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(ConnectionRefusedError(describe_innermost(error)))

    async def list_tools(self) -> list[Any]:
        client = await self.client()
        found = []
        cursor = None
        async with asyncio.timeout(CONNECT_SECONDS):
            while True:
                page = await client.list_tools(cursor=cursor)
                found += page.tools
                if len(found) > MAX_TOOLS:
                    raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
                if not (cursor := page.next_cursor):
                    return found

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError

        client = await self.client()
        done = self._done
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in NOT_RUN:
                raise
            done.set()
            raise OutcomeUnknown(f"the MCP server gave no result ({describe_innermost(error)})") from error
        blocks = [_to_block(item) for item in result.content]
        if result.is_error:
            raise ErrorResult(blocks or "The MCP server reported an error.")
        return blocks or result.structured_content

    async def close(self) -> None:
        self._closed = True
        if self._holder:
            self._done.set()
            await self._holder


async def _transport(server: Any, stack: AsyncExitStack) -> Any:
    import httpx2
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if isinstance(server, str):
        is_url = server.startswith(("http://", "https://"))
        server = {"url": server} if is_url else shlex.split(server, posix=os.name != "nt")
    if isinstance(server, list):
        server = {"command": server[0], "args": server[1:]}
    if isinstance(server, Mapping) and "url" in server:
        # The tool's own timeout is the only deadline on a call.
        http = httpx2.AsyncClient(headers=server.get("headers"), timeout=httpx2.Timeout(CONNECT_SECONDS, read=None))
        await stack.enter_async_context(http)
        return streamable_http_client(server["url"], http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES)
    if isinstance(server, Mapping):
        server = StdioServerParameters(**{k: server[k] for k in ("command", "args", "env", "cwd") if k in server})
    if isinstance(server, StdioServerParameters):
        # A notebook's or a test's stand-in for stderr has no file descriptor to give a child.
        return stdio_client(server, errlog=sys.__stderr__ or sys.stderr)
    return server


def describe_innermost(error: BaseException) -> str:
    """The MCP library's task groups wrap the error that says what went wrong."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe_error(error)


def _to_block(item: Any) -> Any:
    from anthropic.lib.tools.mcp import UnsupportedMCPValueError, mcp_content

    try:
        return dict(mcp_content(item))
    except UnsupportedMCPValueError:
        about = item.model_dump(mode="json", exclude_none=True, exclude={"data": True, "resource": {"blob"}})
        return {"type": "text", "text": json.dumps(about, ensure_ascii=False)}
