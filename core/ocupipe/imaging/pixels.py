"""The steps that all formats share: checking the size, and converting to 8-bit RGB."""

from __future__ import annotations

import cv2
import numpy as np
import xxhash

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.model.image import Array

_DEPTHS = (8, 10, 12, 14, 16, 24, 32)
_MOST_STRETCH = 4


def check_size(columns: int, rows: int, limits: Limits) -> None:
    if columns * rows > limits.megapixels * 1e6:
        raise Unreadable(f"The image is {columns} x {rows} pixels, past the limit of {limits.megapixels:g} megapixels.")


def several_images(form: str, count: int) -> Unreadable:
    return Unreadable(f"The {form} holds {count} images of one size; export one image per file.")


def without_alpha(samples: Array) -> Array:
    return samples if samples.ndim == 2 else samples[..., 0] if samples.shape[2] < 3 else samples[..., :3]


def to_rgb(samples: Array, bits: int | None = None, *, inverted: bool = False) -> Array:
    """Grey or RGB samples as read-only 8-bit RGB. `bits` is a header's depth. If `inverted`, 0 is white."""
    if inverted and samples.dtype == np.uint16 and not bits and samples.min() >= 3 * 2**14:
        samples, inverted = np.invert(samples), False  # a shallower image, counted down from the top of 16 bits
    if samples.dtype != np.uint8 or (bits or 8) < 8:
        levels = samples.astype(np.float32)
        if samples.dtype.kind == "i" and levels.min() < -0.2 * levels.max():  # signed, with grey at zero
            levels += 2 ** ((bits or _depth(2 * np.abs(levels + 0.5))) - 1)
        if not bits and samples.dtype.kind in "fb" and _brightest(levels) <= 1:
            bits = 1
        samples = cv2.convertScaleAbs(np.maximum(levels, 0), alpha=255 / (2 ** (bits or _depth(levels)) - 1))
    samples = np.invert(samples) if inverted else samples
    rgb = cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB) if samples.ndim == 2 else np.ascontiguousarray(samples)
    rgb.flags.writeable = False
    return rgb


def depth_used(samples: Array) -> int:
    return _depth(samples.astype(np.float32))


def _depth(levels: Array) -> int:
    top = _brightest(levels)
    return next((bits for bits in _DEPTHS if top < 2**bits), _DEPTHS[-1])


def _brightest(levels: Array) -> float:
    """Return the highest level, apart from stuck pixels and burnt-in text, which are far brighter than the rest."""
    top = float(levels.max())
    rest = np.where(levels < top, levels, np.float32(0)) if top == 2**16 - 1 else levels
    smooth = float(cv2.medianBlur(np.ascontiguousarray(rest), 3).max())
    return smooth if 0 < 2 * smooth < top else top


def upright(pixels: Array, orientation: object) -> Array:
    """Turn an image as the Orientation tag of EXIF or TIFF asks."""
    if orientation not in range(2, 9):
        return pixels
    flipped = pixels[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    return to_rgb(flipped.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else flipped)


def with_square_pixels(pixels: Array, aspect: float) -> Array:
    """Stretch an image whose pixels are `aspect` times as wide as they are high. It is never made smaller."""
    if abs(aspect - 1) <= 0.01:
        return pixels
    if not 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH:
        raise Unreadable(
            f"The file's pixel aspect ratio of {aspect:.3g} is not plausible; export it with square pixels."
        )
    return to_rgb(cv2.resize(pixels, None, fx=max(aspect, 1), fy=max(1 / aspect, 1), interpolation=cv2.INTER_CUBIC))


def pixel_hash(pixels: Array) -> str:
    """Return a hash that is equal for files that differ only in their headers."""
    return xxhash.xxh3_128_hexdigest(pixels.data)
