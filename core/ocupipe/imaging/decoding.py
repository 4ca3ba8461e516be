"""From a file's bytes to upright RGB pixels. The format is detected from the content."""

from __future__ import annotations

from pathlib import Path

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.files import decoding, format_of, not_an_image
from ocupipe.imaging.margin import blacken_margin
from ocupipe.imaging.raster import read_by_pillow, read_jpeg
from ocupipe.model.image import Array


def decode(data: bytes, limits: Limits, *, named_as_image: bool = True, only_to_show: bool = False) -> Array:
    """Raises Unreadable or Skipped; `named_as_image` decides which, for content that is no known format.

    Unless `only_to_show` is set, an image whose header names another modality raises Ungradable.
    """
    if not data[:4096].strip(b"\0") and not data.strip(b"\0"):
        raise Unreadable("The file holds only zeros; it was not written completely." if data else "The file is empty.")
    with decoding("image"):
        pixels = _read(data, limits, only_to_show)
    if pixels is None:
        raise not_an_image(data, named_as_image)
    return blacken_margin(pixels)


def _read(data: bytes, limits: Limits, only_to_show: bool) -> Array | None:
    # pydicom and tifffile are slow to import, and most clinics never need them.
    match format_of(data):
        case None:
            return None
        case "JPEG":
            return read_jpeg(data, limits)
        case "DICOM":
            from ocupipe.imaging.dicom_pixels import read_dicom

            return read_dicom(data, limits, only_to_show=only_to_show)
        case "TIFF":
            from ocupipe.imaging.tiff import read_tiff

            return read_tiff(data, limits)
        case form:
            return read_by_pillow(data, form, limits)


def read_pixels(file: Path) -> Array:
    return decode(file.read_bytes(), Limits())
