"""A loopback model that costs as little as it can, so that the client's own time is what gets measured.

It never parses a request. The prompt says how many steps the run has, and each call's id says how many remain.
"""

import asyncio
import itertools
import json
import re
import subprocess
import sys
from contextlib import contextmanager

PLAN = re.compile(rb"steps=(\d+) delay=(\d+)")
CALL_ID = re.compile(rb"toolu_(\d+)_(\d+)_")
LENGTH = re.compile(rb"content-length: *(\d+)", re.I)
numbers = itertools.count()


def prompt(steps, delay_ms=0):
    return f"Look things up. steps={steps} delay={delay_ms}"


def answer(body, size):
    last_result = body.rfind(b"toolu_", 0, size)
    left, delay = map(
        int, (CALL_ID.match(body, last_result) if last_result >= 0 else PLAN.search(body, 0, size)).groups()
    )
    number = next(numbers)
    call = {"type": "tool_use", "id": f"toolu_{left - 1}_{delay}_{number}", "name": "lookup", "input": {"key": number}}
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [call if left > 1 else {"type": "text", "text": "Done."}],
        "stop_reason": "tool_use" if left > 1 else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": 3,
            "cache_creation_input_tokens": 500 + number % 50,
            "cache_read_input_tokens": size // 4,
            "output_tokens": 40 + number % 20,
        },
    }
    data = json.dumps(message).encode()
    return delay / 1000, b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
        len(data),
        data,
    )


class Connection(asyncio.BufferedProtocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.size, self.expected = transport, bytearray(65_536), 0, None

    def get_buffer(self, hint):
        if len(self.buffer) < max(self.expected or 0, self.size + 1):
            self.buffer = self.buffer + bytes(max(self.expected or 0, self.size))
        return memoryview(self.buffer)[self.size :]

    def buffer_updated(self, count):
        self.size += count
        if self.expected is None and (end := self.buffer.find(b"\r\n\r\n", 0, self.size)) >= 0:
            self.expected = end + 4 + int(LENGTH.search(self.buffer, 0, end)[1])
        if self.size == self.expected:
            delay, response = answer(self.buffer, self.size)
            self.size, self.expected = 0, None
            if delay:
                asyncio.get_running_loop().call_later(delay, self.transport.write, response)
            else:
                self.transport.write(response)


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # Ends with its parent.


@contextmanager
def running():
    """The model in a process of its own. Yields its URL."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


if __name__ == "__main__":
    asyncio.run(serve())
