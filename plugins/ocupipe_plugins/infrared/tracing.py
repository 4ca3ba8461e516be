"""Follows pupil, limbus and lids through soft edge maps.

Each curve is found twice: roughly, as the simple shape with the most edge strength along it, which glints and
lashes cannot mislead; then closely, through the ridge points next to that shape.
"""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from ocupipe import Array, EdgeMaps, Ellipse
from ocupipe.geometry import Window, outline
from ocupipe.stages import EllipseFitter
from ocupipe_plugins.infrared.anatomy import NO_IRIS, NO_PUPIL, Anatomy, Margin, between_lids, fit_margin, fit_ring

_RAYS = 120
_FAINTEST_RIDGE = 12
_FAINTEST_LID = 25
_CLEAR_LIMBUS = 50


def trace_eye(maps: EdgeMaps, window: Window, guess: Ellipse, fitter: EllipseFitter) -> tuple[Anatomy, float]:
    """The eye's shapes, and how strongly the maps support the pupil and the limbus, from 0 to 1."""
    size = guess.major
    rough = _best_circle(maps.pupil, guess, 0.12 * size, 0.26 * size, np.arange(0.05, 0.42, 0.015) * size)
    pupil = fit_ring(_ring_points(maps.pupil, rough), fitter, NO_PUPIL, rough)
    # The guess is good across the eye, but the lids pull it up or down.
    near = replace(guess, y=pupil.y)
    rough = _best_circle(maps.limbus, near, 0.04 * size, 0.07 * size, np.arange(0.47, 0.57, 0.015) * size)
    upper, lower = (_margin(maps, rough, side) for side in (-1, 1))
    opening = between_lids(upper or _wide_open(rough, -1), lower or _wide_open(rough, 1), window)
    limbus = _ring_points(maps.limbus, rough)
    iris = fit_ring(limbus[_sample(opening, *limbus.T) > 2] if len(limbus) else limbus, fitter, NO_IRIS, rough, pupil)
    confidence = np.sqrt(_support(maps.pupil, pupil, opening) * _support(maps.limbus, iris, opening))
    return Anatomy(window, pupil, iris, upper, lower, opening), float(confidence)


def _sample(strength: Array, x: Array, y: Array) -> Array:
    x, y = np.broadcast_arrays(x, y)
    across, down = (values.reshape(-1, x.shape[-1]).astype(np.float32, copy=False) for values in (x, y))
    return cv2.remap(strength.astype(np.float32, copy=False), across, down, cv2.INTER_LINEAR).reshape(x.shape)


def _best_circle(strength: Array, near: Ellipse, reach_x: float, reach_y: float, radii: Array) -> Ellipse:
    grid = np.meshgrid(near.x + np.arange(-reach_x, reach_x, 3), near.y + np.arange(-reach_y, reach_y, 3), radii)
    x, y, radius = (values.ravel().astype(np.float32) for values in grid)
    turns = np.linspace(0, 2 * np.pi, 32, endpoint=False, dtype=np.float32)[:, None]
    along = _sample(cv2.GaussianBlur(strength, (0, 0), 2), x + radius * np.cos(turns), y + radius * np.sin(turns))
    best = (along.sum(axis=0) * radius**0.25).argmax()  # of two equal rings, a glint is the smaller
    return Ellipse(float(x[best]), float(y[best]), 2 * float(radius[best]), 2 * float(radius[best]))


def _ridge(strength: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The crest of each row of sample positions, and its height. Rows without a clear crest are dropped."""
    profiles = _sample(strength, x, y)
    heights = profiles.max(axis=1)
    clear = heights > max(_FAINTEST_RIDGE, 0.25 * np.percentile(heights, 90))
    near_crest = np.abs(np.arange(profiles.shape[1]) - profiles.argmax(axis=1)[:, None]) <= 4
    weights = (np.maximum(profiles - 0.5 * heights[:, None], 0) * near_crest)[clear]
    crests = [(np.broadcast_to(values, profiles.shape)[clear] * weights).sum(axis=1) for values in (x, y)]
    return np.column_stack(crests) / weights.sum(axis=1, keepdims=True), heights[clear]


def _ring_points(strength: Array, circle: Ellipse) -> Array:
    turns = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)[:, None]
    reach = 4 + 0.05 * circle.major
    radii = np.arange(max(circle.major / 2 - reach, 1), circle.major / 2 + reach)
    return _ridge(strength, circle.x + radii * np.cos(turns), circle.y + radii * np.sin(turns))[0]


def _margin(maps: EdgeMaps, iris: Ellipse, side: int) -> Margin | None:
    """The upper lid for `side` -1, the lower for 1. Each bends back towards the corners of the eye."""
    size = iris.major
    heights = np.arange(-0.04 if side < 0 else 0.12, 0.85, 0.015)
    grid = np.meshgrid(heights, np.arange(-0.36, 0.37, 0.06), np.arange(0.1 if side < 0 else 0, 0.71, 0.1))
    height, slope, bend = (values.ravel() for values in grid)
    parabolas = np.column_stack([iris.y + size * side * height, size * slope, -size * side * bend]).astype(np.float32)

    def curves(across: Array, which: slice | int = slice(None)) -> tuple[Array, Array]:
        powers = np.array([np.ones_like(across), across, across**2], np.float32)
        return (iris.x + size * across).astype(np.float32), parabolas[which] @ powers

    def in_frame(x: Array, y: Array) -> Array:
        return np.asarray((x > 0) & (x < maps.eyelid.shape[1]) & (y > 0) & (y < maps.eyelid.shape[0]))

    across = np.linspace(-0.7, 0.7, 36)
    blurred = np.sqrt(cv2.GaussianBlur(maps.eyelid.astype(np.float32), (0, 0), 2))
    scores = _sample(blurred, *curves(across)) @ np.full(len(across), 1 / len(across), np.float32)
    # A crease looks like a lid. But a lid that far out would expose more of the limbus than the map shows.
    turns = np.linspace(0.1, np.pi - 0.1, 24)
    rim_x, rim_y = iris.x + size * np.cos(turns) / 2, iris.y + side * size * np.sin(turns) / 2
    limbus = _sample(cv2.dilate(maps.limbus, np.ones((9, 9), np.uint8)), rim_x, rim_y)
    shows = np.clip(np.sqrt(limbus) - _CLEAR_LIMBUS**0.5, -5, 1) * in_frame(rim_x, rim_y)
    exposed = side * (curves(np.cos(turns) / 2)[1] - rim_y.astype(np.float32)) > 0
    best = int((scores + exposed @ (shows / len(shows)).astype(np.float32)).argmax())
    x, y = curves(np.arange(-0.9, 0.9, 1 / size), best)
    points, strengths = _ridge(maps.eyelid, x[:, None], y[:, None] + np.arange(-7, 8))
    # Some curve always scores best. A lid is one that the map supports wherever it crosses the iris in the frame.
    crossing = (np.abs(x - iris.x) < size / 2) & in_frame(x, y)
    support = strengths[np.abs(points[:, 0] - iris.x) < size / 2].sum() / max(crossing.sum(), 1)
    return fit_margin(points, iris, strengths) if support >= _FAINTEST_LID else None


def _wide_open(iris: Ellipse, side: int) -> Margin:
    """Bounds the mask's sclera where no lid was found. It is never reported as a lid."""
    reach = 1.5 * iris.major
    arch = -side * 0.6 * iris.major / reach**2 * np.poly([iris.x - reach, iris.x + reach])
    return Margin(np.polyadd(arch, [iris.y]), iris.x - reach, iris.x + reach)


def _support(strength: Array, ring: Ellipse, opening: Array) -> float:
    """The mean edge strength along the part of a ring that the lids leave open."""
    x, y = outline(ring, _RAYS).T
    visible = _sample(opening, x, y) > 0
    return float(_sample(strength, x, y)[visible].mean() / 255) if visible.any() else 0.0
