"""A model that follows a script, and short ways to write one."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..engine.model.client import Model, OnDelta, Request
from ..engine.model.errors import classify
from ..engine.model.replies import checked_reply
from ..states.history import blocks_of, describe_all, text_block
from .rules import Json, check_request, signatures

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def text(text: str) -> Json:
    """A text block. In a script, a bare string means the same."""
    return text_block(text)


def call(name: str, /, **arguments: Any) -> Json:
    """A tool call. It gets its id when it is played."""
    return {"type": "tool_use", "name": name, "input": arguments}


def thinking(words: str = "") -> Json:
    """A thinking block. When it is played, it is signed over all that came before, as the API's are."""
    return {"type": "thinking", "thinking": words}


def reply(*content: str | Json, stop_reason: str | None = "auto", **fields: Any) -> Json:
    """A whole reply. It stops with `tool_use` if it holds a call, and otherwise with `end_turn`."""
    blocks = [text(item) if isinstance(item, str) else item for item in content]
    if stop_reason == "auto":
        stop_reason = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": stop_reason} | fields


@dataclass
class ScriptedError:
    """A step that answers with an HTTP error. `api_error` makes one."""

    status: int
    body: Json
    headers: dict[str, str]


def api_error(
    status: int = 529,
    message: str = "Scripted error",
    *,
    code: str | None = None,
    retry_after: float = 0,
    **details: Any,
) -> ScriptedError:
    """An HTTP error, with any `details` such as `paths`. By default it asks for no wait, so that tests are quick."""
    error = {
        "type": ERROR_TYPES.get(status, "api_error"),
        "message": message,
        "details": {"error_code": code} | details,
    }
    return ScriptedError(status, {"type": "error", "error": error}, {"retry-after": str(retry_after)})


def tool_results(request: Json) -> list[str]:
    """The text of every tool result in a request, oldest first."""
    blocks = (block for message in request["messages"] for block in blocks_of(message["content"]))
    return [describe_all(block["content"]) for block in blocks if block["type"] == "tool_result"]


def play(step: Any, request: Json, size: int) -> Json | ScriptedError:
    """What a step of a script answers to a request of `size` bytes."""
    while callable(step):
        step = step(request)
    if isinstance(step, ScriptedError):
        return step
    if isinstance(step, dict) and "type" not in step:
        raise AssertionError(f"{step!r} is not a step. Use text, call(), reply() or api_error().")
    if not isinstance(step, dict) or step["type"] != "message":
        step = reply(*step) if isinstance(step, list | tuple) else reply(step)
    # Ids depend on the request alone, so that they are the same after a resume in another process.
    place = f"{len(request['messages'])}_{size:x}"
    content = []
    for position, block in enumerate(step["content"]):
        if block["type"] == "tool_use":
            block = {"type": "tool_use", "id": f"toolu_{place}_{position}"} | block
        elif block["type"] == "thinking" and "signature" not in block:
            block = block | {"signature": list(signatures(request))[-1]}
        content.append(block)
    usage = {"input_tokens": size // 4, "output_tokens": len(repr(content)) // 4}
    if step.get("stop_reason") == "max_tokens":  # A stop far below the limit would mean a full window.
        usage["output_tokens"] = request["max_tokens"]
    played: Json = {"id": f"msg_{place}", "model": request["model"], "usage": usage} | step | {"content": content}
    return played


class ScriptedModel(Model):
    """Pass it as `client=`. It answers each request with the next step, after checking the API's rules.

    A step is text, a block, a list of those, a `reply`, an `api_error`, or a function from the request to one
    of these. In place of the list of steps, one function may answer every request.
    """

    def __init__(self, steps: Iterable[Any] | Callable[[Json], Any]) -> None:
        self._responder = steps if callable(steps) else None
        self.unused = [] if callable(steps) else [steps] if isinstance(steps, str | dict) else list(steps)
        """The steps that have not been played yet."""
        self._sent: list[list[bytes]] = []

    @property
    def requests(self) -> list[Json]:
        """The body of each request so far."""
        return [json.loads(b"".join(parts)) for parts in self._sent]

    async def send(self, request: Request, on_delta: OnDelta | None) -> Json:
        """Answer one request. Raises `AssertionError` if the API would refuse it, or the script has run out."""
        data = request.body
        body = json.loads(data)
        self._sent.append(request.parts)
        try:
            check_request(body)
        except ValueError as error:
            raise AssertionError(f"The API would refuse request {len(self._sent)}: {error}") from None
        if not self._responder and not self.unused:
            raise AssertionError(f"The script has no step for request {len(self._sent)}. Add one.")
        size = len(data) - len(b'"stream":true,') * request.stream
        answer = play(self._responder or self.unused.pop(0), body, size)
        if isinstance(answer, ScriptedError):
            raise classify(answer.status, answer.body, answer.headers, "container" in body)
        whole = checked_reply(answer)
        for block in whole["content"]:
            if on_delta and block["type"] in ("text", "thinking") and block[block["type"]]:
                on_delta(block["type"], block[block["type"]])
        return whole

    def assert_all_used(self) -> None:
        """Fail if any step was never played. The end of a `with` block does this too."""
        if self.unused:
            raise AssertionError(f"{len(self.unused)} steps of the script are unused, from {self.unused[0]!r}.")

    def __enter__(self) -> "ScriptedModel":
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind is None:
            self.assert_all_used()
