"""Images that are not of an eye, including some that resemble one. The networks learn to refuse them."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

from ocupipe import Array
from ocupipe_plugins.networks import augment, views

# These come with scikit-image, so training needs no download for them.
_PHOTOGRAPHS = (
    "astronaut", "brick", "camera", "cell", "chelsea", "clock", "coffee", "coins", "colorwheel", "grass", "gravel",
    "hubble_deep_field", "immunohistochemistry", "logo", "moon", "page", "rocket", "text",
)  # fmt: skip


def as_rgb(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else np.ascontiguousarray(image[..., :3])


@cache
def _photograph(name: str) -> Array:
    return as_rgb(getattr(data, name)())


def unrelated_image(rng: Generator, size: int) -> Array:
    """Part of a photograph, or scattered shapes."""
    if rng.random() < 0.3:
        pixels = _scattered_shapes(rng, size)
    else:
        image = _photograph(_PHOTOGRAPHS[rng.integers(len(_PHOTOGRAPHS))])
        side = int(min(image.shape[:2]) * augment.log_uniform(rng, 0.2, 1))
        y, x = rng.integers(0, np.array(image.shape[:2]) - side + 1)
        pixels = cv2.resize(image[y : y + side, x : x + side], (size, size), interpolation=cv2.INTER_AREA)
        pixels = np.ascontiguousarray(np.rot90(pixels, int(rng.integers(4))))
    choice = rng.random()
    if choice < 0.35:
        pixels = as_rgb(views.grey(pixels))
    elif choice < 0.55:  # so that the colour alone does not identify a retina
        pixels = cv2.transform(as_rgb(views.grey(pixels)), np.diag(rng.uniform((0.9, 0.35, 0.1), (1.3, 0.7, 0.4))))
    elif choice < 0.7:
        pixels = np.ascontiguousarray(pixels[..., rng.permutation(3)])
    if rng.random() < 0.25:
        field = cv2.circle(
            np.zeros((size, size), np.uint8), (size // 2,) * 2, int(size * rng.uniform(0.34, 0.53)), 1, -1
        )
        pixels = pixels * field[..., None]
    return pixels


def _scattered_shapes(rng: Generator, size: int) -> Array:
    clouds = np.dstack([augment.smooth_noise(rng, (size, size), int(rng.integers(2, 40))) for _ in range(3)])
    pixels: Array = np.clip(rng.uniform(0, 255, 3) + rng.uniform(0, 50) * clouds, 0, 255).astype(np.uint8)
    for _ in range(int(augment.log_uniform(rng, 1, 80)) - 1):
        colour, (start, end) = rng.uniform(0, 255, 3).tolist(), rng.integers(0, size, (2, 2)).tolist()
        if rng.random() < 0.5:
            cv2.circle(pixels, start, int(augment.log_uniform(rng, 2, 50)), colour, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.line(pixels, start, end, colour, int(augment.log_uniform(rng, 1, 20)), cv2.LINE_AA)
    return pixels


def _warm_colour(rng: Generator) -> Array:
    return np.asarray(rng.uniform(110, 240) * np.array([1, rng.uniform(0.1, 0.75), rng.uniform(0.03, 0.35)]))


def drawn_fundus(rng: Generator, size: int, centre: Array, diameter: float) -> Array:
    """A diagram of a retina, in flat colours or shaded: a disc, perhaps a cup, and lines that leave it."""
    fine = 2
    side, middle, radius = fine * size, fine * centre, fine * diameter / 2
    ground = _warm_colour(rng) if rng.random() < 0.7 else np.full(3, rng.uniform(50, 200))
    pale = ground + rng.uniform(0.3, 1) * (np.array([255, 240, rng.uniform(100, 240)]) - ground)
    pixels = np.full((side, side, 3), ground, np.uint8)
    axes = 2 * radius * rng.uniform(0.92, 1.08, 2)
    cv2.ellipse(pixels, (tuple(middle), tuple(axes), 0), pale.tolist(), cv2.FILLED)
    if rng.random() < 0.65:
        cup = tuple(middle + rng.normal(0, 0.05 * radius, 2)), tuple(axes * rng.uniform(0.25, 0.8)), 0
        cv2.ellipse(pixels, cup, (pale + rng.uniform(0.4, 1) * (255 - pale)).tolist(), cv2.FILLED)
    count, along = int(rng.integers(0, 18)), np.linspace(0, 1, 40) ** 2 * max(side, 8 * radius)
    ink, even, wander = ground * rng.uniform(0.2, 0.7), rng.random() < 0.5, rng.choice([0, 0.03, 0.12])
    for line in range(count):
        start = 2 * np.pi * (line / count if even else rng.random())
        heading = start + rng.normal(0, 0.06) * along / radius + np.cumsum(rng.normal(0, wander, len(along)))
        path = middle + np.cumsum(np.diff(along, prepend=0) * [np.cos(heading), np.sin(heading)], axis=1).T
        cv2.polylines(
            pixels, [path.astype(np.int32)], False, ink.tolist(), max(1, int(radius * rng.uniform(0.04, 0.16)))
        )
    values = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32)
    if rng.random() < 0.5:
        values = augment.soften(values, max(0.4, diameter * rng.uniform(0.005, 0.03)))
        values += rng.uniform(0, 5) * augment.smooth_noise(rng, values.shape, int(rng.integers(8, size)))[..., None]
    return np.clip(values, 0, 255).astype(np.uint8)


def round_object(rng: Generator, size: int, centre: Array, diameter: float) -> Array:
    """A fruit, a ball or a lamp: round, warm, shaded, mottled or streaked, with a highlight where a disc would be."""
    y, x = np.indices((size, size), np.float32)
    reach = max(size * rng.uniform(0.3, 0.55), diameter * rng.uniform(1.5, 4))
    from_spot, from_middle = np.hypot(x - centre[0], y - centre[1]), np.hypot(x - size / 2, y - size / 2)
    coarse = rng.normal(size=(int(rng.integers(2, 40)), int(rng.integers(2, 60)))).astype(np.float32)
    streaks = cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)
    blush = np.clip(0.5 + 0.3 * augment.smooth_noise(rng, (size, size), 3) + rng.uniform(0, 0.25) * streaks, 0, 1)
    skin = _warm_colour(rng) * blush[..., None] + _warm_colour(rng) * (1 - blush[..., None])
    skin *= np.exp(-rng.uniform(0, 0.5) * (from_spot / reach) ** 2)[..., None]
    skin += rng.uniform(0, 8) * augment.smooth_noise(rng, (size, size), int(rng.integers(20, size)))[..., None]
    ragged = 1 + rng.uniform(0, 0.2) * augment.smooth_noise(rng, (size, size), int(2 * size / diameter) + 2)
    spot = rng.uniform(0.3, 1) * np.exp(-(np.abs(2 * from_spot / diameter * ragged) ** rng.uniform(1.5, 8)))
    skin += spot[..., None] * (np.array([255, rng.uniform(190, 255), rng.uniform(120, 255)]) - skin)
    body = augment.soften(from_middle < reach * (1 + 0.03 * augment.smooth_noise(rng, (size, size), 4)), 0.8)
    behind = (
        unrelated_image(rng, size) if rng.random() < 0.4 else np.full(3, rng.choice([0, 0, 255, rng.uniform(0, 255)]))
    )
    return np.asarray(np.clip(body[..., None] * skin + (1 - body[..., None]) * behind, 0, 255), np.uint8)
