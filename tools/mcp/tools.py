"""What an MCP server lists, as ordinary tools."""

import asyncio
import atexit
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Self

from ...states.errors import InvalidTool
from ..definition import DEFAULT_TIMEOUT, Tool
from ..forks import PerProcess
from .session import CONNECT_SECONDS, Session, describe_innermost, shared_loop

Choice = bool | Collection[str]


class McpTools(list[Tool[..., Any]]):
    """A list of tools. The server is stopped by `close`, at the end of a `with` block, or at exit."""

    def __init__(self, session: PerProcess[Session]) -> None:
        self._session = session
        atexit.register(self.close)

    def close(self) -> None:
        """End the connection, and stop the server if it was started here. The tools then fail."""
        atexit.unregister(self.close)
        closing = asyncio.run_coroutine_threadsafe(self._session().close(), shared_loop())
        with suppress(TimeoutError):
            closing.result(CONNECT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _caller(session: PerProcess[Session], name: str) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(session().call(name, arguments), shared_loop())
        )

    return call


def mcp_tools(
    server: Any,
    *,
    approval: Choice = False,
    idempotent: Choice = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    prefix: str = "",
) -> McpTools:
    """Connect to an MCP server and return its tools.

    `server` is a URL, a command line, an entry of an `mcpServers` file, or anything that `mcp.Client` takes.
    `approval` and `idempotent` are `True` for every tool, or the server's names for some. The server's own
    hints are ignored.
    """
    session = PerProcess(lambda: Session(server))  # A forked process connects for itself.
    tools = McpTools(session)
    try:
        listed = asyncio.run_coroutine_threadsafe(session().list_tools(), shared_loop()).result()
        names = {entry.name for entry in listed}
        gated = _chosen(approval, names)
        safe = _chosen(idempotent, names)
        tools += [
            Tool(
                {"name": prefix + e.name, "description": e.description or "", "input_schema": e.input_schema},
                _caller(session, e.name),
                approval=e.name in gated,
                idempotent=e.name in safe,
                timeout=timeout,
            )
            for e in listed
        ]
    except BaseException as error:
        tools.close()
        if isinstance(error, InvalidTool) or not isinstance(error, Exception):
            raise
        if isinstance(error, ModuleNotFoundError):
            raise InvalidTool("MCP tools need the `mcp` extra: pip install '.[mcp]' in a clone.") from None
        raise InvalidTool(f"The MCP server's tools could not be listed. {describe_innermost(error)}") from None
    return tools


def _chosen(choice: Choice, names: set[str]) -> set[str]:
    if isinstance(choice, bool):
        return names if choice else set()
    chosen = {choice} if isinstance(choice, str) else set(choice)
    if unknown := chosen - names:
        # A misspelt name must not leave a tool ungated.
        raise InvalidTool(f"The MCP server has no tool named {sorted(unknown)}. It has {sorted(names)}.")
    return chosen
