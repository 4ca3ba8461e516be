"""Reduces soft edge maps to their crests (non-maximum suppression), as edge benchmarks expect them."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array, EdgeMaps

_COMBINED_WEIGHT = 0.85
_REACHES = np.array([[-2], [-1], [1], [2]], np.float32)
_MOST_FOR_REMAP = 32_000


def thin(maps: EdgeMaps) -> EdgeMaps:
    """Each map's crests. The combined map also includes the other three, which find their own boundaries better."""
    pupil, limbus, eyelid = crests(maps.pupil), crests(maps.limbus), crests(maps.eyelid)
    combined = (_COMBINED_WEIGHT * crests(maps.combined)).astype(np.uint8)
    return EdgeMaps(pupil, limbus, eyelid, np.maximum.reduce([pupil, limbus, eyelid, combined]))


def crests(strength: Array) -> Array:
    """Keep only the ridges. The square root of each height is stored, so that faint ridges still differ in a byte."""
    smooth = cv2.GaussianBlur(strength.astype(np.float32), (0, 0), 0.7)
    broad = cv2.GaussianBlur(smooth, (0, 0), 2.7)
    xx, xy, yy = (cv2.Sobel(broad, cv2.CV_32F, dx, 2 - dx) for dx in (2, 1, 0))
    # On a ridge's flanks, the direction of the sharpest fall runs along it. Most of a map is blank.
    places = np.flatnonzero((xx + yy < 0) & (smooth >= 1 / 255))
    thinned = np.zeros(strength.size, np.uint8)
    for start in range(0, len(places), _MOST_FOR_REMAP):
        some = places[start : start + _MOST_FOR_REMAP]
        across = 0.5 * np.arctan2(-2 * xy.take(some), yy.take(some) - xx.take(some))
        y, x = (each.astype(np.float32) for each in np.divmod(some, strength.shape[1]))
        steps = x + _REACHES * np.cos(across), y + _REACHES * np.sin(across)
        beside, heights = (
            cv2.remap(smooth, *steps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
            smooth.take(some),
        )
        thinned[some] = np.sqrt(255 * heights) * (heights >= beside.max(axis=0))
    return thinned.reshape(strength.shape)
