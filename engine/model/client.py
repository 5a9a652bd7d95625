"""What the engine needs of a client: one request in, one whole reply or one `ApiError` out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ...states.history import Json

OnDelta = Callable[[Literal["text", "thinking"], str], None]


@dataclass(slots=True)
class Request:
    """One call of the Messages API."""

    model: str
    parts: list[bytes]
    """The JSON body, in pieces that are reused from step to step."""
    betas: list[str]
    headers: dict[str, str]
    query: Json
    stream: bool
    so_far: Callable[[], Json | None] = lambda: None
    """Set by the model: the part of the reply that has arrived, once it says what has been used."""

    @property
    def body(self) -> bytes:
        return b"".join(self.parts)


class Model(ABC):
    """One of the SDK's clients, or a script."""

    secrets: tuple[str, ...] = ()
    """Credentials that must not be saved or exported."""
    max_request_bytes = 32_000_000

    @abstractmethod
    async def send(self, request: Request, on_delta: OnDelta | None) -> Json:
        """The reply as wire JSON, passed through `checked_reply`. Raises `ApiError`."""
