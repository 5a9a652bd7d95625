"""A loopback Messages API that enforces the API's rules. It takes the same scripts as ScriptedModel."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic

from stateloop.testing import api_error, check_request
from stateloop.testing.scripted import ScriptedError, play

KEY = "dummy-key-for-tests"


@dataclass
class Raw:
    """A step that answers with exactly these bytes. With `drop`, the connection dies before they are all sent."""

    body: str
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    drop: bool = False


@dataclass
class Endless:
    """A step that streams `start`, and then only pings until the client hangs up."""

    start: str = ""


@dataclass
class Paced:
    """A step that takes `seconds` over each event, and stops after `holds_after` deltas until it is released."""

    step: object
    seconds: float = 0
    holds_after: int | None = None
    release: threading.Event = field(default_factory=threading.Event)

    def events(self, message):
        deltas = 0
        for event in events_of(message):
            yield event
            deltas += event["type"] == "content_block_delta"
            time.sleep(self.seconds)
            for _ in range(3_000):
                if deltas != self.holds_after or self.release.wait(0.02):
                    break
                yield {"type": "ping"}


def events_of(message, piece=7):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        name, kind, key = {
            "text": ("text", "text_delta", "text"),
            "thinking": ("thinking", "thinking_delta", "thinking"),
            "tool_use": ("input", "input_json_delta", "partial_json"),
        }.get(block["type"], (None, None, None))
        empty = {name: {} if name == "input" else ""} if name else {}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        whole = json.dumps(block[name]) if name == "input" else block.get(name, "")
        for start in range(0, len(whole), piece):
            delta = {"type": kind, key: whole[start : start + piece]}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


def sse(events, **options):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(text, content_type="text/event-stream", **options)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers["content-length"])
        data = self.rfile.read(size)
        if len(data) < size:  # The client was killed.
            return
        answer = self.server.answer(data, self.headers)
        if isinstance(answer, Endless):
            self.ping_on(answer.start)
            return
        if not isinstance(answer, Raw):
            self.begin_stream()
            for event in answer:
                self.wfile.write(sse([event]).body.encode())
            return
        body = answer.body.encode()
        self.send_response(answer.status)
        for name, value in ({"content-type": answer.content_type, "request-id": "req_fake"} | answer.headers).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body) + answer.drop))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = answer.drop

    def begin_stream(self):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")

    def ping_on(self, start):
        self.server.open_streams.add(self)
        try:
            self.begin_stream()
            self.wfile.write(start.encode())
            for _ in range(6_000):
                self.wfile.write(sse([{"type": "ping"}]).body.encode())
                time.sleep(0.02)
        finally:
            self.server.open_streams.discard(self)

    def log_message(self, *arguments):
        pass


class FakeApi(ThreadingHTTPServer):
    request_queue_size = 2048
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.raw, self.headers, self.refused = [], [], [], []
        self.open_streams = set()
        self.window, self.keeps_requests = None, True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        pass  # Clients hang up on purpose.

    def script(self, *steps):
        self.steps = list(steps)

    def always(self, function):
        self.steps = function

    def client(self, kind=anthropic.Anthropic, **options):
        return kind(api_key=KEY, base_url=self.url, **options)

    @property
    def requests(self):
        return [json.loads(data) for data in self.raw]

    def answer(self, data, headers):
        request = json.loads(data)
        if self.keeps_requests:
            self.raw.append(data)
            self.headers.append(headers)
        size = len(data) - len(b'"stream":true,') * bool(request.get("stream"))
        step = self._step(request, size, headers)
        while callable(step):
            step = step(request)
        if isinstance(step, Raw | Endless):
            return step
        if isinstance(step, Paced):
            return step.events(play(step.step, request, size))
        played = play(step, request, size)
        if isinstance(played, ScriptedError):
            return Raw(json.dumps(played.body), played.status, headers=played.headers)
        return sse(events_of(played)) if request.get("stream") else Raw(json.dumps(played))

    def _step(self, request, size, headers):
        if headers.get("authorization") != f"Bearer {KEY}":
            return api_error(401, "invalid x-api-key")
        try:
            check_request(request)
            if not self.steps:
                raise ValueError("the script has run out")
        except ValueError as error:
            self.refused.append(str(error))
            return api_error(400, str(error))
        if self.window and size // 4 > self.window:
            return api_error(400, f"prompt is too long: {size // 4} tokens > {self.window} maximum")
        return self.steps if callable(self.steps) else self.steps.pop(0)
