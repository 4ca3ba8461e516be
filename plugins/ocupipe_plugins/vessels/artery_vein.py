"""Arteries from veins: the network's prediction for each pixel, pooled along the vessel that it belongs to."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.spatial import KDTree

from ocupipe import Array
from ocupipe_plugins.vessels.centrelines import segments_of, skeleton_of

_OWN_WEIGHT = 0.3  # so that an artery and a vein that touch can still be parted
_SHORTEST, _HEADING, _WIDEST_GAP = 6, 12, 22
_LEAST_ALIGNMENT = 0.75
_ARTERY_PERCENTS = (40, 60)
_ROUNDS, _PASSED_ON = 3, 0.5


def pooled_odds(vessels: Array, odds: Array) -> Array:
    """The log odds of an artery at every pixel, given which are `vessels` and each pixel's own log odds."""
    segments = [each for each in segments_of(skeleton_of(vessels)) if len(each) >= _SHORTEST]
    if not segments:
        return odds
    owners = _nearest_segment(segments, vessels.shape)
    sums, sizes = (np.bincount(owners[vessels], weights, len(segments)) for weights in (odds[vessels], None))
    own, links = np.column_stack([sums, sizes]), _continuations(segments)
    gathered = own
    for _ in range(_ROUNDS):
        passed = np.zeros_like(own)
        np.add.at(passed, links[:, 0], gathered[links[:, 1]])
        gathered = own + _PASSED_ON * passed
    pooled = (gathered[:, 0] / np.maximum(gathered[:, 1], 1)).astype(np.float32)
    # Arteries are about half of the vessels' length in any eye, so a lopsided answer is the camera's doing.
    lean = np.clip(0, *np.percentile(np.repeat(pooled, [len(each) for each in segments]), _ARTERY_PERCENTS))
    return np.asarray(_OWN_WEIGHT * odds + (1 - _OWN_WEIGHT) * pooled[owners] - np.float32(lean))


def _nearest_segment(segments: list[Array], shape: tuple[int, ...]) -> Array:
    x, y = np.concatenate(segments).T
    elsewhere = np.ones(shape, np.uint8)
    elsewhere[y, x] = 0
    nearest: Array = cv2.distanceTransformWithLabels(elsewhere, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    owners = np.zeros(len(x) + 1, np.int32)
    owners[nearest[y, x]] = np.repeat(np.arange(len(segments)), [len(each) for each in segments])
    return np.asarray(owners[nearest])


def _continuations(segments: list[Array]) -> Array:
    """(n, 2) pairs of segments: the first runs on, over a junction or a gap, straight into the second."""
    courses = [course for each in segments for course in (each, each[::-1])]
    ends = np.array([course[0] for course in courses], float)
    behind = np.array([course[:_HEADING][-1] for course in courses], float)
    headings = _unit(ends - behind)
    pairs = KDTree(ends).query_pairs(_WIDEST_GAP, output_type="ndarray")
    pairs = pairs[pairs[:, 0] // 2 != pairs[:, 1] // 2]
    one, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    bridge = _unit(behind[other] - behind[one])
    leaving, entering = (headings[one] * bridge).sum(axis=1), -(headings[other] * bridge).sum(axis=1)
    alignment = np.maximum(leaving, 0) * entering
    best = np.zeros(len(ends))
    np.maximum.at(best, one, alignment)
    straightest = (alignment == best[one]) & (alignment > _LEAST_ALIGNMENT)
    return np.column_stack([one[straightest] // 2, other[straightest] // 2])


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.hypot(*vectors.T), 1e-6)[:, None])
