"""A stored image's pixels, which outlast the camera's file."""

from __future__ import annotations

from pathlib import Path

import cv2
from PIL import Image

from ocupipe.config import Limits
from ocupipe.errors import UsageError
from ocupipe.imaging import decode
from ocupipe.records.reading import Record, Records
from ocupipe.values import Array


def stored_pixels(records: Records, sha256: str) -> Array:
    """RGB at the image's own size, so that its shapes and masks fit. A preview is enlarged to that."""
    for image in records.query("SELECT * FROM images WHERE sha256 = ?", [sha256]):
        for file in (records.vault.root / name for name in (image["original"], image["preview"]) if name):
            if file.exists():
                # It passed the limits of its day.
                pixels = decode(file.read_bytes(), Limits(megapixels=image["width"] * image["height"] / 1e6 + 1)).pixels
                return cv2.resize(pixels, (image["width"], image["height"]), interpolation=cv2.INTER_CUBIC)
    raise UsageError("the store holds no picture of this capture")


def close_up(record: Record) -> Image.Image | None:
    """The square half of a result's overlay that has the outlines."""
    if not Path(record["artifacts"].get("overlay", "")).is_file():
        return None
    with Image.open(record["artifacts"]["overlay"]) as overlay:
        side = overlay.width // 2
        return overlay.crop((side, 0, 2 * side, side))
