"""Writing a diagram where it is kept, and telling whether what is kept there is stale."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..states.errors import InvalidInput
from . import blocks, images

# These keep a BOM as a character, and UTF-8 keeps any stray byte, so a page is written back as it was read.
ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def _read(path: Path) -> tuple[str, str]:
    """Its text, and its encoding."""
    data = path.read_bytes()
    encoding = ENCODINGS.get(data[:2], "utf-8")
    return data.decode(encoding, "surrogateescape"), encoding


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        way_on = f"Create it, with the lines {blocks.OPENING} and {blocks.CLOSING}"
        raise InvalidInput(f"There is no page {path}. {way_on}.") from None
    except OSError as error:
        raise InvalidInput(f"{path} cannot be used: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is damaged text. Save it as UTF-8.") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path} cannot be used: {error}.") from None


def holds(path: Path, source: str, form: str) -> bool:
    """Whether a diagram's own file was made from this Mermaid or DOT."""
    with _explained(path):
        text, _ = _read(path)
    if form in images.FORMS:
        return images.stamp(source) in text
    return blocks.tidy(text.removeprefix("\ufeff")) == blocks.tidy(source)


def has_marks(path: Path) -> bool:
    with _explained(path):
        return path.is_file() and bool(blocks.find(_read(path)[0]))


class Page:
    """A Markdown page, and what it would be with a fresh diagram in the blocks of one app."""

    def __init__(self, path: Path, mermaid: str, app: str | None, names_app: Callable[[str], bool]) -> None:
        self._path = path
        with _explained(path):
            self._text, self._encoding = _read(path)
            found = blocks.find(self._text)
            named = [block for block in found if block.app and names_app(block.app)]
            own = named or [block for block in found if block.app is None]
            self.others = [block for block in found if block not in own]
            if not own:
                raise InvalidInput(self._why_none(app))
            self._renewed = blocks.renewed(self._text, own, mermaid)

    def _why_none(self, app: str | None) -> str:
        way_on = f"the lines {blocks.OPENING} and {blocks.CLOSING} where the diagram goes"
        if not self.others:
            return f"it has no marked block. Put {way_on}"
        names = ", ".join(dict.fromkeys(str(block.app) for block in self.others))
        return f"its blocks are for {names}, not {app or 'the engine'}. Give one of those as --app, or put {way_on}"

    @property
    def is_fresh(self) -> bool:
        return self._renewed == self._text

    def renew(self) -> None:
        """The rest of the page is someone's writing, so it is replaced whole or not at all."""
        if self.is_fresh:
            return
        target = self._path.resolve()
        with _explained(self._path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".diagram-") as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(self._renewed.encode(self._encoding, "surrogateescape"))
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(target, draft)
            draft.replace(target)
