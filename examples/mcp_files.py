"""An MCP server's tools: `python mcp_files.py FOLDER`.

Needs the `mcp` extra, and `npm install -g @modelcontextprotocol/server-filesystem`.
"""

import sys

from stateloop import Agent
from stateloop.tools import mcp_tools

WRITERS = ["write_file", "edit_file", "move_file", "create_directory"]

with mcp_tools(["mcp-server-filesystem", sys.argv[1]], approval=WRITERS) as tools:
    run = Agent(tools=tools).run("Which folders can you see?")
    print(run.pending or run.output)
