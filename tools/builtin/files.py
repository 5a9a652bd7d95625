"""Read-only file tools, confined to one folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import Field

from ...states.errors import InvalidTool
from ..blocks import Block
from ..definition import Tool, tool
from .decoding import Binary, Text, decode
from .ignoring import IgnoreRules
from .matching import find_matches

MAX_FILE_BYTES = 20_000_000
MAX_READ_CHARS = 30_000
MAX_LISTED = 500
MAX_MATCHES = 100
MAX_SEARCHED_FILES = 20_000
MAX_SEARCHED_BYTES = 200_000_000
MAX_NAMED_GAPS = 5

Offset = Annotated[int, Field(ge=0)]


@dataclass(slots=True)
class _Gaps:
    """What a listing or a search passed over, so that the model does not take it for absent."""

    ignored: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    guessed: list[str] = field(default_factory=list)
    stopped_at: str = ""

    def notes(self) -> Iterator[str]:
        if self.stopped_at:
            yield f"[the search stopped at {self.stopped_at}; search a smaller folder]"
        if self.ignored:
            yield f"[left out by .gitignore: {_first_few(self.ignored)}; give one as the path to look in it]"
        if self.unread:
            yield f"[not read: {_first_few(self.unread)}]"
        if self.guessed:
            yield f"[read under a guessed encoding, so only ASCII is sure to match: {_first_few(self.guessed)}]"


def _first_few(items: list[str]) -> str:
    rest = len(items) - MAX_NAMED_GAPS
    return "; ".join(items[:MAX_NAMED_GAPS]) + (f"; and {rest:,} more" if rest > 0 else "")


def _page(lines: Iterator[str], offset: int, size: int, what: str) -> list[str]:
    found = list(islice(lines, offset, offset + size + 1))
    if len(found) > size:
        found[size] = f"[there are more; go on with offset={offset + size}]"
    return found or [f"There are no more {what}." if offset else f"There are no {what}."]


def _as_saved(root: Path, path: str) -> Path:
    """An accent can be saved as part of its letter or after it, and nobody can see which. An exact name wins."""
    found = root
    for name in Path(path).parts:
        folder = found
        found = folder / name
        if not os.path.lexists(found):
            with suppress(OSError):
                alike = (other for other in folder.iterdir() if normalize("NFC", other.name) == normalize("NFC", name))
                found = min(alike, default=found)
    return found


class _Folder:
    def __init__(self, root: Path, hidden: bool, encodings: Sequence[str]) -> None:
        self._root = root
        self._hidden = hidden
        self._encodings = encodings

    def read_file(self, path: str, offset: Offset = 0) -> str | list[Block]:
        """Read a text file, an image or a PDF. Long text comes in parts, each naming the offset of the next.

        Args:
            path: The file, relative to the folder.
            offset: The character to start at.
        """
        content = self._content(self._find(path))
        if isinstance(content, Binary):
            if block := content.to_block():
                return [block]
            raise ValueError(f"{path} is binary ({content.media_type}); only text, images and PDFs can be read")
        text = content.text
        end = offset + MAX_READ_CHARS
        if offset and offset >= len(text):
            raise ValueError(f"{path} has only {len(text):,} characters")
        more = f"\n[{len(text) - end:,} more characters; go on with offset={end}]" if end < len(text) else ""
        return text[offset:end] + content.caveat + more

    def list_files(self, path: str = ".", offset: Offset = 0) -> str:
        """List the files in a folder and its subfolders.

        Args:
            path: The folder to list, relative to the top one.
            offset: How many files to skip.
        """
        gaps = _Gaps()
        names = map(self._name, self._walk(self._find(path), gaps))
        lines = _page(names, offset, MAX_LISTED, "files")
        return "\n".join([*lines, *gaps.notes()])

    def search_files(self, query: Annotated[str, Field(min_length=1)], path: str = ".", offset: Offset = 0) -> str:
        """Find the lines that contain some text, whatever its case.

        Args:
            query: Plain text, not a pattern.
            path: The file or folder to search, relative to the top one.
            offset: How many matches to skip.
        """
        gaps = _Gaps()
        matches = (
            f"{name}:{match.line} (offset {match.offset}): {match.excerpt}"
            for name, text in self._texts(self._find(path), gaps)
            for match in find_matches(text, query)
        )
        lines = _page(matches, offset, MAX_MATCHES, "matches")
        return "\n".join([*lines, *gaps.notes()])

    def _allowed(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root):
            return False
        return self._hidden or not any(part.startswith(".") for part in real.relative_to(self._root).parts)

    def _find(self, path: str) -> Path:
        target = Path(os.path.realpath(_as_saved(self._root, path)))
        if not self._allowed(target):
            raise PermissionError(f"{path} is hidden or outside the folder")
        if not target.exists():
            raise FileNotFoundError(f"{path} does not exist; list_files shows what does")
        return target

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()

    def _walk(self, start: Path, gaps: _Gaps) -> Iterator[Path]:
        if start.is_file():
            yield start
            return
        waiting = [(start, IgnoreRules.above(start, self._root))]
        while waiting:
            folder, inherited = waiting.pop()
            rules = inherited.entering(folder)
            subfolders = []
            for path in self._visible(folder, gaps):
                is_folder = os.path.isdir(path)
                if rules.ignore(path, is_folder):
                    gaps.ignored.append(self._name(path))
                elif os.path.isfile(path):
                    yield path
                elif is_folder and not path.is_symlink():
                    subfolders.append((path, rules))
            waiting += reversed(subfolders)

    def _visible(self, folder: Path, gaps: _Gaps) -> Iterator[Path]:
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            gaps.unread.append(f"{self._name(folder)}: {error.strerror}")
            return
        for entry in entries:
            path = folder / entry.name
            shown = self._hidden or not entry.name.startswith(".")
            # Any folder may lead elsewhere, since a junction on Windows does not count as a link.
            may_lead_elsewhere = entry.is_symlink() or entry.is_dir()
            if shown and (not may_lead_elsewhere or self._allowed(path)):
                yield path

    def _texts(self, start: Path, gaps: _Gaps) -> Iterator[tuple[str, str]]:
        """The name and text of each file, as far as one search may go."""
        read = 0
        for count, file in enumerate(self._walk(start, gaps)):
            name = self._name(file)
            if count >= MAX_SEARCHED_FILES or read >= MAX_SEARCHED_BYTES:
                gaps.stopped_at = name
                return
            try:
                content = self._content(file)
            except (OSError, ValueError) as error:
                gaps.unread.append(str(error))
                continue
            if isinstance(content, Binary):
                gaps.unread.append(f"{name} is not text")
                continue
            if content.is_guess:
                gaps.guessed.append(f"{name} as {content.encoding}")
            read += len(content.text)
            yield name, content.text

    def _content(self, file: Path) -> Text | Binary:
        name = self._name(file)
        if not file.is_file():
            raise ValueError(f"{name} is not a regular file; list_files shows what a folder holds")
        # Closing it again would drop the locks of any connection that the application has to it.
        if file.name.endswith(("-wal", "-shm")) or os.path.exists(f"{file}-wal"):
            raise ValueError(f"{name} belongs to a SQLite database that is in use")
        size = file.stat().st_size
        if size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is over {MAX_FILE_BYTES // 10**6} MB")
        return decode(file.read_bytes() if size else b"", self._encodings)


def file_tools(
    root: str | os.PathLike[str], *, hidden: bool = False, encodings: Sequence[str] = ()
) -> list[Tool[..., Any]]:
    """`read_file`, `list_files` and `search_files` for one folder.

    `hidden` lets dot files be seen. `encodings` are the only ones, besides Unicode's, that text is taken to be in.
    """
    top = Path(root).expanduser().resolve()
    if not top.is_dir():
        raise InvalidTool(f"The file tools need a folder, and {os.fspath(root)!r} is not one.")
    try:
        if encodings:
            decode(b"", encodings)
    except ValueError as error:
        raise InvalidTool(f'The file tools need `encodings` to be a list such as ["cp1252"]: {error}.') from None
    folder = _Folder(top, hidden, encodings)
    return [
        tool(folder.read_file, idempotent=True),
        tool(folder.list_files, idempotent=True),
        tool(folder.search_files, idempotent=True),
    ]
