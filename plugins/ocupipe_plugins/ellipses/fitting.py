"""Ellipses through (n, 2) points of x and y."""

from __future__ import annotations

import math
from functools import lru_cache

import cv2
import numpy as np

from ocupipe import Array, Ellipse
from ocupipe.geometry import radial_offsets

_FEWEST_POINTS, _AT_ONCE = 6, 64


def fit_direct(points: Array) -> Ellipse | None:
    """The least-squares ellipse of Fitzgibbon et al. None for too few points, or points on a line."""
    if len(points) < _FEWEST_POINTS:
        return None
    middle = points.sum(axis=0) / len(points)
    centred = points - middle  # OpenCV works in single precision
    (xx, xy), (_, yy) = (centred.T @ centred).tolist()
    if xx * yy - xy * xy < 1e-9 * (xx + yy) ** 2 + 1e-12:
        return None
    (x, y), (first, second), angle = cv2.fitEllipseDirect(centred.astype(np.float32))
    if not (math.isfinite(x + y + first + second) and min(first, second) > 0):
        return None
    angle = angle if first >= second else angle + 90
    return Ellipse(float(x + middle[0]), float(y + middle[1]), max(first, second), min(first, second), angle % 180)


def fit_ransac(points: Array, tolerance: float, trials: int) -> Ellipse | None:
    """As `fit_direct`, ignoring points further off than `tolerance` times the radius. Repeatable."""
    best = fit_direct(points)
    if best is None:
        return None
    reach = tolerance * float(np.median(np.hypot(*(points - np.median(points, axis=0)).T)))
    guesses = [best, *filter(None, map(fit_direct, points[_samples(len(points), trials)]))]
    parts = [guesses[start : start + _AT_ONCE] for start in range(0, len(guesses), _AT_ONCE)]
    costs = [np.minimum(_distances(part, points), reach).sum(axis=1) for part in parts]
    best = guesses[np.concatenate(costs).argmin()]
    for _ in range(2):
        best = fit_direct(points[np.abs(radial_offsets(best, points)) <= reach]) or best
    return best


@lru_cache(256)
def _samples(count: int, trials: int) -> Array:
    """Return the indices of the points of each trial."""
    rng = np.random.default_rng(0)
    return np.array([rng.choice(count, _FEWEST_POINTS, replace=False) for _ in range(trials)])


def _distances(ellipses: list[Ellipse], points: Array) -> Array:
    """Return (ellipses, points): the absolute values of `radial_offsets`, for many ellipses at once."""
    x, y, major, minor, angle = np.array([(e.x, e.y, e.major, e.minor, e.angle) for e in ellipses]).T[..., None]
    dx, dy, cos, sin = points[:, 0] - x, points[:, 1] - y, np.cos(np.radians(angle)), np.sin(np.radians(angle))
    radius = 2 * np.sqrt(((dx * cos + dy * sin) / major) ** 2 + ((dy * cos - dx * sin) / minor) ** 2)
    return np.asarray(np.sqrt(dx * dx + dy * dy) * np.abs(1 - 1 / np.maximum(radius, 1e-9)))
