"""Augmentations that make one eye look like another."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array
from ocupipe_plugins.infrared.mask import IrClass, within_limbus
from ocupipe_plugins.networks.augment import smooth_noise, soften
from ocupipe_plugins.networks.tasks import Source


def add_glints(rng: Generator, plane: Array, centre: tuple[float, float], diameter: float) -> Array:
    """Reflections of the lamps on the cornea, and now and then a larger one from spectacles."""
    glare = np.zeros(plane.shape, np.uint8)
    for _ in range(rng.integers(1, 5)):
        large = rng.random() < 0.15
        x, y = rng.normal(centre, diameter * (0.45 if large else 0.16))
        axes = diameter * (rng.uniform(0.08, 0.3, 2) if large else rng.uniform(0.02, 0.07) * rng.uniform(0.8, 1.2, 2))
        cv2.ellipse(glare, ((x, y), tuple(axes), rng.uniform(0, 180)), 255, cv2.FILLED)
    return cv2.add(plane, cv2.GaussianBlur(glare, (0, 0), rng.uniform(0.5, 1.5)))


def relight_pupil(rng: Generator, plane: Array, mask: Array) -> Array:
    """A pupil that is grey with cataract, or bright as under a lamp on the camera's axis."""
    pupil = soften(mask == IrClass.PUPIL, 1.0)
    glow = rng.uniform(20, 220) * (1 + 0.08 * smooth_noise(rng, plane.shape, 8))
    return np.clip(plane + pupil * glow, 0, 255).astype(np.uint8)


def blacken_iris(rng: Generator, source: Source) -> Array:
    """An iris in which the pupil can hardly be seen, or not at all."""
    plane, iris = source.pixels.astype(np.float32), source.region
    inside = within_limbus(source.mask)
    darkened = rng.uniform(0.5, 1.2) * np.percentile(plane[inside], 3) + rng.uniform(0, 0.1) * plane
    plane += soften(inside, iris.diameter * rng.uniform(0.005, 0.025)) * (darkened - plane)
    blackened = np.clip(plane, 0, 255).astype(np.uint8)
    return add_glints(rng, blackened, (iris.x, iris.y), iris.diameter) if rng.random() < 0.6 else blackened


def resize_pupil(
    rng: Generator, plane: Array, mask: Array, diameter: float, shares: tuple[float, float] = (0.16, 0.78)
) -> tuple[Array, Array]:
    """Widen or narrow the pupil by stretching the iris, as drops or a bright room would."""
    rows, columns = np.nonzero(mask == IrClass.PUPIL)
    if not len(rows):
        return plane, mask
    x, y, radius, rim = columns.mean(), rows.mean(), np.sqrt(len(rows) / np.pi), 0.46 * diameter
    grid_y, grid_x = np.indices(mask.shape, np.float32)
    distance = np.hypot(grid_x - x, grid_y - y) + 1e-6
    wanted = rng.uniform(*shares) * diameter / 2
    ratio = np.interp(distance, [0, wanted, rim, 1e4], [0, min(radius, 0.9 * rim), rim, 1e4]) / distance
    source_x, source_y = (x + (grid_x - x) * ratio).astype(np.float32), (y + (grid_y - y) * ratio).astype(np.float32)
    moved = cv2.remap(mask, source_x, source_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    # The lids stay where they are.
    follows = within_limbus(mask) & within_limbus(moved)
    stretched = cv2.remap(plane, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.where(follows, stretched, plane), np.where(follows, moved, mask)


def lower_lid(plane: Array, mask: Array, share: float) -> tuple[Array, Array]:
    """Draw the upper lid down over `share` of the visible iris's height; at 1 the eye is shut."""
    iris = within_limbus(mask)
    rows, columns = np.nonzero(iris)
    across = (np.arange(mask.shape[1]) - columns.mean()) / max(np.ptp(columns), 1)
    opening = iris | (mask == IrClass.SCLERA)
    margin = np.minimum(rows.min() + np.ptp(rows) * 0.45 * across**2, rows.max())
    margin = np.where(opening.any(axis=0), np.minimum(margin, opening.argmax(axis=0)), margin)
    margin = cv2.blur(margin[None].astype(np.float32), (15, 1))[0] - 2
    lowered = margin + share * np.maximum(rows.max() + 2 - np.ptp(rows) * 0.12 * across**2 - margin, 0)
    grid_x, grid_y = np.meshgrid(*(np.arange(size, dtype=np.float32) for size in mask.shape[::-1]))
    lid = grid_y <= lowered
    # The lashes move with the margin; the skin behind them stretches.
    depth = lowered - grid_y
    source_y = margin - depth + (lowered - margin) * np.clip((depth - 12) / np.maximum(lowered - 12, 1), 0, 1)
    drawn = cv2.remap(plane, grid_x, source_y.astype(np.float32), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.where(lid, drawn, plane), np.where(lid, IrClass.SKIN, mask).astype(np.uint8)


def vary_eye(rng: Generator, source: Source) -> tuple[Array, Array]:
    """An infrared eye with another pupil, lid height and reflections."""
    plane, mask, iris = source.pixels, source.mask, source.region
    if rng.random() < 0.25:
        plane, mask = resize_pupil(rng, plane, mask, iris.diameter)
    if rng.random() < 0.12:
        plane = relight_pupil(rng, plane, mask)
    if rng.random() < 0.25:  # darker irises: the labelled sets' are mostly pale under their lamps
        inside = within_limbus(mask)
        plane = (plane * (1 - rng.uniform(0, 0.5) * soften(inside, iris.diameter / 70))).astype(np.uint8)
    if rng.random() < 0.4:
        plane = add_glints(rng, plane, (iris.x, iris.y), iris.diameter)
    if rng.random() < 0.1:
        plane, mask = lower_lid(plane, mask, min(rng.uniform(0.1, 1.2), 1))
    return plane, mask
