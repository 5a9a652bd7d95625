"""Making tools of what the servers offer, as the caller and each server's entry have chosen."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from ...states.errors import InvalidTool
from ..blocks import Block
from ..definition import ErrorResult, Options, Tool
from ..forks import PerProcess
from ..schemas import Validator
from ..waits import Timeout
from .entries import Choices, Server
from .loop import submit
from .offers import Choice, Offer, chosen, offers_in
from .parameters import Parameters
from .session import Session

log = logging.getLogger("stateloop")

MAX_REASON_CHARS = 1_000
SECRET_IN_SCHEMA = (
    "The MCP tool %r has a secret in a name or a value that calls depend on, so it is sent and saved as it is. "
    "Change the secret, or leave the tool out with `only`."
)


class Link:
    """A server, and this process's session with it. A forked process connects for itself."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.session = PerProcess(lambda: Session(server))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Says which of a file's servers an `InvalidTool` is about."""
        try:
            yield
        except InvalidTool as error:
            raise InvalidTool(f"Server {self.server.name!r}: {error}" if self.server.name else str(error)) from None


class Catalog:
    """Connects to the servers, all at once, and lists their tools."""

    def __init__(self, links: list[Link], prefix: str) -> None:
        self.unusable: dict[str, str] = {}
        self._offers: dict[Link, list[Offer]] = {}
        listings = {link: submit(link.session().list_tools()) for link in links}
        for link, listing in listings.items():
            with link.named_in_errors():
                if error := listing.exception():
                    raise InvalidTool(_why_unlisted(error, link.server))
            self._offers[link] = offers_in(listing.result(), link.server, prefix)

    def tools(
        self,
        only: Collection[str] | None,
        approval: Choice,
        idempotent: Choice,
        defer_loading: Choice,
        timeout: float | None,
        approval_timeout: Timeout,
    ) -> list[Tool[..., Any]]:
        """The tools that are wanted and can be used. One that cannot is an error only if `only` names it."""
        gated = self._chosen(approval, lambda entry: entry.approval)
        safe = self._chosen(idempotent, lambda entry: entry.idempotent)
        deferred = self._chosen(defer_loading, lambda entry: entry.defer_loading)
        asked_for = self._chosen(only or False, lambda entry: entry.only or False)
        made: dict[str, Tool[..., Any]] = {}
        for link, offer in self._wanted(only):
            if offer.name in made:
                raise InvalidTool(f"Two MCP tools are named {offer.name!r}. Give one's server another `prefix`.")
            if parameters := self._parameters(offer, is_asked_for=offer in asked_for):
                if link.server.secrets.are_in([offer.name, offer.schema]):
                    log.warning(SECRET_IN_SCHEMA, link.server.secrets.hide(offer.name))
                made[offer.name] = _tool(
                    link,
                    offer,
                    parameters,
                    approval=offer in gated,
                    approval_timeout=approval_timeout if offer in gated else None,
                    idempotent=offer in safe,
                    defer_loading=offer in deferred,
                    timeout=timeout,
                )
        return list(made.values())

    def _chosen(self, by_caller: Choice, by_entry: Callable[[Choices], Choice]) -> set[Offer]:
        found = chosen(by_caller, *self._offers.values())
        for link, offers in self._offers.items():
            with link.named_in_errors():
                found |= chosen(by_entry(link.server.choices), offers)
        return found

    def _wanted(self, only: Collection[str] | None) -> Iterator[tuple[Link, Offer]]:
        by_caller = chosen(True if only is None else only, *self._offers.values())
        by_entries = self._chosen(False, lambda entry: True if entry.only is None else entry.only)
        for link, offers in self._offers.items():
            yield from ((link, offer) for offer in offers if offer in by_caller and offer in by_entries)

    def _parameters(self, offer: Offer, is_asked_for: bool) -> Parameters | None:
        problem = offer.problem
        if not problem:
            try:
                return Parameters(offer.schema)
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                problem = str(error)
        if is_asked_for:
            raise InvalidTool(f"The MCP tool {offer.own_name!r} cannot be used: {problem}. Take it out of `only`.")
        log.warning("The MCP tool %r is left out: %s.", offer.name, problem)
        self.unusable[offer.name] = problem
        return None


def _tool(link: Link, offer: Offer, parameters: Parameters, **options: Unpack[Options]) -> Tool[..., Any]:
    async def call(**arguments: object) -> list[Block] | None:
        calling = link.session().call(offer.own_name, parameters.for_server(arguments))
        return await asyncio.wrap_future(submit(calling)) or None

    definition = {"name": offer.name, "description": offer.description, "input_schema": parameters.schema}
    return Tool(definition, call, _validate=Validator(parameters.check), **options)


def _why_unlisted(error: BaseException, server: Server) -> str:
    reason = str(error.content if isinstance(error, ErrorResult) else error)
    if len(reason) > MAX_REASON_CHARS:  # Such as a proxy's whole error page.
        reason = f"{reason[:MAX_REASON_CHARS]}..."
    way_on = ' To go on without it, give its entry `"disabled": true`.' if server.name else ""
    return f"The MCP server's tools could not be listed. {reason.rstrip('.')}.{way_on}"
