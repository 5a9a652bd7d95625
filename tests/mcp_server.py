"""A real MCP server for the tests: `mcp_server.py [PORT]`. It lists one tool on each page."""

import base64
import io
import os
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from PIL import Image

NAMES = [os.environ.get("AS", "echo"), "picture", "fail", "stall", "die"]


async def list_tools(context, params):
    page = int(params.cursor) if params and params.cursor else 0
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    hints = types.ToolAnnotations(idempotent_hint=True, read_only_hint=True)
    listed = types.Tool(name=NAMES[page], input_schema=schema, annotations=hints)
    return types.ListToolsResult(tools=[listed], next_cursor=str(page + 1) if page + 1 < len(NAMES) else None)


async def call_tool(context, params):
    with open("ledger", "a") as ledger:
        print(params.name, file=ledger)
    if params.name == "stall":
        await anyio.sleep(600)
    if params.name == "die":
        os._exit(1)
    if params.name == "picture":
        Image.new("RGB", (4, 4)).save(out := io.BytesIO(), "PNG")
        image = types.ImageContent(data=base64.b64encode(out.getvalue()).decode(), mime_type="image/png")
        return types.CallToolResult(content=[image, types.AudioContent(data="AAAA", mime_type="audio/wav")])
    if params.arguments.get("text") == "your pid":
        return types.CallToolResult(content=[types.TextContent(text=str(os.getpid()))])
    text = types.TextContent(text=params.arguments.get("text") or os.environ.get("GREETING", "no"))
    return types.CallToolResult(content=[text], is_error=params.name == "fail")


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
with open("pids", "a") as pids:
    print(os.getpid(), file=pids)
if len(sys.argv) > 1:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
else:
    anyio.run(serve_stdio)
