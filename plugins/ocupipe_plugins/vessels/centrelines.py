"""From a mask of vessels to their centrelines, cut at every branching and crossing."""

from __future__ import annotations

import cv2
import numpy as np
from skimage.morphology import skeletonize

from ocupipe import Array

_LONGEST_SPUR = 8
_HOOK_LENGTH = 10
_LENGTH_SIGMA = 2.0
_CURVATURE_SIGMA = 6.0  # a second derivative needs more smoothing


def skeleton_of(vessels: Array) -> Array:
    """Booleans one pixel wide, without the short spurs that a rough edge leaves."""
    skeleton = skeletonize(vessels)
    count, labels = cv2.connectedComponents(_without_junctions(skeleton))
    loose = np.bincount(labels[skeleton & (_neighbours(skeleton) < 2)], minlength=count) > 0
    spurs = loose & (np.bincount(labels[skeleton], minlength=count) <= _LONGEST_SPUR)
    spurs[0] = False
    skeleton[skeleton] = ~spurs[labels[skeleton]]
    return np.asarray(skeletonize(skeleton))


def segments_of(skeleton: Array) -> list[Array]:
    """Each stretch between junctions, as (n, 2) whole x and y from one end to the other. Closed loops are left out."""
    pieces = _without_junctions(skeleton)
    is_end = _neighbours(pieces) == 1
    segments = []
    for border in cv2.findContours(pieces, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        points = border[:, 0]  # the border of a line runs along it and back
        ends = np.flatnonzero(is_end[points[:, 1], points[:, 0]])
        if len(ends) == 2:
            segments.append(points[ends[0] : ends[1] + 1])
    return segments


def smoothed(segment: Array, sigma: float = _LENGTH_SIGMA) -> Array:
    """Return (n, 2) points without the pixels' staircase, which would make a slanting line up to 8% too long."""
    reach = min(round(3 * sigma), len(segment) - 1)
    # The line is mirrored through each end, which therefore stays where it is.
    before, after = 2 * segment[0] - segment[reach:0:-1], 2 * segment[-1] - segment[-2 : -reach - 2 : -1]
    padded = np.concatenate([before, segment, after], dtype=float)
    return cv2.GaussianBlur(padded, (1, 2 * reach + 1), sigmaX=0, sigmaY=sigma)[reach:-reach]


def curvature(line: Array) -> Array:
    """Return the signed curvature at each of a smoothed line's (n, 2) points, in radians per pixel.

    A centreline hooks where it meets a junction, so each end takes the curvature from a little further along.
    """
    points = smoothed(line, _CURVATURE_SIGMA)
    steps = np.diff(points[:, 0] + 1j * points[:, 1])
    turns = np.angle(steps[1:] * steps[:-1].conj())
    lengths = np.abs(steps)
    curvatures = 2 * turns / np.maximum(lengths[1:] + lengths[:-1], 1e-6)
    return np.asarray(curvatures[np.arange(-1, len(line) - 1).clip(_HOOK_LENGTH, len(curvatures) - 1 - _HOOK_LENGTH)])


def _neighbours(lines: Array) -> Array:
    plane = lines.astype(np.uint8)
    return cv2.boxFilter(plane, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) - plane


def _without_junctions(skeleton: Array) -> Array:
    return np.asarray(skeleton & (_neighbours(skeleton) <= 2), np.uint8)
