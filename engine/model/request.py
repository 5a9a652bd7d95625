"""The live context as bytes. Each message is encoded once, and requests are put together from the pieces."""

from typing import Any

from pydantic_core import to_json

from ...states import history
from ...states.history import Json
from ...states.run import Run
from ...states.run_state import Setup
from ...tools.blocks import MEDIA, has_citations
from ...tools.content import CITABLE
from .client import Request
from .errors import ApiError
from .summary import is_last_summary_try, summary_messages

MAX_PLAIN_TOKENS = 21_333  # Above this the SDK's ten-minute timeout may cut a request that does not stream.
MAX_CACHE_MARKS = 4
CACHE_MARK = b'"cache_control":'
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
PART_BYTES = 256_000
# An image costs about this much context, in the bytes of text that it equals, whatever its own size.
IMAGE_WEIGHT = 10_000


class RequestBuilder:
    """Follows one run. `sync` brings its figures up to date."""

    def __init__(self, live_params: Json) -> None:
        self._live_params = live_params
        self._messages: list[Json] | None = None
        self._head = b""
        """The body up to its messages."""
        self._head_setup: Setup | None = None
        self._head_key: object = None
        """The rest of what that was made from."""

    def sync(self, run: Run[Any]) -> None:
        if run.messages is not self._messages:
            self._messages = run.messages
            self._parts: list[bytes] = []
            self.weights = [0]
            """The running total of bytes before each message, with media at its cost in context."""
            self.bytes = [0]
            """The same, as they are sent."""
            self.media = [0]
            """And that of images and documents."""
            self._cache_marks = 0
            self._citations: set[tuple[str, bool]] = set()
        for message in run.messages[len(self.weights) - 1 :]:
            self._add(message)

    @property
    def has_mixed_citations(self) -> bool:
        return len(self._citations) > len({kind for kind, _ in self._citations})

    def _add(self, message: Json) -> None:
        data = (b"," if self._parts else b"") + to_json(message)
        if self._parts and len(self._parts[-1]) < PART_BYTES:
            self._parts[-1] += data
        else:
            self._parts.append(data)
        weight = len(data)
        media = 0
        for block in history.flattened(message["content"]):
            if block["type"] in CITABLE:
                self._citations.add((block["type"], has_citations(block)))
            source = (block.get("source") or {}) if block["type"] in MEDIA else {}
            if source.get("type") in ("base64", "url", "file"):
                size = len(source.get("data", ""))
                weight += (IMAGE_WEIGHT if block["type"] == "image" else max(IMAGE_WEIGHT, size // 10)) - size
                media += 1
        self.weights.append(self.weights[-1] + weight)
        self.bytes.append(self.bytes[-1] + len(data))
        self.media.append(self.media[-1] + media)
        self._cache_marks += data.count(CACHE_MARK)

    def build(self, run: Run[Any], wants_deltas: bool) -> Request:
        self.sync(run)
        stream = wants_deltas or run.limits.max_tokens > MAX_PLAIN_TOKENS
        key: tuple[object, ...] = (run.limits.max_tokens, run.purpose, run.turn.container, stream, self._cache_marks)
        key += (_ends_in_hour_mark(run), is_last_summary_try(run), run.model, run.hides_tools)
        if self._head_setup is not run.setup or self._head_key != key:
            self._head_setup = run.setup
            self._head_key = key
            self._head = to_json(self._fields(run, stream))[:-1] + b',"messages":['
        parts = self._parts if run.purpose != "summary" else [to_json(summary_messages(run))[1:-1]]
        live = self._live_params
        return Request(
            run.model,
            [self._head, *parts, b"]}"],
            _betas(run),
            live.get("extra_headers") or {},
            live.get("extra_query") or {},
            stream,
        )

    def _fields(self, run: Run[Any], stream: bool) -> Json:
        setup = run.setup
        live = self._live_params
        fields: Json = {"model": run.model, "max_tokens": run.limits.max_tokens}
        fields |= {"system": setup.system, "tools": _tools(run) or None} | setup.params
        fields |= {
            "betas": None,
            "stream": stream or None,
            "fallback_credit_token": live.get("fallback_credit_token"),
        }
        if self._cache_marks + to_json(fields).count(CACHE_MARK) < MAX_CACHE_MARKS and not _ends_in_hour_mark(run):
            fields.setdefault("cache_control", {"type": "ephemeral"})
        if servers := fields.get("mcp_servers"):
            fields["mcp_servers"] = [self._live_server(saved) for saved in servers]
        if container := run.turn.container:
            given = fields.get("container")
            fields["container"] = given | {"id": container} if isinstance(given, dict) else container
        if run.purpose != "turn":
            fields["tool_choice"] = {"type": "none"} if setup.tools else None
        if run.purpose == "summary":
            kept = {key: value for key, value in fields.get("output_config", {}).items() if key != "format"}
            fields |= {"output_config": kept or None, "output_format": None, "stop_sequences": None}
        if is_last_summary_try(run):
            fields |= {"tools": None, "tool_choice": None, "mcp_servers": None, "container": None}
        return {key: value for key, value in fields.items() if value is not None}

    def _live_server(self, saved: Json) -> Json:
        for server in self._live_params.get("mcp_servers", ()):
            if server.get("name") == saved.get("name"):
                return dict(server)
        raise ApiError("lasting", f"the run uses the MCP server {saved.get('name')!r}, which params no longer has")


def _tools(run: Run[Any]) -> list[Json]:
    hidden = set(run.phase_table.hidden) if run.hides_tools else ()
    return [tool | {"defer_loading": True} if tool.get("name") in hidden else tool for tool in run.setup.tools]


def _betas(run: Run[Any]) -> list[str]:
    betas: list[str] = run.setup.params.get("betas") or []
    return [*betas, TOOL_CHANGES_BETA] if run.hides_tools and TOOL_CHANGES_BETA not in betas else betas


def _ends_in_hour_mark(run: Run[Any]) -> bool:
    """Ours would fall on the same block with a shorter life, which the API refuses."""
    last = history.blocks_of(run.messages[-1]["content"])[-1]
    return run.purpose != "summary" and (last.get("cache_control") or {}).get("ttl") == "1h"
