"""How wide a labeller draws vessels, and how to redraw a label at another width."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array

_ONE_PIXEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_LARGE_VESSEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_LARGEST_CHANGE = 2  # pixels: one on each side
_PROFILE = np.arange(-3.5, 5)  # distances beyond the edge of a label, in pixels


def widened(vessels: Array, change: float) -> Array:
    """Redraw a label's large vessels wider by `change` pixels, from -2 to 2. Labellers agree on the fine ones.

    `vessels` holds the share of each pixel that is vessel, out of 255, and so does the result.
    """
    large = cv2.morphologyEx(vessels, cv2.MORPH_OPEN, _LARGE_VESSEL)
    if change > 0:
        extreme = cv2.max(vessels, cv2.dilate(large, _ONE_PIXEL))
    else:
        extreme = cv2.add(cv2.subtract(vessels, large), cv2.erode(large, _ONE_PIXEL))
    share = min(abs(change) / _LARGEST_CHANGE, 1)
    return cv2.addWeighted(vessels, 1 - share, extreme, share, 0)


def excess_width(vessels: Array, contrast: Array) -> float:
    """By how many pixels a label's large vessels are wider than they are in the image, at half of their contrast."""
    outside = cv2.distanceTransform((vessels <= 127).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    inside = cv2.distanceTransform((vessels > 127).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    beyond_edge = np.where(inside > 0, 0.5 - inside, outside - 0.5)
    by_large_vessel = cv2.dilate(inside, np.ones((17, 17), np.uint8)) >= 4
    bands = [by_large_vessel & (np.abs(beyond_edge - distance) < 0.5) for distance in _PROFILE]
    if not all(band.any() for band in bands):
        return 0.0
    distances = [beyond_edge[band].mean() for band in bands]
    levels = np.maximum.accumulate([contrast[..., 1][band].mean() for band in bands])
    return float(-2 * np.interp((levels[0] + levels[-1]) / 2, levels, distances))
