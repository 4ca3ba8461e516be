"""JPEG, PNG, BMP, WebP and JPEG 2000 files."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.damage import BAD_HEADER, UNWRITTEN, check_uncompressed
from ocupipe.imaging.jpeg import Jpeg
from ocupipe.imaging.jpeg2000 import Jpeg2000
from ocupipe.imaging.pixels import check_size, depth_used, several_images, to_rgb, upright, without_alpha
from ocupipe.model.image import Array

_PNG_DEPTH_AT, _BMP_HEIGHT_SIGN_AT = 24, 25
Image.MAX_IMAGE_PIXELS = None  # the setting `limits.megapixels` takes its place


def read_jpeg(data: bytes, limits: Limits) -> Array:
    jpeg, orientation = Jpeg(data), None
    if jpeg.has_metadata:
        with suppress(UnidentifiedImageError):  # Pillow cannot open 12 bits, or some faulty metadata
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
            orientation = _orientation(image)
            if image.format == "MPO":
                jpeg = _largest([jpeg, *_further_images(image, data)])
    check_size(jpeg.columns, jpeg.rows, limits)
    if not jpeg.is_ordinary:
        if len(jpeg.components) not in (1, 3):
            raise Unreadable(BAD_HEADER)
        rgb = to_rgb(jpeg.samples(), jpeg.bits if jpeg.bits != 16 else None)
        if jpeg.holds_ycc(tagged=jpeg.is_lossy):
            rgb = to_rgb(np.asarray(Image.frombytes("YCbCr", (jpeg.columns, jpeg.rows), rgb.tobytes()).convert("RGB")))
    elif (rgb := jpeg.colours()).shape[2] == 4:
        rgb = np.asarray(Image.open(io.BytesIO(jpeg.stream)).convert("RGB"))
    return upright(to_rgb(without_alpha(rgb)), orientation)


def _further_images(image: Any, data: bytes) -> Iterator[Jpeg]:
    """Yield the images after the first in an MPO file. An editor may have removed previews that are still listed."""
    first, *others = image.mpinfo[0xB002]
    index_at = data.index(b"MPF\0") + 4
    for entry in others:
        start = index_at + entry["DataOffset"]
        if "Thumbnail" in entry["Attribute"]["MPType"]:
            continue
        if data.startswith(b"\xff\xd8", start):
            yield Jpeg(data[start : start + entry["Size"]])
        elif entry["Size"] > first["Size"] / 2:
            raise Unreadable(UNWRITTEN)


def _largest(images: list[Jpeg]) -> Jpeg:
    area = max(each.rows * each.columns for each in images)
    largest = {each.stream: each for each in images if each.rows * each.columns == area}
    if len(largest) > 1:
        raise several_images("JPEG", len(largest))
    return largest.popitem()[1]


def read_by_pillow(data: bytes, form: str, limits: Limits) -> Array | None:
    """Return None for a file that only starts like a BMP, as a text file may."""
    try:
        image = Image.open(io.BytesIO(data), formats=[form])
    except UnidentifiedImageError:
        if form == "BMP":
            return None
        raise Unreadable(BAD_HEADER) from None
    check_size(*image.size, limits)
    if (count := getattr(image, "n_frames", 1)) > 1:
        raise several_images(form, count)
    deep, bits = None, None
    # Pillow keeps only the top 8 of 16 colour bits, so 12 bits that are stored in 16 would be nearly black.
    if form == "PNG":
        image.verify()
        image = Image.open(io.BytesIO(data), formats=[form])
        if data[_PNG_DEPTH_AT] == 16:
            deep = without_alpha(imagecodecs.png_decode(data))
            bits = _significant_bits(data, deep)
    elif form == "JPEG2000" and (stream := Jpeg2000(data)).bits > 8:
        deep, bits = without_alpha(stream.samples()), stream.bits if stream.bits != 16 else None
    elif form == "BMP":
        top_first = data[_BMP_HEIGHT_SIGN_AT] == 0xFF
        check_uncompressed(np.asarray(image)[:: 1 if top_first else -1])
    elif form == "WEBP":
        _check_webp(data)
    samples = deep if deep is not None else np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))
    return upright(to_rgb(samples, bits), _orientation(image))


def _orientation(image: Image.Image) -> object:
    """Return the EXIF orientation. If that cannot be read, the image is not turned, as in any viewer."""
    with suppress(SyntaxError, ValueError, TypeError, OSError):
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _significant_bits(png: bytes, samples: Array) -> int | None:
    """From the sBIT chunk. The standard has samples scaled up to 16 bits, but cameras often leave them as they were."""
    at = png.find(b"sBIT", 0, png.index(b"IDAT"))
    if at < 0 or png[at + 4] >= 16:
        return None
    return png[at + 4] if depth_used(samples) <= png[at + 4] + 1 else 16


def _check_webp(data: bytes) -> None:
    """WebP has no checksum, and its decoder makes an image of zeros."""
    at = 12
    while at + 8 <= len(data) and data[at : at + 4] not in (b"VP8 ", b"VP8L"):
        at += 8 + (int.from_bytes(data[at + 4 : at + 8], "little") + 1) // 2 * 2
    coded = data[at + 8 : at + 8 + int.from_bytes(data[at + 4 : at + 8], "little")]
    if bytes(256) in coded or coded.endswith(bytes(32)):
        raise Unreadable(UNWRITTEN)
