"""Images and documents, checked against the API's limits before they can poison a history."""

import base64
import io
import os
from pathlib import Path
from typing import Any

# The API takes 8,000 px, but only 2,000 once the history holds more than 20 images.
MAX_IMAGE_SIDE = 2_000
# Bedrock's and Vertex's limit, in base64.
MAX_IMAGE_BYTES = 5_000_000
MAX_IMAGE_PIXELS = 80_000_000
# A whole request may hold 32 MB, and 100 images on the smaller models.
MAX_MEDIA_BYTES = 20_000_000
MAX_MEDIA_BLOCKS = 50
IMAGE_TYPES = {"JPEG": "image/jpeg", "PNG": "image/png", "GIF": "image/gif", "WEBP": "image/webp"}
SOURCE_FIELDS = {
    "base64": {"type", "media_type", "data"},
    "text": {"type", "media_type", "data"},
    "url": {"type", "url"},
    "file": {"type", "file_id"},
    "content": {"type", "content"},
}


def fit_source(kind: str, source: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The source of an image or document as the API takes it, and what it lost on the way.

    Raises `ValueError` if it cannot be made to fit.
    """
    form = source.get("type")
    if set(source) != SOURCE_FIELDS.get(str(form)) or (kind == "image" and form in ("text", "content")):
        raise ValueError(f"its source has the fields {sorted(source)}, which is no form that the API takes")
    if form == "url" and not str(source["url"]).startswith(("https://", "http://")):
        raise ValueError("its URL is not http or https")
    if form == "file" and not (isinstance(source["file_id"], str) and source["file_id"]):
        raise ValueError("its file_id is not text")
    if form == "text":
        if not isinstance(source["data"], str) or not source["data"].strip():
            raise ValueError("it holds no text")
        return source | {"media_type": "text/plain"}, None
    if form != "base64":
        return source, None
    raw = _raw(source["data"])
    raw, media_type, loss = _fit_image(raw) if kind == "image" else (raw, _pdf_type(raw), None)
    return source | {"media_type": media_type, "data": base64.b64encode(raw).decode()}, loss


def _raw(data: Any) -> bytes:
    if isinstance(data, os.PathLike):
        return Path(data).read_bytes()
    if hasattr(data, "read"):
        data = data.read()
    return bytes(data) if isinstance(data, bytes | bytearray | memoryview) else base64.b64decode(data)


def _pdf_type(raw: bytes) -> str:
    if b"%PDF-" not in raw[:1024]:
        raise ValueError("it is not a PDF, the only binary document that the API reads")
    return "application/pdf"


def _fit_image(raw: bytes) -> tuple[bytes, str, str | None]:
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(raw), formats=[*IMAGE_TYPES, "BMP", "TIFF"])
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise ValueError(f"it has more than {MAX_IMAGE_PIXELS:,} pixels")
        image.load()
        has_frames = getattr(image, "is_animated", False)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("it is not a whole JPEG, PNG, GIF or WebP image") from None
    losses = ["only its first frame is shown"] if has_frames else []  # The API, too, reads no further.
    if image.format in IMAGE_TYPES and max(image.size) <= MAX_IMAGE_SIDE and len(raw) * 4 / 3 < MAX_IMAGE_BYTES:
        return raw, IMAGE_TYPES[image.format], "".join(losses) or None
    smaller = ImageOps.exif_transpose(image).convert("RGBA")
    width, height = smaller.size
    smaller.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    if smaller.size != (width, height):
        losses.append(f"it was scaled down from {width}x{height} to {smaller.width}x{smaller.height} pixels")
    out = io.BytesIO()
    smaller.save(out, "WEBP", quality=85, method=0)
    return out.getvalue(), "image/webp", ", and ".join(losses) or None
