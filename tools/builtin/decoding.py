"""What some bytes hold: text in whatever encoding, an image, a PDF, or something that a model cannot read."""

import base64
import io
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
# A terminal's bell, backspace and colours would make a log pass for binary data.
TERMINAL_CODES = bytes.maketrans(b"\a\b\x1b", b"   ")


@dataclass(frozen=True, slots=True)
class Text:
    """Text whose lines all end in a line feed."""

    text: str
    encoding: str

    @property
    def caveat(self) -> str:
        """A line to put after the text. Only Unicode's own encodings can be told for certain."""
        if self.text.isascii() or self.encoding.lower().startswith("utf"):
            return ""
        return f"\n[not Unicode; read as {self.encoding}, which is a guess]"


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


def decode(data: bytes) -> Text | Binary:
    """Tell what the bytes are from the bytes alone, since names and declared types are often wrong."""
    import chardet

    found = chardet.detect(
        data.translate(TERMINAL_CODES),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    if encoding := found["encoding"]:
        return Text(io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read(), encoding)
    return Binary(data, found["mime_type"] or "application/octet-stream")
