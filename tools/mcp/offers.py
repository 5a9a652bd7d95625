"""The tools that servers list: what each is called here, which can be used, and which a choice of names means."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...states.errors import InvalidTool
from ..schemas import Json
from .names import tool_name

if TYPE_CHECKING:
    from .entries import Server
    from .session import Listing

Choice = bool | Collection[str]


@dataclass(eq=False, slots=True)
class Offer:
    """One tool of one server."""

    own_name: str
    """The server's name for it."""
    name: str
    """The model's name for it."""
    description: str
    schema: Json
    problem: str = ""
    """Why it cannot be used, if it cannot."""


def offers_in(listing: "Listing", server: "Server", prefix: str) -> list[Offer]:
    """A name that is listed twice counts once, since the server can answer to it in only one way."""
    offers: dict[str, Offer] = {}
    for own_name, description, schema, problem in _listed(listing):
        name = tool_name(prefix + server.prefix + own_name)
        shown = server.secrets.hide_in_schema(schema)
        offer = Offer(own_name, name, server.secrets.hide(description), shown, problem)
        offers.setdefault(own_name, offer)
    return list(offers.values())


def _listed(listing: "Listing") -> Iterator[tuple[str, str, Json, str]]:
    for tool in listing.tools:
        needs_task = tool.execution and tool.execution.task_support == "required"
        problem = "it runs only as an MCP task, which is not supported" if needs_task else ""
        yield tool.name, tool.description or "", tool.input_schema, problem
    for name, problem in listing.malformed.items():
        yield name, "", {}, problem


def chosen(choice: Choice, *servers: list[Offer]) -> set[Offer]:
    """The tools that a choice means. It may give the server's name for a tool, or the model's."""
    everything = [offer for offers in servers for offer in offers]
    if isinstance(choice, bool):
        return set(everything) if choice else set()
    names = {choice} if isinstance(choice, str) else set(choice)
    if unknown := names - {name for offer in everything for name in (offer.own_name, offer.name)}:
        # A misspelt name must not leave a tool ungated.
        known = sorted({offer.own_name for offer in everything})
        raise InvalidTool(f"The MCP server has no tool named {sorted(unknown)}. It has {known}.")
    found: set[Offer] = set()
    for offers in servers:
        by_name = {offer.name: offer for offer in offers} | {offer.own_name: offer for offer in offers}
        found.update(by_name[name] for name in names & by_name.keys())
    return found
