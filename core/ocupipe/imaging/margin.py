"""Removes the white margin of a screenshot or a page, which would be brighter than anything in the image."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe.model.image import Array

_LIGHT, _TOLERANCE = 190, 24
_INSET = 4  # clear of a window's outline, and of JPEG's ringing
_LEAST_MARGIN, _LEAST_IMAGE = 0.1, 0.01  # as shares of the area


def blacken_margin(rgb: Array) -> Array:
    """Make a wide, plain, light margin around rectangular images black, as a camera's is. No pixel moves."""
    if min(rgb.shape[:2]) < 16 * _INSET:
        return rgb
    corners = rgb[[_INSET, -1 - _INSET]][:, [_INSET, -1 - _INSET]].reshape(4, 3)
    light = corners[corners.min(axis=1) >= _LIGHT]
    if len(light) < 2:
        return rgb
    paper = np.median(light, axis=0)
    ink = cv2.bitwise_not(cv2.inRange(rgb, paper - _TOLERANCE, paper + _TOLERANCE))
    ink = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    kept, area, framed = np.zeros_like(rgb), 0, False
    for outline in cv2.findContours(ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height < _LEAST_IMAGE * ink.size or min(width, height) < 12 * _INSET:
            continue  # lettering
        box = np.s_[top : top + height, left : left + width]
        # What is not a crisp rectangle is an object on a white ground, or an overexposed image.
        if cv2.contourArea(cv2.convexHull(outline)) < 0.95 * (width - 1) * (height - 1) or _fades(rgb[box], paper):
            return rgb
        kept[box] = rgb[box]
        area += width * height
        framed |= sum((left > 0, top > 0, left + width < ink.shape[1], top + height < ink.shape[0])) > 1
    if not framed or area > (1 - _LEAST_MARGIN) * ink.size:
        return rgb
    kept.flags.writeable = False
    return kept


def _fades(image: Array, paper: Array) -> bool:
    sides = (image[_INSET], image[-1 - _INSET], image[:, _INSET], image[:, -1 - _INSET])
    return any(np.median(np.abs(side - paper).max(axis=1)) < 2 * _TOLERANCE for side in sides)
