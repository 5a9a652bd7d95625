"""Markdown tables, for the docs."""

from collections.abc import Iterable, Sequence


def code(names: Iterable[str | None]) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [f"| {' | '.join(cell or '' for cell in cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"
