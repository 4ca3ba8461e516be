"""Fits the eye's shapes to boundary points, and turns them into a finding. Both methods use this."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, EdgeMaps, Ellipse, Finding, Lid, Photo, Ungradable
from ocupipe.geometry import Window, outline
from ocupipe.stages import EllipseFitter, Locator
from ocupipe_plugins.infrared.measurements import infrared_finding

NO_IRIS = "No iris can be seen: the eye is closed or out of the image."
NO_PUPIL = "No pupil can be seen: the eye is closed, or the pupil is hidden."
_FEWEST_POINTS = 12
_SECTORS, _NEIGHBOURS = 36, np.array([[-1], [0], [1]])
_STEADYING = 1e-6 * np.eye(3, 4)  # so that points on a line still give an answer
_SETTLED = 0.002
_PULL = 0.15  # moves the centre of a whole ring a twentieth of the way


@dataclass(frozen=True)
class Margin:
    """A lid margin in a window: a parabola, and the columns between which it was seen."""

    coefficients: Array
    left: float
    right: float

    def at(self, x: Array) -> Array:
        bend, slope, height = self.coefficients.tolist()
        return np.asarray((bend * x + slope) * x + height)


@dataclass(frozen=True)
class Anatomy:
    """Shapes in the pixels of `window`. `opening` is positive between the lids and negative on the skin."""

    window: Window
    pupil: Ellipse
    iris: Ellipse
    upper: Margin | None
    lower: Margin | None
    opening: Array


def sighted_iris(photo: Photo, locator: Locator) -> Ellipse:
    sighting = locator.locate(photo)
    if sighting.subject != "ir" or sighting.region is None:
        raise Ungradable(NO_IRIS)
    return sighting.region


def eye_window(iris: Ellipse, diameter: int, size: tuple[int, int], shape: tuple[int, ...]) -> Window:
    """A view of `size`, as far as the frame goes, in which the iris is `diameter` pixels wide."""
    return Window.around(iris.x, iris.y, iris.major / diameter, *size).within(shape)


def fit_ring(
    points: Array, fitter: EllipseFitter, missing: str, rough: Ellipse | None = None, near: Ellipse | None = None
) -> Ellipse:
    """The pupil's or the limbus's ellipse from the arcs that show.

    Two short arcs fit ellipses of almost any height, so the hidden directions are filled in, lightly, from the
    best circle. `rough` and `near` are for `fit_circle`.
    """
    if len(points) < _FEWEST_POINTS:
        raise Ungradable(missing)
    circle = fit_circle(points, rough, near)
    across, down = points[:, 0] - circle.x, points[:, 1] - circle.y
    close = np.abs(np.hypot(across, down) - circle.major / 2) < 0.1 * circle.major
    points, sectors = points[close], np.rint(np.arctan2(down, across)[close] * (_SECTORS / 2 / np.pi)).astype(int)
    hidden = np.ones(_SECTORS, bool)
    hidden[(sectors + _NEIGHBOURS) % _SECTORS] = False
    filling = np.repeat(
        outline(circle, _SECTORS)[hidden], max(1, round(len(points) / max((~hidden).sum(), 1) / 3)), axis=0
    )
    ellipse = fitter.fit(np.concatenate([points, filling])) if len(points) >= _FEWEST_POINTS else None
    if ellipse is None:
        raise Ungradable(missing)
    return ellipse


def fit_circle(points: Array, start: Ellipse | None = None, near: Ellipse | None = None) -> Ellipse:
    """The least-squares circle, with far points weighted down.

    Where the arcs are too short to fix the centre, it leans towards that of `near`.
    """
    places = points[:, 0] + 1j * points[:, 1]
    # A row for each unknown, and a last one for what they must sum to.
    rows = np.array([2 * points[:, 0], 2 * points[:, 1], np.ones(len(points)), np.abs(places) ** 2])
    x, y, diameter = (start.x, start.y, start.major) if start else (0.0, 0.0, 0.0)
    for _ in range(6):
        before = x, y, diameter
        misses = (np.abs(places - complex(x, y)) - diameter / 2) / (0.025 * diameter) if diameter else 0 * rows[2]
        weights = (1 + misses * misses) ** -2
        sums = (rows[:3] * weights) @ rows.T + _STEADYING
        if near and diameter:
            sums += (_PULL * diameter) ** 2 * sums[2, 2] * np.array([[1, 0, 0, near.x], [0, 1, 0, near.y], [0] * 4])
        x, y, rest = _solved(sums).tolist()
        diameter = 2 * max(rest + x * x + y * y, 1e-6) ** 0.5
        if math.dist(before, (x, y, diameter)) < _SETTLED * diameter:
            break
    return Ellipse(x, y, diameter, diameter)


def fit_margin(points: Array, iris: Ellipse, weights: Array | None = None) -> Margin | None:
    """A parabola through points on a lid margin, little moved by lashes. None if too little of it shows."""
    if len(points) < 0.2 * iris.major:
        return None
    x, y = points.T
    # The margin is read above and below the pupil, so it must fit best there.
    prior = (1 if weights is None else weights) / (1 + ((x - iris.x) / (0.6 * iris.major)) ** 4)
    rows = np.array([(x - iris.x) ** 2, x - iris.x, np.ones(len(x)), y])
    centred = _solved((rows[:3] * prior) @ rows.T + _STEADYING)
    for _ in range(4):
        trust = prior / (1 + ((centred @ rows[:3] - y) / (0.015 * iris.major)) ** 2)
        centred = _solved((rows[:3] * trust) @ rows.T + _STEADYING)
    bend, slope, height = centred.tolist()
    coefficients = bend, slope - 2 * bend * iris.x, height - slope * iris.x + bend * iris.x**2
    return Margin(np.array(coefficients), float(x.min()), float(x.max()))


def _solved(equations: Array) -> Array:
    """Solve three linear equations, whose last column is the right side. NumPy's overhead is ten times the work."""
    return cv2.solve(equations[:, :3], equations[:, 3:])[1].ravel()


def between_lids(upper: Margin, lower: Margin, window: Window) -> Array:
    """How far each pixel of the window lies inside the nearer lid; negative on the skin."""
    y, x = np.arange(window.height, dtype=np.float32)[:, None], np.arange(window.width)
    return np.asarray(np.minimum(y - upper.at(x).astype(np.float32), lower.at(x).astype(np.float32) - y))


def finding_of(eye: Anatomy, photo: Photo, confidence: float, edges: EdgeMaps | None = None) -> Finding:
    opening = eye.window.paste(eye.opening.astype(np.float32, copy=False), photo.pixels.shape) > 0
    pupil, iris = eye.window.to_image(eye.pupil), eye.window.to_image(eye.iris)
    lids = _lid(eye.upper, eye), _lid(eye.lower, eye)
    return infrared_finding(photo, opening, pupil, iris, lids, confidence, edges)


def _lid(margin: Margin | None, eye: Anatomy) -> Lid | None:
    """The margin in the image, if it was seen on both sides of the pupil and stays in the frame all the way."""
    if margin is None or not margin.left < eye.pupil.x < margin.right:
        return None
    x = sorted({eye.pupil.x, *(margin.left + (margin.right - margin.left) * step / 23 for step in range(24))})
    y, middle = margin.at(np.array(x)).tolist(), x.index(eye.pupil.x)
    outside = [index for index, row in enumerate(y) if not 1 <= row <= eye.window.height - 2]
    start = max((index + 1 for index in outside if index <= middle), default=0)
    stop = min((index for index in outside if index >= middle), default=len(x))
    if not start < middle < stop - 1:
        return None
    return Lid(eye.window.points_to_image(np.array([x, y]).T[start:stop]).tolist())
