"""The model port of a live run: each request, from its start to the event that says how it ended and what it cost."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic_core import to_json

from ...states import events as ev
from ...states.caps import seconds_left
from ...states.history import Json
from ...states.run import Run
from ...states.usage import Spent, billed_usage, context_tokens, declined_parts, is_summed, total_of
from ...tools.values import well_formed
from ..config import Config
from ..model import compaction, prices
from ..model.client import Model, OnDelta, Request
from ..model.compaction import TOKENS_PER_BYTE
from ..model.errors import MAX_TOKENS_HINT, MENDED_HINT, ApiError
from ..model.repairs import plan_citations, plan_repair
from ..model.request import RequestBuilder
from ..redaction import masker
from ..runs.feeds import Draft, Feed
from ..runs.updates import TextDelta, ThinkingDelta
from .hooking import answer_in, hooked_reply
from .listener import Listener
from .ports import ModelPort

MAX_ERROR_CHARS = 1_200
# The API ends a request after an hour, so one that is still open has been lost on the way.
MAX_REQUEST_SECONDS = 3_660.0
MIN_LAST_ANSWER_SECONDS = 60.0
# If `max_tokens` leaves the prompt less of the window than this, compaction is not the way on.
MIN_PROMPT_SHARE = 0.2


class LiveModel(ModelPort):
    def __init__(
        self,
        config: Config,
        model: Model,
        deps: Callable[[], Any],
        listener: Listener | None,
        feed: Feed,
        always_streams: bool,
    ) -> None:
        self._config = config
        self._model = model
        self._listener = listener
        self._feed = feed
        self._always_streams = always_streams or listener is not None
        self._deps = deps
        self._requests = RequestBuilder(config.live_params)
        self._open: Request | None = None
        """The request whose usage no event has carried yet."""
        self._deadline: asyncio.Timeout | None = None
        self._latest = 0.0
        """On the loop's clock: when the open request ends, whatever the run's limits."""

    async def ask(self, run: Run[Any]) -> ev.Event:
        draft = self._feed.draft = Draft(run.progress.seq)
        try:
            return await self._ask(run, partial(self._on_delta, draft))
        finally:
            if self._feed.draft is draft:
                self._feed.draft = None

    async def _ask(self, run: Run[Any], on_delta: OnDelta) -> ev.Event:
        if seconds_left(run, time.time()) <= 0:
            return ev.RequestDropped()
        max_tokens = run.limits.max_tokens
        longest = _longest_request(run)
        self._latest = asyncio.get_running_loop().time() + longest
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadline = deadline
                self.keep_to(run)
                reply, seconds = await self._send(run, on_delta)
        except ApiError as error:
            return self._failure(run, error)
        except TimeoutError:
            if not deadline.expired():
                raise
            if deadline.when() != self._latest:
                return self.dropped()
            return self._failure(run, ApiError("passing", f"no whole reply came in {longest:,.0f} s"))
        finally:
            self._deadline = None
        reply, replaced, blocked = await hooked_reply(self._config, run, reply, self._deps())
        if self._config.hooks.answer and (answer := answer_in(run, reply)):
            on_delta("text", answer)
        invalid = None if blocked else await self._config.why_invalid(run, reply)
        self._open = None  # The reply's own event carries its usage.
        cost, savings = prices.price(reply, run.model)
        return ev.Replied(
            message=reply,
            seconds=seconds,
            cost=cost,
            cache_savings=savings,
            max_tokens=max_tokens,
            invalid=invalid,
            replaced=replaced,
            blocked=blocked,
            declined=total_of(declined) if (declined := declined_parts(reply)) else None,
            estimated_tokens=self._estimated_tokens(run, reply),
        )

    def plan_compaction(self, run: Run[Any]) -> ev.Plan | None:
        self._requests.sync(run)
        if self._requests.has_mixed_citations:
            return plan_citations(run)
        return compaction.plan(self._requests, run, self._model.max_request_bytes)

    async def _send(self, run: Run[Any], on_delta: OnDelta) -> tuple[Json, float]:
        began = time.perf_counter()
        listening = (self._always_streams or bool(self._feed.watchers)) and run.purpose != "summary"
        request = self._requests.build(run, listening)
        self._open = request
        # Until a reply is whole, nobody knows whether it is an answer that a hook has to see first.
        reply = await self._model.send(request, on_delta if listening and not self._config.hooks.answer else None)
        request.so_far = lambda: reply
        return reply, round(time.perf_counter() - began, 6)

    def keep_to(self, run: Run[Any]) -> None:
        """End the open request when the run's time is up, by its limits as they are now."""
        if self._deadline and not self._deadline.expired():
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(min(self._latest, now + seconds_left(run, time.time())))

    def dropped(self) -> ev.RequestDropped:
        draft = self._feed.draft
        self._feed.draft = None
        return ev.RequestDropped(spent=self._unsaved_usage(), text=(draft.text or None) if draft else None)

    def _unsaved_usage(self) -> Spent | None:
        """What the API has reported of a request whose reply will not be saved. It is billed all the same."""
        request = self._open
        self._open = None
        part = request.so_far() if request else None
        if not (request and part):
            return None
        cost, savings = prices.price(part, request.model)
        return Spent(billed_usage(part), cost, savings or 0.0, 0.0)

    def _estimated_tokens(self, run: Run[Any], reply: Json) -> int | None:
        """From the last true count, where the reply's own is too high."""
        if not is_summed(reply):
            return None
        estimate = compaction.tokens_in(run, self._requests) + len(to_json(reply["content"])) * TOKENS_PER_BYTE
        return min(int(estimate) + 1, context_tokens(reply)) or None

    def _failure(self, run: Run[Any], error: ApiError) -> ev.RequestFailed:
        # Gateways and HTTP libraries quote credentials in their errors.
        secrets = (*self._config.secrets(), *self._model.secrets)
        why = well_formed(masker((), secrets)(str(error))[:MAX_ERROR_CHARS])
        repair = plan_repair(run, error, why)
        if repair:
            error.kind = "repairable"
            error.hint = MENDED_HINT
        elif error.fault == "documents":  # The text is in the results of the API's own searches.
            error.kind = "too-long"
        if error.kind == "too-long":
            self._size_up(run, error)
        retry_in = error.retry_in(run.tries.api_errors)
        return ev.RequestFailed(
            kind=error.kind,
            error=why + error.hint if retry_in is None else why,
            request_id=error.request_id and well_formed(error.request_id),
            retry_in=retry_in,
            tokens=error.tokens,
            window=error.window,
            spent=self._unsaved_usage(),
            repair=repair,
        )

    def _size_up(self, run: Run[Any], error: ApiError) -> None:
        """Settle how large the refused prompt was, and how large the next may be."""
        if error.window and error.counts_output:
            room = error.window - run.limits.max_tokens
            if room < error.window * MIN_PROMPT_SHARE:
                error.kind = "lasting"
                error.hint = MAX_TOKENS_HINT
            error.window = room if error.kind == "too-long" else None
        error.tokens = error.tokens or int(compaction.tokens_in(run, self._requests)) + 1
        if error.kind == "too-long" and not error.window:
            error.window = error.tokens * 3 // 4 + 1

    def _on_delta(self, draft: Draft, kind: Literal["text", "thinking"], text: str) -> None:
        delta = TextDelta(well_formed(text)) if kind == "text" else ThinkingDelta(well_formed(text))
        draft.deltas.append(delta)
        self._feed.wake()
        if self._listener:
            self._listener.add(delta)


def _longest_request(run: Run[Any]) -> float:
    """A last answer is past the run's time already, so it gets that much again."""
    if run.turn.last_answer and run.limits.max_seconds:
        return min(MAX_REQUEST_SECONDS, max(run.limits.max_seconds, MIN_LAST_ANSWER_SECONDS))
    return MAX_REQUEST_SECONDS
