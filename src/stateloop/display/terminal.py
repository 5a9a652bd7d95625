"""All printing goes through here, so that no text from a model or a tool can act on the terminal."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import typer

from ..engine.runs.serialising import jsonable
from ..tools.values import inert

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession

COLOURS = {"finished": "green", "paused": "yellow", "capped": "magenta", "failed": "red"}
DIM = "bright_black"


def say(text: str, colour: str | None = None, end: str = "\n", err: bool = False) -> None:
    typer.secho(inert(text) + end, fg=colour, nl=False, err=err)


def note(text: str, colour: str | None = None) -> None:
    """Progress, on stderr."""
    say(text, colour, err=True)


def say_json(value: Any, indent: int | None = 2) -> None:
    typer.echo(json.dumps(jsonable(value), indent=indent))


def say_table(header: Sequence[str], rows: Iterable[tuple[Sequence[str], str | None]]) -> None:
    """Each row comes with a colour. On a terminal the last columns are cropped, so that no id is wrapped."""
    from rich.cells import cell_len, set_cell_size

    lines = [([" ".join(inert(cell).split()) for cell in cells], colour) for cells, colour in [(header, DIM), *rows]]
    widths = [max(cell_len(cells[column]) for cells, _ in lines) for column in range(len(header))]
    for cells, colour in lines:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        line = "  ".join(padded)
        say((set_cell_size(line, shutil.get_terminal_size().columns) if sys.stdout.isatty() else line).rstrip(), colour)


def ask(question: str, default: str = "") -> str | None:
    """A line from the person, or `None` at the end of input. A terminal gets editing, history and whole pastes."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        say(question, end="", err=True)
        line = sys.stdin.readline()
        return line.strip() if line else None
    try:
        return _prompter(question).prompt(default=default).strip()
    except EOFError:
        return None


@cache
def _prompter(question: str) -> "PromptSession[str]":
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession(question, output=create_output(sys.stderr))
