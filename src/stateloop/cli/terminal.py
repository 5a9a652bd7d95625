"""All printing goes through here, so that no text from a model or a tool can act on the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import typer
from pydantic_core import to_jsonable_python

from ..tools.values import inert

COLOURS = {"finished": "green", "paused": "yellow", "capped": "magenta", "failed": "red"}
DIM = "bright_black"


def say(text: str, colour: str | None = None, end: str = "\n", err: bool = False) -> None:
    typer.secho(inert(text) + end, fg=colour, nl=False, err=err)


def note(text: str, colour: str | None = None) -> None:
    """Progress, on stderr."""
    say(text, colour, err=True)


def say_json(value: Any, indent: int | None = 2) -> None:
    typer.echo(json.dumps(to_jsonable_python(value), indent=indent))


def say_table(header: Sequence[str], rows: Iterable[tuple[Sequence[str], str | None]]) -> None:
    """Each row comes with a colour. Ids are never cut or wrapped, so that they can be copied."""
    from rich.cells import cell_len

    lines = [([" ".join(inert(cell).split()) for cell in cells], colour) for cells, colour in [(header, DIM), *rows]]
    widths = [max(cell_len(cells[column]) for cells, _ in lines) for column in range(len(header))]
    for cells, colour in lines:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        say("  ".join(padded).rstrip(), colour)


def ask(question: str) -> str | None:
    """A line from the person at the terminal, or `None` at the end of input."""
    say(question, end="", err=True)
    line = sys.stdin.readline()
    return line.strip() if line else None
