"""Gives a labelled disc another cup. The public sets have few that are tiny, absent, very large or notched."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse
from ocupipe.geometry import moment_ellipse, unit_coordinates
from ocupipe_plugins.fundus.artefacts import blend
from ocupipe_plugins.fundus.mask import FundusClass
from ocupipe_plugins.networks import augment

RIM_OR_OUTSIDE = 5
"""A mask value for the halo of a swollen disc, whose margin nobody could draw."""
_RAYS = 72


def _grid(mask: Array) -> tuple[Array, Array]:
    x, y = np.meshgrid(*(np.arange(size, dtype=np.float32) for size in mask.shape[::-1]))
    return x, y


def _warped(pixels: Array, mask: Array, across: Array, down: Array) -> tuple[Array, Array]:
    across, down = across.astype(np.float32), down.astype(np.float32)
    return (
        cv2.remap(pixels, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        cv2.remap(mask, across, down, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE),
    )


def swell_or_shrink(rng: Generator, pixels: Array, mask: Array, disc: Ellipse) -> tuple[Array, Array]:
    """Swell or shrink the middle of the disc, and bend the whole a little. The disc keeps its size."""
    x, y = _grid(mask)
    u, v = unit_coordinates(disc, x, y)
    pull = rng.uniform(-0.33, 0.35) * np.maximum(1 - u * u - v * v, 0)
    across, down = (
        place + pull * (place - centre) + 0.012 * disc.diameter * augment.smooth_noise(rng, mask.shape, 8)
        for place, centre in ((x, disc.x), (y, disc.y))
    )
    return _warped(pixels, mask, across, down)


def thin_rim(rng: Generator, pixels: Array, mask: Array, disc: Ellipse) -> tuple[Array, Array]:
    """Push the cup's edge towards the disc's: in a notch, mostly above or below, or all round."""
    cup = moment_ellipse(mask == FundusClass.CUP)
    if cup is None:
        return pixels, mask
    reach = int(disc.major)
    rays = cv2.warpPolar(mask, (reach, _RAYS), (cup.x, cup.y), reach, cv2.INTER_NEAREST | cv2.WARP_FILL_OUTLIERS)
    turns = np.arange(_RAYS) * 2 * np.pi / _RAYS
    inner, outer = (rays == FundusClass.CUP).sum(axis=1) + 1.0, (rays > 0).sum(axis=1) + 2.0
    if rng.random() < 0.55:
        where = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.45)
        push = rng.uniform(0.5, 0.85) * np.exp((np.cos(turns - where) - 1) / rng.uniform(0.25, 0.6) ** 2)
    else:
        push = rng.uniform(0.2, 0.6) * (1 - rng.uniform(0, 0.5) * np.cos(turns) ** 2)
    moved = np.minimum(inner + push * (outer - inner), 1.7 * inner)
    x, y = _grid(mask)
    distance, turn = np.hypot(x - cup.x, y - cup.y) + 1e-3, np.arctan2(y - cup.y, x - cup.x)
    inner, outer, moved = (np.interp(turn, turns, radii, period=2 * np.pi) for radii in (inner, outer, moved))
    shift = (inner - moved) * np.clip(np.minimum(distance / moved, (outer - distance) / (outer - moved)), 0, 1)
    across, down = (augment.soften(shift * way / distance, 2.5) for way in (x - cup.x, y - cup.y))
    return _warped(pixels, mask, x + across, y + down)


def _without_vessels(pixels: Array, diameter: float) -> Array:
    width = int(0.11 * diameter) | 1
    closed = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, np.ones((width, width), np.uint8))
    return np.asarray(augment.soften(closed, 0.015 * diameter) + 1)


def _spread(values: Array, known: Array, sigma: float) -> Array:
    """Extend the values smoothly from where they are `known` to the other pixels."""
    size, small = known.shape[::-1], (known.shape[1] // 4, known.shape[0] // 4)
    total, weight = (
        augment.soften(cv2.resize(part.astype(np.float32), small, interpolation=cv2.INTER_AREA), sigma / 4)
        for part in (values * known[..., None], known)
    )
    return np.asarray(cv2.resize((total + 1e-4 * values[known].mean(axis=0)) / (weight[..., None] + 1e-4), size))


def fill_cup(rng: Generator, pixels: Array, mask: Array, disc: Ellipse, left: float) -> tuple[Array, Array]:
    """Grow the rim over the cup until the share `left` of its width remains. The vessels stay as they are."""
    cup = moment_ellipse(mask == FundusClass.CUP)
    if cup is None:
        return pixels, mask
    ground = _without_vessels(pixels, disc.diameter)
    pale = augment.soften(mask == FundusClass.CUP, 0.05 * disc.diameter)
    rim = (mask == FundusClass.RIM) & (pale < 0.15)
    if not rim.any():
        return pixels, mask
    weight = np.clip(4 * pale, 0, 1) * augment.soften(mask > 0, 2) * rng.uniform(0.88, 1)
    pallor = weight[..., None] * (ground - _spread(ground, rim, 0.16 * disc.diameter))
    filled, mask, kept = ground - pallor, np.minimum(mask, FundusClass.RIM).astype(np.uint8), mask
    if left:
        x, y = _grid(mask)
        pallor, kept = _warped(pallor, kept, cup.x + (x - cup.x) / left, cup.y + (y - cup.y) / left)
        filled, mask[(kept == FundusClass.CUP) & (mask > 0)] = filled + rng.uniform(0.8, 1.1) * pallor, FundusClass.CUP
    return np.clip(pixels * filled / ground + 0.5, 0, 255).astype(np.uint8), mask


def swell_disc(rng: Generator, pixels: Array, mask: Array, disc: Ellipse) -> tuple[Array, Array]:
    """Oedema: no cup, and a disc of one colour that spills over its margin and fades into the retina."""
    inside, radius = mask > 0, np.hypot(*unit_coordinates(disc, *_grid(mask)))
    if rng.random() < 0.5:
        pixels, mask = fill_cup(rng, pixels, mask, disc, 0)
    choice, reach = rng.random(), rng.uniform(0.9, 1.35)
    if choice < 0.4:
        ground = _without_vessels(pixels, disc.diameter)
    elif choice < 0.7:
        ground = augment.soften(cv2.medianBlur(pixels, int(disc.diameter * rng.uniform(0.1, 0.2)) | 1), 1) + 1
    else:
        ground = augment.soften(pixels, disc.diameter * rng.uniform(0.03, 0.07)) + 1
    halo = augment.soften(radius < reach, disc.diameter * augment.log_uniform(rng, 0.02, 0.14))
    colour = ground[inside].mean(axis=0) * rng.uniform(0.9, 1.1) * (1, rng.uniform(0.8, 1.05), rng.uniform(0.8, 1.1))
    smooth = _spread(ground, ~inside, disc.diameter * rng.uniform(0.06, 0.14))
    vessels = 1 + (pixels / ground - 1) * rng.uniform(0.5, 1.1)
    tissue = smooth + rng.uniform(0.7, 1) * halo[..., None] * (colour - smooth)
    swollen = tissue * vessels
    if rng.random() < 0.4:  # flushed vessels, which may be redder than the disc
        flush = np.clip((1 - vessels[..., 1:2]) * rng.uniform(3, 9), 0, 1)
        swollen = tissue + flush * (np.dstack([pixels[..., 0], np.minimum(pixels, tissue)[..., 1:]]) - tissue)
    mask = np.where(inside, FundusClass.RIM, np.where(radius < reach + 0.1, RIM_OR_OUTSIDE, 0)).astype(np.uint8)
    return blend(pixels, rng.uniform(0.88, 1) * np.clip((reach + 0.4 - radius) / 0.3, 0, 1), swollen), mask
