"""An image that a caller holds in memory, as NumPy, scikit-image or Pillow gives it."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ocupipe.errors import UsageError
from ocupipe.imaging.margin import blacken_margin
from ocupipe.imaging.pixels import to_rgb, without_alpha
from ocupipe.model.image import Array


def pixels_of(image: Any) -> Array:
    """Read-only 8-bit RGB from grey, RGB or RGBA. Floats run from 0 to 1, or on the scale of an integer type."""
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        image = upright if upright.mode in ("L", "F") or upright.mode.startswith("I") else upright.convert("RGB")
    samples = np.array(image)  # a copy, as the overlay is drawn later and the caller's may change
    if samples.ndim == 3 and 1 <= samples.shape[2] <= 4:
        samples = without_alpha(samples)
    if not samples.size or samples.dtype.kind not in "biuf" or not (samples.ndim == 2 or samples.shape[2:] == (3,)):
        raise UsageError(
            "an image is an array of numbers with the shape (rows, columns) or (rows, columns, 3), "
            f"not {samples.dtype} with the shape {samples.shape}"
        )
    if not np.isfinite(samples).all():
        raise UsageError("the image holds NaN or infinity")
    # Resampling overshoots black and white a little.
    if samples.min() < -0.2 * samples.max():
        raise UsageError("the image has negative values; scale it from 0 to 1, or from 0 to 255")
    if samples.dtype.kind == "f" and samples.max() < 1.2 * 255:
        samples = np.clip(np.round(samples * (255.0 if samples.max() < 2 else 1.0)), 0, 255).astype(np.uint8)
    return blacken_margin(to_rgb(np.ascontiguousarray(samples)))
