"""The model behind one of the SDK's clients. This is the only module that talks to the API."""

import inspect
import json
import os
import threading
from collections.abc import Iterator
from functools import cache, partial
from itertools import takewhile
from typing import Any, NamedTuple

import anthropic
import httpx2
from opentelemetry import trace

from ...states.errors import InvalidInput
from ...states.history import Json, blocks_of
from ...tools.forks import PerProcess
from ...tools.threads import in_thread
from ...tools.values import describe_error
from ..redaction import secrets_in
from .client import Model, OnDelta, Request
from .connections import HttpClient, SdkClient, http_client_for_here
from .errors import ApiError, classify
from .lending import Lender
from .replies import checked_reply
from .stream import Assembly

# These two move fields of the body into the URL, so they must see it as a dict.
LEGACY_BEDROCK = (anthropic.AnthropicBedrock, anthropic.AsyncAnthropicBedrock)
REWRITING = (*LEGACY_BEDROCK, anthropic.AnthropicVertex, anthropic.AsyncAnthropicVertex)
KEY_NAMES = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
# The SDK takes these as arguments and sends them as headers.
HEADER_PARAMS = ("user_profile_id", "workspace_id")
HEADER_KEYS = tuple(f'"{name}":'.encode() for name in HEADER_PARAMS)
TYPED_ARGUMENTS = ("model", "max_tokens", "messages", "system", "tools", "stream", *HEADER_PARAMS)
PATH = "/v1/messages"
# Bedrock's InvokeModel takes the SDK's own version only for newer models, and this one for all.
BEDROCK_VERSION = "bedrock-2023-05-31"
BEDROCK_REQUEST_BYTES = 20_000_000
NOT_A_MESSAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_making_default = PerProcess(threading.Lock)


def _url_of(client: SdkClient) -> str:
    """Joining the path to the base URL is an eighth of the SDK's work on a request. Other clients route by the path."""
    is_plain = type(client) in (anthropic.Anthropic, anthropic.AsyncAnthropic) and not client.base_url.query
    return str(client.base_url).rstrip("/") + PATH if is_plain else PATH


def _fit_to_bedrock(body: Json) -> None:
    body.setdefault("anthropic_version", BEDROCK_VERSION)
    if body["model"].startswith("claude-"):  # Bedrock knows a model only by an inference profile or an ARN.
        body["model"] = f"global.anthropic.{body['model']}"
    if mark := body.pop("cache_control", None):
        last = body["messages"][-1]
        last["content"] = blocks_of(last["content"])
        last["content"][-1].setdefault("cache_control", mark)


class _StandIn(NamedTuple):
    """A copy of the user's client, and the other connections that it sends over."""

    client: SdkClient
    http: HttpClient


class SdkModel(Model):
    """Sends each request through the given client, with its settings but without its retries."""

    def __init__(self, client: SdkClient) -> None:
        if not all(hasattr(client, name) for name in ("with_options", "post", "messages")):
            raise InvalidInput(
                f"`client` must be one of the SDK's clients or a ScriptedModel, not a {type(client).__name__}."
            )
        self._client = client.with_options(max_retries=0)  # The loop retries, where it can be seen and stopped.
        self._original = client  # Its finalizer would close the connections that the copy shares.
        self._url = _url_of(client)
        self._is_async = inspect.iscoroutinefunction(client.close)
        self._needs_dict = isinstance(client, REWRITING) or bool(client.middleware)
        self.secrets = secrets_in({name: getattr(client, name, None) for name in KEY_NAMES}, client.default_headers)
        self._last_stand_in: _StandIn | None = None
        if isinstance(client, LEGACY_BEDROCK):
            self.max_request_bytes = BEDROCK_REQUEST_BYTES

    async def send(self, request: Request, on_delta: OnDelta | None) -> Json:
        """Make one attempt. Whatever goes wrong is raised as an `ApiError`."""
        exchange = _Exchange(request, on_delta)
        request.so_far = exchange.so_far
        try:
            await self._carry(exchange)
            return exchange.reply()
        except Exception as error:
            raise self._explain(error, exchange) from error
        finally:
            exchange.dropped.set()

    async def _carry(self, exchange: "_Exchange") -> None:
        """An async client sends on this loop, and a sync one in a thread."""
        client = self._client_here()
        if self._is_async:
            await exchange.read_async(await self._open(client, exchange.request))
        else:
            await in_thread(lambda: exchange.read(self._open(client, exchange.request)))

    def _open(self, client: SdkClient, request: Request) -> Any:
        """Middleware and the SDK's spans need the typed call. Otherwise the bytes go as they are."""
        traced = trace.get_current_span().is_recording()
        if self._needs_dict or traced or any(key in request.parts[0] for key in HEADER_KEYS):
            return self._open_typed(client, request)
        headers = {"anthropic-beta": ",".join(request.betas)} if request.betas else {}
        stream_type = anthropic.AsyncStream[object] if self._is_async else anthropic.Stream[object]
        return client.post(
            self._url,
            cast_to=object if request.stream else httpx2.Response,
            content=request.body,
            options={"headers": headers | request.headers, "params": request.query},
            stream=request.stream,
            stream_cls=stream_type,
        )

    def _open_typed(self, client: SdkClient, request: Request) -> Any:
        body = json.loads(request.body)
        if isinstance(client, LEGACY_BEDROCK):
            _fit_to_bedrock(body)
        arguments = {name: body.pop(name) for name in TYPED_ARGUMENTS if name in body}
        beta = {"betas": request.betas} if request.betas else {}
        messages = client.beta.messages if request.betas or client.middleware else client.messages
        return messages.with_raw_response.create(
            **arguments, **beta, extra_body=body, extra_headers=request.headers, extra_query=request.query
        )

    def _client_here(self) -> SdkClient:
        http = http_client_for_here(self._client)
        if http is None:
            return self._client
        stand_in = self._last_stand_in
        if stand_in is None or stand_in.http is not http:
            stand_in = _StandIn(self._client.with_options(http_client=http), http)
            self._last_stand_in = stand_in
        return stand_in.client

    def _explain(self, error: Exception, exchange: "_Exchange") -> ApiError:
        if isinstance(error, anthropic.APIStatusError):
            sent_container = b'"container":' in exchange.request.parts[0]
            failure = classify(error.status_code, error.body, error.response.headers, sent_container)
            if error.status_code == 401 and getattr(self._client, "credentials", None):
                failure.kind = "passing"  # The SDK has dropped the stale token and will fetch another.
            return failure
        if isinstance(error, anthropic.APIConnectionError | anthropic.RetryableError | httpx2.TransportError):
            cause = describe_error(error.__cause__ or error)
            return ApiError("passing", f"no answer from {self._client.base_url.host} ({cause})", exchange.request_id)
        if exchange.answered and isinstance(error, NOT_A_MESSAGE):
            return ApiError("passing", f"the API answered 200 without a whole message: {error}", exchange.request_id)
        if isinstance(error, TypeError) and "authentication" in str(error):
            return ApiError("lasting", "there is no API key; set ANTHROPIC_API_KEY, or give the agent a client")
        return ApiError("lasting", describe_error(error))


class _UntilDropped(httpx2.SyncByteStream):
    """A thread cannot be cancelled, but it can hang up. It looks at each chunk, since the SDK passes on no pings."""

    def __init__(self, stream: httpx2.SyncByteStream, dropped: threading.Event) -> None:
        self._stream = stream
        self._dropped = dropped

    def __iter__(self) -> Iterator[bytes]:
        return takewhile(lambda chunk: not self._dropped.is_set(), self._stream)

    def close(self) -> None:
        self._stream.close()


class _Exchange:
    """The answer to one request, in whichever of its four forms: sync or async, plain or streamed."""

    def __init__(self, request: Request, on_delta: OnDelta | None) -> None:
        self.request = request
        self.answered = False
        self.request_id: str | None = None
        self.dropped = threading.Event()
        self._assembly = Assembly(on_delta)
        self._response: httpx2.Response

    def _note(self, answer: Any) -> None:
        self._response = getattr(answer, "http_response", None) or getattr(answer, "response", answer)
        self.answered = True
        self.request_id = self._response.headers.get("request-id")

    def _add(self, event: Json | anthropic.BaseModel) -> None:
        self._assembly.add(event if isinstance(event, dict) else event.to_dict(mode="json", warnings=False))

    def read(self, answer: Any) -> None:
        """Take in a sync client's answer: an HTTP response, a stream, or the SDK's wrapper of either."""
        self._note(answer)
        if self.request.stream:
            if isinstance(self._response.stream, httpx2.SyncByteStream):
                self._response.stream = _UntilDropped(self._response.stream, self.dropped)
            with answer.parse() if hasattr(answer, "parse") else answer as events:
                for event in events:
                    if self.dropped.is_set():
                        return
                    self._add(event)

    async def read_async(self, answer: Any) -> None:
        """Like `read`, for an async client."""
        self._note(answer)
        if self.request.stream:
            async with await answer.parse() if hasattr(answer, "parse") else answer as events:
                async for event in events:
                    self._add(event)

    def so_far(self) -> Json | None:
        """The part of a stream that has arrived, if it makes a message."""
        try:
            part = self._assembly.so_far()
            return part and checked_reply(part)
        except NOT_A_MESSAGE:
            return None

    def reply(self) -> Json:
        """The whole reply. Raises one of `NOT_A_MESSAGE` if there is none."""
        return checked_reply(self._assembly.reply() if self.request.stream else json.loads(self._response.content))


class _DefaultModel(SdkModel):
    """Nobody else holds its client, so each request can go through a copy of its own."""

    def __init__(self) -> None:
        super().__init__(anthropic.Anthropic())
        self._lender = PerProcess(partial(Lender, self._client))

    async def _carry(self, exchange: _Exchange) -> None:
        await in_thread(self._carry_in_this_thread, exchange)

    def _carry_in_this_thread(self, exchange: _Exchange) -> None:
        with self._lender().lend() as client:
            if not exchange.dropped.is_set():  # It may have waited long for its turn.
                exchange.read(self._open(client, exchange.request))


def default_model() -> SdkModel:
    """One client for all agents that name none, made anew if the SDK's settings change."""
    settings = frozenset(item for item in os.environ.items() if "ANTHROPIC" in item[0])
    with _making_default():  # Or runs that start together would each make one.
        return _default_model(settings)


@cache
def _default_model(settings: frozenset[tuple[str, str]]) -> SdkModel:
    return _DefaultModel()
