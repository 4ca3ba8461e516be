"""Imitations of what goes wrong in fundus photography. Each takes and gives (rows, columns, 3) uint8 RGB."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse
from ocupipe_plugins.networks import augment
from ocupipe_plugins.networks.negative_samples import as_rgb


def blend(pixels: Array, weight: Array, other: Array) -> Array:
    weight = weight[..., None]
    return np.asarray(np.clip(pixels + weight * (np.asarray(other, np.float32) - pixels) + 0.5, 0, 255), np.uint8)


def add_glare(rng: Generator, pixels: Array, near: Ellipse) -> tuple[Array, Array]:
    """Add the reflection of a lamp, a window or the lens's rim at `near`. Also return the pixels that it covers."""
    shape = np.zeros(pixels.shape[:2], np.uint8)
    turn = rng.uniform(0, 2 * np.pi)
    centre = np.array([near.x, near.y]) + near.diameter * rng.uniform(0, 0.85) * np.array([np.cos(turn), np.sin(turn)])
    axes = near.diameter * augment.log_uniform(rng, 0.1, 0.7) * np.exp(rng.normal(0, 0.2, 2))
    box, choice = (tuple(centre), tuple(axes), rng.choice([0, rng.uniform(0, 180)])), rng.random()
    if choice < 0.4:
        cv2.ellipse(shape, box, 255, cv2.FILLED)
    elif choice < 0.7:
        corners = cv2.boxPoints(box)
        cv2.fillConvexPoly(shape, corners.astype(np.int32), 255)
        if rng.random() < 0.5:  # the bars of a window
            middles = ((corners + np.roll(corners, 1, 0)) / 2).astype(np.int32)
            cv2.polylines(shape, [middles[::2].copy(), middles[1::2].copy()], False, 0, max(1, int(axes[0] / 12)))
    elif choice < 0.85:
        start, width = rng.uniform(0, 360), max(1, int(axes[0] * rng.uniform(0.15, 0.4)))
        middle, radii = centre.astype(int).tolist(), axes.astype(int).tolist()
        cv2.ellipse(shape, middle, radii, 0, start, start + rng.uniform(60, 360), 255, width)
    else:
        for spot in rng.normal(centre, axes / 2, (rng.integers(2, 7), 2)):
            cv2.circle(shape, spot.astype(int), max(1, int(axes[0] * rng.uniform(0.12, 0.3))), 255, cv2.FILLED)
    weight = augment.soften(shape / 255, max(0.4, float(axes.min()) * augment.log_uniform(rng, 0.01, 0.2)))
    tint, strength = 255 * rng.uniform((0.85, 0.9, 0.75), 1), rng.uniform(0.4, 1)
    if rng.random() < 0.4:
        return blend(pixels, strength * weight, pixels + 0.8 * tint), weight > 0.4
    return blend(pixels, strength * weight, tint), weight > 0.4


def add_surround(rng: Generator, pixels: Array, through: Array, outwards: float) -> tuple[Array, Array]:
    """Add a camera's mask or a page's margin beyond the point `through`. Also return the pixels that it hides."""
    y, x = np.indices(pixels.shape[:2], np.float32)
    normal = np.array([np.cos(outwards), np.sin(outwards)])
    radius = len(pixels) * (augment.log_uniform(rng, 1, 4) if rng.random() < 0.5 else 1000)
    middle = through - radius * normal
    hidden = np.hypot(x - middle[0], y - middle[1]) > radius
    shade = rng.choice([0, 0, rng.uniform(0, 50), rng.uniform(0, 50), rng.uniform(50, 255), 255])
    colour = rng.uniform(0, 255, 3) if rng.random() < 0.1 else np.full(3, shade)
    return blend(pixels, augment.soften(hidden, augment.log_uniform(rng, 0.4, 2.5)), colour), hidden


def darken_disc(rng: Generator, pixels: Array, disc: Array) -> Array:
    """The disc as a scanning laser, autofluorescence or a negative shows it: darker than the retina."""
    if rng.random() < 0.7:
        pixels = as_rgb(np.ascontiguousarray(pixels[..., rng.integers(2)]))
    elif rng.random() < 0.5:  # two lasers, in false colour
        pixels = cv2.transform(pixels, np.diag([rng.uniform(0.5, 1), rng.uniform(1, 1.5), 0.1]))
    if rng.random() < 0.2:
        return 255 - pixels
    reach = float(np.sqrt(disc.sum()))
    level = np.median(pixels[~disc], axis=0) * rng.uniform(0.1, 0.65)
    relief = (pixels / np.maximum(pixels[disc].mean(axis=0), 1) + 0.01) ** rng.uniform(-0.5, 2.5)
    return blend(
        pixels, augment.soften(disc, max(0.5, reach * rng.uniform(0.01, 0.08))), level * np.minimum(relief, 1.6)
    )


def shade_over(rng: Generator, pixels: Array, disc: Ellipse) -> Array:
    """The shadow of a small pupil, a lash or a floater, where the disc was."""
    shadow = np.zeros(pixels.shape[:2], np.uint8)
    axes = disc.major * rng.uniform(1.4, 2.4, 2)
    cv2.ellipse(shadow, ((disc.x, disc.y), tuple(axes), rng.uniform(0, 180)), 1, cv2.FILLED)
    colour = np.percentile(pixels.reshape(-1, 3)[::7], rng.uniform(3, 50), axis=0) * rng.uniform(0.2, 1)
    return blend(pixels, augment.soften(shadow, max(0.5, disc.major * rng.uniform(0.02, 0.1))), colour)


def add_lesion(rng: Generator, pixels: Array, where: Ellipse) -> Array:
    """A pale patch of a disc's size, as a scar, an exudate or a flare is."""
    y, x = np.indices(pixels.shape[:2], np.float32)
    ragged = 1 + rng.uniform(0, 0.25) * augment.smooth_noise(rng, pixels.shape, int(rng.integers(3, 12)))
    patch = np.hypot(x - where.x, y - where.y) * ragged < where.diameter * rng.uniform(0.3, 0.6)
    weight = rng.uniform(0.25, 0.9) * augment.soften(patch, max(0.5, where.diameter * rng.uniform(0.01, 0.15)))
    return blend(pixels, weight, np.array([255, rng.uniform(180, 250), rng.uniform(80, 220)]))


def veil(rng: Generator, pixels: Array, strength: float) -> Array:
    """Light scattered by a cataract or a smeared lens: uneven, and grey, blue or brown."""
    colour = rng.uniform(0.5, 1) * pixels.max() * np.array([1, rng.uniform(0.65, 1.05), rng.uniform(0.35, 1.15)])
    weight = strength * np.exp(0.15 * augment.smooth_noise(rng, pixels.shape, 3))
    return blend(pixels, np.minimum(weight, 0.95), colour)
