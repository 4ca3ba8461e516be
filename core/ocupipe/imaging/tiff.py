"""TIFF, of any depth and layout."""

from __future__ import annotations

import io
import logging
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.damage import BAD_HEADER, UNWRITTEN, check_uncompressed
from ocupipe.imaging.jpeg import Jpeg
from ocupipe.imaging.pixels import check_size, several_images, to_rgb, upright
from ocupipe.model.image import Array

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_BY_PILLOW = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
"""tifffile gives samples as they are stored, and leaves these colour spaces to its caller."""
_MOST_PAGES, _MOST_CHANNELS = 1000, 5
logging.getLogger("tifffile").disabled = True  # its messages quote header values


def read_tiff(data: bytes, limits: Limits) -> Array:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = _largest_page(file)
        _check_header(page, data, limits)
        orientation = page.tags.valueof("Orientation")
        if page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) or page.compression == COMPRESSION.OJPEG:
            return _by_pillow(data, page)
        samples = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, 2)
        samples = samples.reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric not in _BY_PILLOW:
            samples = samples[..., 0] if page.photometric in _GREY else samples[..., :3]
        if page.compression in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
            check_uncompressed(samples, planar=page.planarconfig == PLANARCONFIG.SEPARATE, tile_width=page.tilewidth)
        if page.photometric in _BY_PILLOW:
            return _by_pillow(data, page)
        rgb = to_rgb(samples, _stated_depth(page, samples), inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
        return upright(rgb, orientation)


def _largest_page(file: tifffile.TiffFile) -> Any:
    """The first page may be a thumbnail. The image is then a later page, or a subpage."""
    pages: list[Any] = list(islice(file.pages, _MOST_PAGES))
    pages += [below for page in pages for below in islice(page.pages or (), _MOST_PAGES)]
    pages = [page for page in pages if page.imagewidth and not page.is_mask]
    if not pages:
        raise Unreadable(BAD_HEADER)
    area = max(page.imagewidth * page.imagelength for page in pages)
    largest = [page for page in pages if page.imagewidth * page.imagelength == area]
    page = largest[0]
    # A stack may also be written as planes of one grey page, or behind a single page's header.
    planes = page.samplesperpixel if page.photometric in _GREY and page.samplesperpixel > 2 else page.imagedepth
    if (count := max(len(largest), planes, (file.imagej_metadata or {}).get("images", 1))) > 1:
        raise several_images("TIFF", count)
    return page


def _check_header(page: Any, data: bytes, limits: Limits) -> None:
    if not page.size or page.dtype is None or (page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel < 3):
        raise Unreadable(BAD_HEADER)
    check_size(page.imagewidth, page.imagelength, limits)
    check_size(page.tilewidth, page.tilelength, limits)
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB, *_BY_PILLOW) or page.samplesperpixel > _MOST_CHANNELS:
        kind = getattr(page.photometric, "name", page.photometric)
        raise Unreadable(
            f"The TIFF's colours ({kind}, {page.samplesperpixel} to a pixel) are not supported; export it as RGB."
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        kind = getattr(page.compression, "name", page.compression)
        raise Unreadable(f"The TIFF's compression ({kind}) is not supported; export it uncompressed.")
    # tifffile would fill a missing strip with black.
    if len(page.dataoffsets) < np.prod(page.chunked):
        raise Unreadable(UNWRITTEN)
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        # Writers overstate the last strip of an uncompressed image, of which the decoder knows the true length.
        if not start or not length or start + (1 if page.compression == COMPRESSION.NONE else length) > len(data):
            raise Unreadable(UNWRITTEN)
        if page.compression == COMPRESSION.JPEG:
            strip = Jpeg((page.jpegtables or b"")[:-2] + data[start : start + length])
            check_size(strip.columns, strip.rows, limits)
            strip.samples()
        elif page.compression == COMPRESSION.LZW and data.find(bytes(128), start, start + length - 128) >= 0:
            raise Unreadable(UNWRITTEN)  # LZW has no checksum, but it codes a run of anything as rising numbers


def _stated_depth(page: Any, samples: Array) -> int | None:
    """Return None for 16 or 32 bits, which say how the samples are stored and not what the sensor gave."""
    if page.bitspersample % 8 and samples.dtype.kind == "u":
        return int(page.bitspersample)
    bits = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return bits.bit_length() if bits in (2**10 - 1, 2**12 - 1, 2**14 - 1) and samples.dtype == np.uint16 else None


def _by_pillow(data: bytes, page: Any) -> Array:
    if page.bitspersample > 8 or len(page.treeindex) > 1:
        raise Unreadable(
            f"The TIFF's colours ({page.photometric.name}) are not supported in this form; export it as RGB."
        )
    image = Image.open(io.BytesIO(data), formats=["TIFF"])
    image.seek(page.index)
    rgb = to_rgb(np.asarray(image.convert("RGB")))  # Pillow turns a TIFF upright as it loads
    if page.compression == COMPRESSION.NONE and page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
        check_uncompressed(page.asarray(maxworkers=1))
    return rgb
