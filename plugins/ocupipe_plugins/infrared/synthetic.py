"""A drawing of an eye as an infrared camera would see it, for the demo and for checks. It shows no real person."""

from __future__ import annotations

from functools import partial

import cv2
import numpy as np

from ocupipe import Array, Ellipse

COLUMNS, ROWS = 640, 480
IRIS, PUPIL = Ellipse(330, 245, 210, 210), Ellipse(330, 245, 76, 76)
_UPPER, _LOWER = 80, 96


def synthetic_eye(
    x: float = IRIS.x,
    y: float = IRIS.y,
    iris: float = IRIS.major,
    pupil: float = PUPIL.major,
    upper: float = _UPPER,
    lower: float = _LOWER,
    seed: int = 0,
) -> Array:
    """A grey frame. `iris` and `pupil` are diameters; the lids pass `upper` above and `lower` below (x, y)."""
    rng = np.random.default_rng(seed)
    down, across = np.indices((ROWS, COLUMNS), np.float32) - np.array([y, x], np.float32)[:, None, None]
    radius, angle = np.hypot(across, down), np.arctan2(down, across)

    def grain(sigma: float, shape: tuple[int, int] = (ROWS, COLUMNS)) -> Array:
        noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
        return np.asarray(noise / noise.std())

    def step(distance: Array, softness: float) -> Array:
        return np.asarray(0.5 + 0.5 * np.tanh(distance / softness))

    lids = partial(_lids, iris, upper, lower)

    # Fibres run from the pupil outwards, so their pattern is laid out by angle and radius.
    polar = (radius / 7).astype(np.float32), ((angle + np.pi) * 50).astype(np.float32)
    fibres = cv2.remap(grain(1.1, (320, 80)), *polar, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    stroma = 98 + 7 * fibres + 4 * grain(3) - 16 * step(radius - 0.44 * iris, 8)
    ball = 196 - 45 * (across / (1.2 * iris)) ** 2 + 2 * grain(6)
    ball += (stroma - ball) * step(iris / 2 - radius, 3)
    ball += (20 - ball) * step(pupil / 2 - radius, 1.2)
    top, bottom = lids(across)
    ball *= 1 - 0.35 * step(top + 8 - down, 9)
    skin = 168 + 5 * grain(40) + 2.5 * grain(1.2) - 30 * (radius / 400) ** 2
    near_eye = step(1.25 * iris - np.abs(across), 25)
    for line, depth, width in ((top - 42, 38, 6), (top - 2, 75, 5), (bottom + 1, 28, 3), (bottom + 48, 12, 9)):
        skin -= depth * near_eye * np.exp(-(((down - line) / width) ** 2))
    image = skin + (ball - skin) * step(down - top, 1.5) * step(bottom - down, 1.5)
    lashes = np.zeros((ROWS, COLUMNS), np.uint8)
    for lid, count, length in ((0, 110, -34), (1, 45, 20)):
        for root in rng.uniform(-1.05, 1.05, count) * iris:
            along = np.linspace(0, rng.uniform(0.5, 1.1), 6)
            sweep = root + (30 * root / iris + rng.normal(0, 7)) * along**2
            hair = np.column_stack([x + sweep, y + lids(np.array(root))[lid] + length * (along + 0.1 + 0.3 * lid)])
            cv2.polylines(lashes, [hair.round().astype(np.int32)], False, int(rng.uniform(90, 210)), 1, cv2.LINE_AA)
    image *= 1 - lashes / 255
    for side in (-1, 1):
        image += 255 * step(4 - np.hypot(across - 11 * side, down - 8), 1)
    return np.asarray(np.clip(cv2.GaussianBlur(image, (0, 0), 0.8) + 1.5 * grain(0.5), 0, 255), np.uint8)


def synthetic_mask(pupil: float = PUPIL.major) -> Array:
    """The infrared mask of `synthetic_eye(pupil=pupil)`."""
    down, across = np.indices((ROWS, COLUMNS)) - np.array([IRIS.y, IRIS.x])[:, None, None]
    (top, bottom), radius = _lids(IRIS.major, _UPPER, _LOWER, across), np.hypot(down, across)
    classes = 1 + (radius < IRIS.major / 2) + (radius < pupil / 2)
    return np.asarray(((down > top) & (down < bottom)) * classes, np.uint8)


def _lids(iris: float, upper: float, lower: float, offset: Array) -> tuple[Array, Array]:
    arch = 1 - (offset / (1.2 * iris)) ** 2
    corner = (lower - upper) / 2 + 0.1 * (upper + lower)
    return corner - (upper + corner) * arch, corner + (lower - corner) * arch
