"""Costs and context windows, from the price list that ships with `genai-prices`."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..states import history
from ..states.run import Json
from ..tools.threads import in_thread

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
    speed = (reply.get("usage") or {}).get("speed")
    for part in history.billed_parts(reply):
        # The model that was asked for names the provider; another answers only after a fallback.
        answered = str(part.get("model") or reply.get("model") or asked_model)
        listed = _listed(asked_model if answered in asked_model else answered) or _listed(asked_model)
        if listed is None:
            return None, None
        try:
            paid, uncached = _price_part(listed, part, speed)
        except (ValueError, TypeError, AttributeError):  # Counts that contradict each other.
            return None, None
        cost, saved = cost + paid, saved + uncached - paid
    return cost, saved or None


def _price_part(listed: Any, part: Json, speed: Any) -> tuple[float, float]:
    from genai_prices import Usage

    def total(**counts: int) -> float:
        context = {"speed": speed} if speed else None
        usage = Usage(**{name: count for name, count in counts.items() if count})
        return float(listed.model.calc_price(usage, listed.provider, price_context=context).total_price)

    usage = history.read_usage(part)
    # Unlike the API's, the price list's input count includes the cached tokens.
    base = {
        "input_tokens": usage.total_input_tokens,
        "output_tokens": usage.output_tokens,
        "web_searches": (part.get("server_tool_use") or {}).get("web_search_requests") or 0,
    }
    uncached = total(**base)
    if usage.input_tokens == usage.total_input_tokens:
        return uncached, uncached
    paid = total(
        **base,
        cache_read_tokens=usage.cache_read_input_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens,
        cache_write_1h_tokens=(part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    )
    return paid, uncached
