"""`mcp_tools`, the way in. The MCP library is slow to import, so it is loaded only when this is called."""

import atexit
from collections.abc import Collection
from concurrent.futures import wait
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from ...states.errors import InvalidTool
from ..definition import DEFAULT_TIMEOUT, Tool
from ..waits import Timeout
from .loop import submit
from .offers import Choice

if TYPE_CHECKING:
    from .catalog import Link

CLOSE_SECONDS = 30.0


class McpTools(list[Tool[..., Any]]):
    """A list of tools. The servers are stopped by `close`, at the end of a `with` block, or at exit."""

    def __init__(self, links: "list[Link]") -> None:
        self._links = links
        self.unusable: dict[str, str] = {}
        """The tools that had to be left out, and why."""
        atexit.register(self.close)

    def close(self) -> None:
        """End the connections, and stop the servers that were started here. The tools then fail."""
        atexit.unregister(self.close)
        wait([submit(link.session().close()) for link in self._links], CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def mcp_tools(
    server: object,
    *,
    only: Collection[str] | None = None,
    approval: Choice = False,
    approval_timeout: Timeout = None,
    idempotent: Choice = False,
    defer_loading: Choice = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    prefix: str = "",
) -> McpTools:
    """Connect to an MCP server, or to all those in a config file, and return their tools.

    `server` is a URL, a command line, the path of a config file, one entry of such a file, or anything that
    `mcp.Client` takes. `only` picks tools by name. `approval`, `idempotent` and `defer_loading` are `True` for
    every tool, or the names of some. The server's own hints are ignored.
    """
    if not find_spec("mcp"):
        raise InvalidTool("MCP tools need the `mcp` extra: pip install '.[mcp]' in a clone.")
    from .catalog import Catalog, Link
    from .config import read_servers

    links = [Link(each) for each in read_servers(server)]
    tools = McpTools(links)
    try:
        catalog = Catalog(links, prefix)
        tools += catalog.tools(only, approval, idempotent, defer_loading, timeout, approval_timeout)
        tools.unusable = catalog.unusable
    except BaseException:
        tools.close()
        raise
    return tools
