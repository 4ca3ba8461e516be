"""The features of a 32 × 32 patch, as places in a stack of halved planes from which they are read on demand.

The stack holds each channel twice, first as it is and then blurred, as bytes. A feature is one value in
the patch (a look-up), or one blurred value less another (a difference between two of 5 × 5 cells).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations, product

import cv2
import numpy as np

from ocupipe import Array
from ocupipe.stages import Channels

PATCH, LABEL, SHRINK = 32, 16, 2
MARGIN = PATCH // 2
"""The stack reaches this many image pixels past each side, so its entry (i, j) starts the patch around (2i, 2j)."""
_SIDE = PATCH // SHRINK
_CELL_CENTRES = (1, 4, 8, 11, 14)


def feature_table(channels: int) -> Array:
    """(features, 6): row, column and plane of a value, then of the value to subtract, whose plane is -1 for none."""
    lookups = [(y, x, c, 0, 0, -1) for c, y, x in product(range(channels), range(_SIDE), range(_SIDE))]
    cells = list(combinations(product(_CELL_CENTRES, repeat=2), 2))
    differences = [(*one, c, *other, c) for c in range(channels, 2 * channels) for one, other in cells]
    return np.array(lookups + differences, np.int16)


def triangle_blur(image: Array, radius: int) -> Array:
    return cv2.sepFilter2D(image, -1, _triangle(radius), _triangle(radius))


@cache
def _triangle(radius: int) -> Array:
    kernel = np.bartlett(2 * radius + 3)[1:-1]
    return np.asarray(kernel / kernel.sum())


def planes_of(grey: Array, channels: Sequence[Channels]) -> Array:
    """(2 × channels, rows, columns) float32, halved and padded."""
    rows, columns = grey.shape
    padded = cv2.copyMakeBorder(grey, 0, rows % 2, 0, columns % 2, cv2.BORDER_REPLICATE)
    halves, border = [], MARGIN // SHRINK
    for channel in channels:
        computed = np.asarray(channel.compute(padded), np.float32)
        for plane in np.moveaxis(np.atleast_3d(computed), 2, 0):
            half = cv2.resize(plane, None, fx=1 / SHRINK, fy=1 / SHRINK, interpolation=cv2.INTER_AREA)
            halves.append(cv2.copyMakeBorder(half, border, border, border, border, cv2.BORDER_REPLICATE))
    planes = np.empty((2 * len(halves), *halves[0].shape), np.float32)
    for plane, (radius, half) in zip(planes, product((1, 4), halves), strict=True):
        cv2.sepFilter2D(half, -1, _triangle(radius), _triangle(radius), plane)
    return planes


def plane_ranges(samples: Sequence[Array]) -> Array:
    """(planes, 2): the span of each plane's values that is to be spread over a byte."""
    values = np.concatenate([planes.reshape(len(planes), -1)[:, ::7] for planes in samples], axis=1)
    low, high = np.percentile(values, [0.02, 99.98], axis=1)
    return np.column_stack([low, np.where(high > low, high, low + 1)]).astype(np.float32)


def stack_of(planes: Array, ranges: Array) -> Array:
    """(rows, columns, planes) uint8. Planes come last, so that one patch lies close together in memory."""
    levels = np.empty(planes.shape, np.uint8)
    for plane, level, (low, high) in zip(planes, levels, ranges.tolist(), strict=True):
        gain = 255 / (high - low)
        cv2.addWeighted(plane, gain, plane, 0, -low * gain, level, cv2.CV_8U)  # it rounds and saturates in one pass
    return cv2.transpose(levels.reshape(len(levels), -1)).reshape(*planes.shape[1:], len(planes))
