"""Read-only file tools, confined to one folder."""

import os
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...states.errors import InvalidTool
from ..definition import Tool, tool

MAX_FILE_BYTES = 20_000_000
MAX_READ_CHARS = 30_000
MAX_LISTED = 500
MAX_MATCHES = 100
MAX_SEARCHED_FILES = 20_000
MAX_SEARCHED_BYTES = 200_000_000
EXCERPT_CHARS = 200

Offset = Annotated[int, Field(ge=0)]


class _Folder:
    def __init__(self, root: Path, hidden: bool) -> None:
        self._root = root
        self._hidden = hidden

    def read_file(self, path: str, offset: Offset = 0) -> str:
        """Read a text file. A long file comes in parts, each naming the offset of the next.

        Args:
            path: The file, relative to the folder.
            offset: The character to start at.
        """
        text = self._text(self._find(path))
        end = offset + MAX_READ_CHARS
        if offset and offset >= len(text):
            raise ValueError(f"{path} has only {len(text):,} characters")
        more = f"\n[{len(text) - end:,} more characters; go on with offset={end}]" if end < len(text) else ""
        return text[offset:end] + more

    def list_files(self, path: str = ".", offset: Offset = 0) -> str:
        """List the files in a folder and its subfolders.

        Args:
            path: The folder to list, relative to the top one.
            offset: How many files to skip.
        """
        found = list(islice(self._walk(self._find(path)), offset, offset + MAX_LISTED + 1))
        lines = [self._name(file) for file in found[:MAX_LISTED]]
        if len(found) > MAX_LISTED:
            lines.append(f"[there are more; go on with offset={offset + MAX_LISTED}]")
        return "\n".join(lines) or "There are no files."

    def search_files(self, query: Annotated[str, Field(min_length=1)], path: str = ".") -> str:
        """Find the lines that contain some text, whatever its case.

        Args:
            query: Plain text, not a pattern.
            path: The file or folder to search, relative to the top one.
        """
        matches: list[str] = []
        skipped: list[str] = []
        read = 0
        for count, file in enumerate(self._walk(self._find(path))):
            if count >= MAX_SEARCHED_FILES or read >= MAX_SEARCHED_BYTES:
                matches.append(f"[the search stopped at {self._name(file)}; search a smaller folder]")
                break
            try:
                text = self._text(file)
            except (OSError, ValueError) as error:
                skipped.append(str(error))
                continue
            read += len(text)
            matches += islice(_matches(self._name(file), text, _folded(query)), MAX_MATCHES + 1)
            if len(matches) > MAX_MATCHES:
                matches[MAX_MATCHES:] = ["[there are more matches; narrow the search]"]
                break
        notes = [f"[{len(skipped)} files were not searched: {'; '.join(skipped[:3])}]"] if skipped else []
        return "\n".join([*(matches or ["There are no matches."]), *notes])

    def _allowed(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root):
            return False
        return self._hidden or not any(part.startswith(".") for part in real.relative_to(self._root).parts)

    def _find(self, path: str) -> Path:
        target = Path(os.path.realpath(self._root / path))
        if not self._allowed(target):
            raise PermissionError(f"{path} is hidden or outside the folder")
        if not target.exists():
            raise FileNotFoundError(f"{path} does not exist; list_files shows what does")
        return target

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()

    def _walk(self, start: Path) -> Iterator[Path]:
        if start.is_file():
            yield start
        for folder, subfolders, names in os.walk(start):
            subfolders[:] = sorted(name for name in subfolders if self._allowed(Path(folder, name)))
            for name in sorted(names):
                file = Path(folder, name)
                shown = self._hidden or not name.startswith(".")
                if shown and file.is_file() and (not file.is_symlink() or self._allowed(file)):
                    yield file

    def _text(self, file: Path) -> str:
        name = self._name(file)
        if not file.is_file():
            raise ValueError(f"{name} is not a regular file; list_files shows what a folder holds")
        # Closing it again would drop the locks of any connection that the application has to it.
        if file.name.endswith(("-wal", "-shm")) or os.path.exists(f"{file}-wal"):
            raise ValueError(f"{name} belongs to a SQLite database that is in use")
        if not file.stat().st_size:
            return ""
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is over {MAX_FILE_BYTES // 10**6} MB")
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ValueError(f"{name} is not UTF-8 text; it is binary, or needs saving as UTF-8")
        return text


def _folded(text: str) -> str:
    """Accents and spaces can be saved in more than one way."""
    return unicodedata.normalize("NFKC", text).casefold()


def _matches(name: str, text: str, query: str) -> Iterator[str]:
    if query not in _folded(text):
        return
    offset = 0
    for number, line in enumerate(text.split("\n"), 1):
        if (column := _folded(line).find(query)) >= 0:
            start = max(0, column - EXCERPT_CHARS // 2)
            yield f"{name}:{number} (offset {offset + start}): {line[start : start + EXCERPT_CHARS].strip()}"
        offset += len(line) + 1


def file_tools(root: str | os.PathLike[str], *, hidden: bool = False) -> list[Tool[..., Any]]:
    """`read_file`, `list_files` and `search_files` for one folder. `hidden` lets dot files be seen."""
    top = Path(root).expanduser().resolve()
    if not top.is_dir():
        raise InvalidTool(f"The file tools need a folder, and {os.fspath(root)!r} is not one.")
    folder = _Folder(top, hidden)
    return [
        tool(folder.read_file, idempotent=True),
        tool(folder.list_files, idempotent=True),
        tool(folder.search_files, idempotent=True),
    ]
