"""The network's input. Training and analysis both take it from here."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array

LARGEST_CONTRAST = 8
_SHRINK, _BACKGROUND_SIGMA = 8, 2.5
_DARK_NOISE = 12  # grey levels added before the logarithm, so that shadows do not turn into loud noise
_FAINTEST = 0.005
_LOGARITHM = np.log(np.arange(256, dtype=np.float32) + _DARK_NOISE)


def local_contrast(rgb: Array, lit: Array) -> Array:
    """Each colour's logarithm less that of its surroundings: (rows, columns, 3) float32, and zero where not `lit`.

    This is free of exposure, colour cast and haze, but keeps how much darker in red a vein is than an artery.
    """
    weight = lit.astype(np.float32)
    weights = cv2.merge([weight] * 3)
    logarithm = cv2.LUT(rgb, _LOGARITHM) * weights
    background = _surroundings(logarithm) / (_surroundings(weight)[..., None] + 1e-6)
    contrast: Array = (logarithm - cv2.resize(background, lit.shape[::-1])) * weights
    contrast *= np.float32(2 / (_vessel_depth(contrast, lit) + _FAINTEST))
    return np.asarray(np.clip(contrast, -LARGEST_CONTRAST, LARGEST_CONTRAST))


def less_surroundings(values: Array) -> Array:
    """What a change to the logarithm of one colour becomes in the local contrast."""
    return np.asarray(values - cv2.resize(_surroundings(values), values.shape[::-1]))


def _vessel_depth(contrast: Array, lit: Array) -> float:
    """How dark in green the larger vessels are, which haze changes. The field's rim is left out."""
    inner = cv2.erode(lit[::4, ::4].astype(np.uint8), np.ones((15, 15), np.uint8)) > 0
    return max(0, -float(np.percentile(contrast[::4, ::4, 1][inner], 3))) if inner.any() else 0


def _surroundings(values: Array) -> Array:
    size = [max(1, extent // _SHRINK) for extent in values.shape[1::-1]]
    return cv2.GaussianBlur(cv2.resize(values, size, interpolation=cv2.INTER_AREA), (0, 0), _BACKGROUND_SIGMA)
