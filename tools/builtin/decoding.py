"""What some bytes hold: text in whatever encoding, an image, a PDF, or something that a model cannot read."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from ..blocks import Block

BLOCK_TYPES = {
    "application/pdf": "document",
    "image/bmp": "image",
    "image/gif": "image",
    "image/jpeg": "image",
    "image/png": "image",
    "image/tiff": "image",
    "image/webp": "image",
}
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# With more than these to choose from, short Western text is often misread, as when £ becomes Ł.
USUAL = ("cp1252", "shift_jis", "gb18030", "cp949")
# A terminal's bell, backspace and colours would make a log pass for binary data.
TERMINAL_CODES = bytes.maketrans(b"\a\b\x1b", b"   ")


@dataclass(frozen=True, slots=True)
class Text:
    """Text whose lines all end in a line feed."""

    text: str
    encoding: str

    @property
    def is_guess(self) -> bool:
        """Only Unicode's own encodings can be told for certain."""
        return not (self.text.isascii() or self.encoding.lower().startswith("utf"))

    @property
    def caveat(self) -> str:
        """A line to put after the text."""
        return f"\n[not Unicode; read as {self.encoding}, which is a guess]" if self.is_guess else ""


@dataclass(frozen=True, slots=True)
class Binary:
    """Anything that is not text."""

    data: bytes
    media_type: str

    def to_block(self) -> Block | None:
        """An image or document block, or `None` if the API has no block for this type."""
        if self.media_type not in BLOCK_TYPES:
            return None
        source = {"type": "base64", "media_type": self.media_type, "data": base64.b64encode(self.data).decode()}
        return {"type": BLOCK_TYPES[self.media_type], "source": source}


def decode(data: bytes, encodings: Sequence[str] = ()) -> Text | Binary:
    """Tell what the bytes are from the bytes alone, since names and declared types are often wrong.

    `encodings` are the only ones to consider besides Unicode's. The first is for text that fits none.
    """
    import chardet

    encodings = encodings or USUAL
    found = chardet.detect(
        data.translate(TERMINAL_CODES),
        include_encodings=[*encodings, *UNICODE],
        no_match_encoding=encodings[0],
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    if encoding := found["encoding"]:
        return Text(io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read(), encoding)
    return Binary(data, found["mime_type"] or "application/octet-stream")
