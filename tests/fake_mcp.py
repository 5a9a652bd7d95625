"""A stateful MCP server on loopback, written by hand so that it can say what the library's own server never would."""

import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from helpers import results

from stateloop import Agent
from stateloop.testing import ScriptedModel, call


class Http(NamedTuple):
    """An answer that is not JSON-RPC."""

    status: int
    body: str = ""
    headers: dict = {}


HANG_UP = Http(0)


def listed(name, **schema):
    return {"name": name, "inputSchema": {"type": "object"} | schema}


def text(words):
    return {"type": "text", "text": words}


def result(*content, **fields):
    return {"result": {"content": list(content)} | fields}


class FakeMcp(ThreadingHTTPServer):
    """Streamable HTTP at /mcp, and the older transport at /sse. It lists two tools on each page."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.sse_url = f"http://127.0.0.1:{self.server_port}/sse"
        self.streams = {}
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.forget_sessions()
        self.tools = [listed("work")]
        self.answers = []
        """For the next calls. One may be a function that gives the answer."""
        self.calls = []
        self.headers = []
        self.opened = 0
        self.refusal = None
        self.unknown_session = Http(404)

    def forget_sessions(self):
        for stream in self.streams.values():
            stream.put(None)
        self.streams = {}

    def stop(self):
        self.forget_sessions()
        self.shutdown()
        self.server_close()

    def open_session(self):
        session = uuid.uuid4().hex
        self.streams[session] = queue.SimpleQueue()
        self.opened += 1
        return session

    def answer(self, method, params):
        if method == "initialize":
            about = {"name": "fake", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        if method == "tools/list":
            at = int(params.get("cursor", 0))
            more = {"nextCursor": str(at + 2)} if at + 2 < len(self.tools) else {}
            return {"result": {"tools": self.tools[at : at + 2]} | more}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": "Method not found"}}
        self.calls.append((params["name"], params.get("arguments")))
        answer = self.answers.pop(0) if self.answers else result(text("done"))
        return answer() if callable(answer) else answer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, answer):
        if answer is HANG_UP:
            return
        body = answer.body.encode()
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_DELETE(self):
        self.send(Http(200))

    def do_GET(self):
        if self.server.refusal or self.path != "/sse":
            return self.send(self.server.refusal or Http(405))
        session = self.server.open_session()
        stream = self.server.streams[session]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: /messages/{session}\n\n".encode())
        for message in iter(stream.get, None):
            self.wfile.write(f"event: message\ndata: {message}\n\n".encode())
        return None

    def do_POST(self):
        self.server.headers.append(self.headers)
        self.send(self.respond(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def respond(self, request):
        server = self.server
        if server.refusal or self.path == "/sse":
            return server.refusal or Http(405)
        is_sse = self.path.startswith("/messages/")
        session = self.path.removeprefix("/messages/") if is_sse else self.headers["Mcp-Session-Id"]
        if request["method"] == "initialize" and not is_sse:
            session = server.open_session()
        if session not in server.streams:
            return server.unknown_session if session else Http(400)
        if "id" not in request:
            return Http(202)
        answer = server.answer(request["method"], request.get("params") or {})
        if isinstance(answer, Http):
            return answer._replace(body=answer.body.replace("REQUEST_ID", json.dumps(request["id"])))
        message = json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer)
        if is_sse:
            server.streams[session].put(message)
            return Http(202)
        return Http(200, message, {"Content-Type": "application/json", "Mcp-Session-Id": session})


def run_with(tools, *steps):
    """A run that takes the steps, or else calls `work` once."""
    return Agent(tools=tools, client=ScriptedModel([*(steps or [call("work")]), "ok"])).run("go")


def told(run, index=0):
    """The text of one of a run's results."""
    content = results(run)[index]["content"]
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)
