"""From a file's bytes to upright RGB pixels. The format is told by content."""

from __future__ import annotations

import warnings
from pathlib import Path

from ocupipe.config import Limits
from ocupipe.errors import Rejected, Skipped
from ocupipe.imaging.dicom import is_dicom, read_dicom
from ocupipe.imaging.pixels import Decoded
from ocupipe.imaging.raster import read_raster
from ocupipe.values import Array

__all__ = ["Decoded", "decode", "read_pixels"]


def decode(data: bytes, limits: Limits, *, named_as_image: bool = True) -> Decoded:
    """Raises Rejected or Skipped. `named_as_image` decides which, for content that is no known format."""
    if not data[:4096].strip(b"\0") and not data.strip(b"\0"):
        raise Rejected("The file holds only zeros; it was not written completely." if data else "The file is empty.")
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote header values, which identify patients
            decoded = read_dicom(data, limits) if is_dicom(data) else read_raster(data, limits)
    except (Rejected, Skipped, MemoryError):
        raise
    except Exception as error:  # decoders raise every kind of error on damaged input
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise Rejected(f"The image is damaged or incomplete: {detail}.") from None
    if decoded is None:
        if named_as_image:
            raise Rejected("The file is damaged, or is not a JPEG, PNG, TIFF, BMP, JPEG 2000 or DICOM image.")
        raise Skipped("The file is not an image.")
    return decoded


def read_pixels(file: Path) -> Array:
    return decode(file.read_bytes(), Limits()).pixels
