"""Costs and context windows, from the price list that ships with `genai-prices`."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ...states.history import Json
from ...states.usage import billed_parts, declined_parts, read_usage
from ...tools.threads import in_thread

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

DEFAULT_WINDOW = 200_000
PROVIDERS = ("anthropic", "aws", "google")


@lru_cache(256)
def _listed(model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    for provider in PROVIDERS:
        with suppress(LookupError):
            return calc_price(Usage(), model, provider_id=provider).model
    return None


async def warm(model: str) -> None:
    """Load the list off the event loop; the first look takes a tenth of a second."""
    if not _listed.cache_info().currsize:
        await in_thread(_listed, model)


def is_priced(model: str) -> bool:
    """Whether the list knows the model."""
    return _listed(model) is not None


def window_of(model: str) -> int:
    """The model's context window in tokens, or a cautious guess."""
    listed = _listed(model)
    return (listed.context_window if listed else None) or DEFAULT_WINDOW


def price(reply: Json, asked_model: str) -> tuple[float | None, float | None]:
    """What a reply cost in US dollars, and how much the prompt cache saved.

    The sums are done here because the list's own `calc_price` would take a tenth of a step.
    """
    cost = saved = 0.0
    speed = str((reply.get("usage") or {}).get("speed"))
    for part in billed_parts(reply) + declined_parts(reply):
        # The model that was asked for names the provider; another answers only after a fallback.
        answered = str(part.get("model") or reply.get("model") or asked_model)
        model = answered if answered not in asked_model and is_priced(answered) else asked_model
        prices = _prices(model, speed, hour=int(time.time() // 3600))
        if prices is None:
            return None, None
        usage = read_usage(part)
        rates = _rates(prices, usage.total_input_tokens)
        kept_an_hour = _count(part, "cache_creation", "ephemeral_1h_input_tokens")
        searches = _count(part, "server_tool_use", "web_search_requests")
        prompt = (
            usage.input_tokens * rates.input
            + usage.cache_read_input_tokens * rates.cache_read
            + (usage.cache_creation_input_tokens - kept_an_hour) * rates.cache_write
            + kept_an_hour * rates.cache_write_1h
        )
        cost += (prompt + usage.output_tokens * rates.output) / 1e6 + searches * rates.search / 1e3
        saved += (usage.total_input_tokens * rates.input - prompt) / 1e6
    return round(cost, 12), round(saved, 12) or None


def _count(usage: Json, group: str, name: str) -> int:
    count = usage[group].get(name) if isinstance(usage.get(group), dict) else None
    return count if isinstance(count, int) and 0 < count < 2**40 else 0


@lru_cache(256)
def _prices(model: str, speed: str, hour: int) -> "ModelPrice | None":
    """Prices can change with the date or the time of day, so `hour` has them looked up again."""
    listed = _listed(model)
    return listed.get_prices(datetime.now(UTC), {"speed": speed}) if listed else None


class _Rates(NamedTuple):
    """Dollars for a million tokens, or for a thousand searches."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    search: float


def _rates(prices: "ModelPrice", prompt_tokens: int) -> _Rates:
    """As in the list's own sums, tokens with no rate of their own pay that of the wider kind."""

    def rate(listed: "Decimal | TieredPrices | None", otherwise: float = 0.0) -> float:
        if listed is None:
            return otherwise
        if isinstance(listed, Decimal):
            return float(listed)
        reached = [tier.price for tier in listed.tiers if prompt_tokens > tier.start]
        return float(reached[-1] if reached else listed.base)

    uncached = rate(prices.input_mtok)
    cache_write = rate(prices.cache_write_mtok, otherwise=uncached)
    return _Rates(
        input=uncached,
        output=rate(prices.output_mtok),
        cache_read=rate(prices.cache_read_mtok, otherwise=uncached),
        cache_write=cache_write,
        cache_write_1h=rate(prices.cache_write_1h_mtok, otherwise=cache_write),
        search=rate(prices.web_searches_kcount),
    )
