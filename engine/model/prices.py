"""Costs and context windows, from the price list that ships with `genai-prices`."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ...states.history import Json
from ...states.usage import billed_parts, read_usage
from ...tools.threads import in_thread

DEFAULT_WINDOW = 200_000
PROVIDERS = ("anthropic", "aws", "google")


@lru_cache(256)
def _listed(model: str) -> Any:
    from genai_prices import Usage, calc_price

    for provider in PROVIDERS:
        with suppress(LookupError):
            return calc_price(Usage(), model, provider_id=provider)
    return None


async def warm(model: str) -> None:
    """Load the list off the event loop; the first look takes a tenth of a second."""
    if not _listed.cache_info().currsize:
        await in_thread(_listed, model)


def is_priced(model: str) -> bool:
    return _listed(model) is not None


def window_of(model: str) -> int:
    listed = _listed(model)
    return int((listed and listed.model.context_window) or DEFAULT_WINDOW)


def price(reply: Json, asked_model: str) -> tuple[float | None, float | None]:
    """What a reply cost in US dollars, and how much of that the prompt cache saved."""
    cost = saved = 0.0
    speed, hour = str((reply.get("usage") or {}).get("speed")), int(time.time() // 3600)
    for part in billed_parts(reply):
        # The model that was asked for names the provider; another answers only after a fallback.
        answered = str(part.get("model") or reply.get("model") or asked_model)
        model = answered if answered not in asked_model and is_priced(answered) else asked_model
        if not is_priced(model):
            return None, None
        usage = read_usage(part)
        tiers = _tiers(model, speed, hour)
        rates = next(rates for start, rates in tiers if usage.total_input_tokens > start or not start)
        for_an_hour = _count(part, "cache_creation", "ephemeral_1h_input_tokens")
        discount = (
            usage.cache_read_input_tokens * rates.read_discount
            + usage.cache_creation_input_tokens * rates.write_discount
            + for_an_hour * rates.hour_discount
        )
        searches = _count(part, "server_tool_use", "web_search_requests")
        cost += usage.total_input_tokens * rates.input + usage.output_tokens * rates.output + searches * rates.search
        saved += discount
    return round(cost - saved, 12), round(saved, 12) or None


def _count(usage: Json, group: str, name: str) -> int:
    count = usage[group].get(name) if isinstance(usage.get(group), dict) else None
    return count if isinstance(count, int) and 0 < count < 2**40 else 0


class _Rates(NamedTuple):
    """Dollars a token, or a search. A cache write's discount is below zero."""

    input: float
    output: float
    search: float
    read_discount: float
    write_discount: float
    hour_discount: float


@lru_cache(256)
def _tiers(model: str, speed: str, hour: int) -> list[tuple[int, _Rates]]:
    """The list's rates, longest prompts first. Having it price each reply would cost a tenth of a step.

    Within a tier a price is linear, so the list is asked what one more of each thing costs.
    """
    from genai_prices import Usage

    listed = _listed(model)
    prices = listed.model.get_prices(datetime.now(UTC), {"speed": speed})
    starts = {0, *(tier.start for value in vars(prices).values() for tier in getattr(value, "tiers", ()))}

    def rates(size: int) -> _Rates:
        def total(**counts: int) -> Any:
            # Unlike the API's, the list's input count includes the cached tokens.
            return prices.calc_price(Usage(**{"input_tokens": size} | counts))["total_price"]

        base, written = total(), total(cache_write_tokens=1)
        return _Rates(
            input=float(total(input_tokens=size + 1) - base),
            output=float(total(output_tokens=1) - base),
            search=float(total(web_searches=1) - base),
            read_discount=float(base - total(cache_read_tokens=1)),
            write_discount=float(base - written),
            hour_discount=float(written - total(cache_write_tokens=1, cache_write_1h_tokens=1)),
        )

    return [(start, rates(start + 1)) for start in sorted(starts, reverse=True)]
