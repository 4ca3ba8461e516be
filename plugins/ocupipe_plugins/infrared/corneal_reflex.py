"""The lamp's reflection in the cornea, from which margin-reflex distances are taken."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Point
from ocupipe.geometry import Window

_IRIS, _VIEW = 112, 96
# In iris widths.
_WIDEST, _FURTHEST, _RIVALS_WITHIN = 0.2, 0.25, 0.36
_LEAST_RISE, _RIVAL_RISE = 0.3, 0.55
"""How far a spot rises above its surroundings: as a share of its own level, and of the brightest spot's rise."""
_DIMMEST = 110


def single_reflex(grey: Array, pupil: Ellipse, iris: Ellipse, mask: Array) -> Point | None:
    """The centre of the one small, bright spot near the pupil; None if there is none, or more than one.

    Only spots between the lids count, because the wet margin of a lid also reflects light. A lid that hides the pupil's
    centre also hides the reflex of a lamp on the camera's axis, so any spot that remains comes from another lamp.
    """
    window = Window.around(pupil.x, pupil.y, iris.major / _IRIS, _VIEW, _VIEW)
    view, reach = window.cut(grey), round(_WIDEST * _IRIS) | 1
    rise = cv2.morphologyEx(view, cv2.MORPH_TOPHAT, np.ones((reach, reach), np.uint8))
    cornea = np.zeros_like(view)
    cv2.circle(cornea, (_VIEW // 2, _VIEW // 2), round(_RIVALS_WITHIN * _IRIS), 1, cv2.FILLED)
    cornea &= cv2.erode((window.cut_labels(mask) > 0).astype(np.uint8), np.ones((5, 5), np.uint8))
    if not cornea[_VIEW // 2, _VIEW // 2]:
        return None
    _, highest, _, peak = cv2.minMaxLoc(rise, cornea)
    level = float(view[peak[1], peak[0]])
    if highest < _LEAST_RISE * level or level < max(_DIMMEST, 0.7 * float(view.max())):
        return None
    bright = (rise > _RIVAL_RISE * highest) & (view > 0.6 * level)
    labels, boxes, centres = map(np.asarray, cv2.connectedComponentsWithStats(bright.astype(np.uint8))[1:])
    spot = int(labels[peak[1], peak[0]])
    x, y = np.round(centres).astype(int).T
    rivals = (cornea[y[1:], x[1:]] > 0) & (boxes[1:, cv2.CC_STAT_AREA] > 0.2 * boxes[spot, cv2.CC_STAT_AREA])
    rivals &= np.bincount(labels[view > 0.8 * level], minlength=len(boxes))[1:] > 0
    if rivals.sum() != 1 or not rivals[spot - 1]:
        return None
    width, height, area = boxes[spot, 2:].tolist()
    # Lamps in a row or a ring may merge into one shape, but it is long, or hollow.
    compact = max(width, height) <= _WIDEST * _IRIS and area >= 0.25 * max(width, height) ** 2
    compact = compact and bool(bright[y[spot], x[spot]])
    if not compact or np.hypot(*(centres[spot] - (_VIEW - 1) / 2)) > _FURTHEST * _IRIS:
        return None
    return window.to_image(Point(*centres[spot].tolist()))
