"""`stateloop demo`: a first look, with no key."""

from typing import Annotated

from typer import Option


def demo(store: Annotated[str | None, Option(help="Keep the demo's runs here.")] = None) -> None:
    """See it work, with a scripted model. Needs no key and no network."""
    from .demo_scenes import show_all

    show_all(store)
