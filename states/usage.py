"""Counting tokens, and reading the counts in a reply."""

from dataclasses import dataclass

from .history import Json

TURN_ITERATIONS = ("message", "fallback_message")
# A refusal before any output is billed only in these categories.
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


@dataclass(slots=True)
class Usage:
    """Token counts, under the API's names. `input_tokens` leaves out those written to or read from the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    @property
    def total_input_tokens(self) -> int:
        """All input, cached or not."""
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def total_tokens(self) -> int:
        """All input and output."""
        return self.total_input_tokens + self.output_tokens

    @property
    def cache_share(self) -> float:
        """The part of the input that was read from the prompt cache."""
        return self.cache_read_input_tokens / (self.total_input_tokens or 1)

    def add(self, other: "Usage", sign: int = 1) -> None:
        """Add other counts to these, or with `sign=-1` take them away."""
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.cache_creation_input_tokens += sign * other.cache_creation_input_tokens
        self.cache_read_input_tokens += sign * other.cache_read_input_tokens


@dataclass(slots=True)
class Spent:
    """What was used outside a saved reply: by a sub-agent so far, or by a request that broke off."""

    usage: Usage
    cost: float | None
    cache_savings: float
    seconds: float


def read_usage(wire: Json | None) -> Usage:
    """Token counts from a wire `usage` object. Other endpoints leave fields out or send null."""
    get = (wire or {}).get
    return Usage(
        get("input_tokens") or 0,
        get("output_tokens") or 0,
        get("cache_creation_input_tokens") or 0,
        get("cache_read_input_tokens") or 0,
    )


def billed_parts(message: Json) -> list[Json]:
    """A reply's usage objects. The top level leaves out compaction and advisor iterations."""
    usage = message.get("usage") or {}
    apart = ("compaction", "advisor_message")
    return [usage, *[part for part in usage.get("iterations") or () if part.get("type") in apart]]


def billed_usage(message: Json) -> Usage:
    usage = message.get("usage")
    if not usage or not usage.get("iterations"):
        return read_usage(usage)
    return total_of(billed_parts(message))


def declined_parts(message: Json) -> list[Json]:
    """The billed attempts of the models that refused before a fallback answered. The top level leaves them out."""
    parts = (message.get("usage") or {}).get("iterations") or ()
    served = next((part for part in parts if part.get("type") == "fallback_message"), None)
    if served is None:
        return []
    declined = [part for part in parts if part.get("type") == "message" and part.get("model") != served.get("model")]
    billed = [part.get("model") for part in declined if part.get("output_tokens")]
    for block in message.get("content") or ():
        if block["type"] == "fallback" and (block.get("trigger") or {}).get("category") in BILLED_REFUSALS:
            billed.append((block.get("from") or {}).get("model"))
    return [part for part in declined if part.get("model") in billed]


def total_of(parts: list[Json]) -> Usage:
    total = Usage()
    for part in parts:
        total.add(read_usage(part))
    return total


def is_summed(message: Json) -> bool:
    """Whether a reply's usage adds up the API's inner calls around its own tools, and so is not the context's size."""
    has_server_results = any("tool_use_id" in block for block in message["content"])
    return has_server_results and not (message.get("usage") or {}).get("iterations")


def context_tokens(message: Json) -> int:
    """The size of the context with this reply in it."""
    usage = message.get("usage") or {}
    turns = [part for part in usage.get("iterations") or () if part.get("type") in TURN_ITERATIONS]
    return read_usage(turns[-1] if turns else usage).total_tokens
