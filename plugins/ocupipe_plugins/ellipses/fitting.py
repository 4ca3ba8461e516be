"""Ellipses and circles through (n, 2) points of x and y."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array, Ellipse
from ocupipe.geometry import radial_offsets

_FEWEST_POINTS = 6
_PULL = 0.15  # moves the centre of a whole ring a twentieth of the way


def fit_direct(points: Array) -> Ellipse | None:
    """The least-squares ellipse of Fitzgibbon et al. None for too few points, or points on a line."""
    if len(points) < _FEWEST_POINTS:
        return None
    middle = points.mean(axis=0)
    centred = points - middle  # OpenCV works in single precision
    if np.linalg.det(centred.T @ centred) < 1e-9 * (centred**2).sum() ** 2 + 1e-12:
        return None
    (x, y), (first, second), angle = cv2.fitEllipseDirect(centred.astype(np.float32))
    if not (np.isfinite([x, y, first, second]).all() and min(first, second) > 0):
        return None
    angle = angle if first >= second else angle + 90
    return Ellipse(float(x + middle[0]), float(y + middle[1]), max(first, second), min(first, second), angle % 180)


def fit_ransac(points: Array, tolerance: float, trials: int) -> Ellipse | None:
    """As `fit_direct`, ignoring points further off than `tolerance` times the radius. Repeatable."""
    best = fit_direct(points)
    if best is None:
        return None
    reach = tolerance * float(np.median(np.hypot(*(points - np.median(points, axis=0)).T)))

    def cost(ellipse: Ellipse) -> float:
        return float(np.minimum(np.abs(radial_offsets(ellipse, points)), reach).sum())

    rng = np.random.default_rng(0)
    guesses = (fit_direct(points[rng.choice(len(points), _FEWEST_POINTS, replace=False)]) for _ in range(trials))
    best = min([best, *filter(None, guesses)], key=cost)
    for _ in range(2):
        best = fit_direct(points[np.abs(radial_offsets(best, points)) <= reach]) or best
    return best


def fit_circle(points: Array, start: Ellipse | None = None, near: Ellipse | None = None) -> Ellipse:
    """The least-squares circle, with far points weighted down.

    Where the arcs are too short to fix the centre, it leans towards that of `near`.
    """
    design, squares, circle = np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1), start
    for _ in range(6):
        weights = 1 / (1 + (radial_offsets(circle, points) / (0.025 * circle.major)) ** 2) if circle else design[:, 2]
        rows, targets = design * weights[:, None], squares * weights
        if near and circle:
            pull = _PULL * circle.major * np.linalg.norm(weights)
            rows, targets = np.vstack([rows, pull * np.eye(2, 3)]), np.r_[targets, pull * near.x, pull * near.y]
        x, y, rest = np.linalg.lstsq(rows, targets)[0].tolist()
        diameter = 2 * max(rest + x * x + y * y, 1e-6) ** 0.5
        circle = Ellipse(x, y, diameter, diameter)
    assert circle is not None
    return circle
