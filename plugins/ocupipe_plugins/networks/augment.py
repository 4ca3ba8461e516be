"""Augmentations that make one camera's image look like another's."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from ocupipe import Array

UNKNOWN = 255
"""The mask value of a pixel without a label."""


@dataclass(frozen=True)
class View:
    pixels: Array
    mask: Array
    covered: Array
    mirrored: bool


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def reframe(
    rng: Generator,
    pixels: Array,
    mask: Array,
    centre: tuple[float, float],
    zoom: float,
    size: tuple[int, int],
    turn: float = 12,
    quarters: int = 0,
) -> View:
    """A view of `size` (columns, rows) around `centre`: zoomed, turned, a little stretched and perhaps mirrored.

    It is turned by about `turn` degrees either way, from a whole number of `quarters` of a circle.
    """
    angle, stretch = np.radians(90 * quarters + rng.normal(0, turn / 2)), np.exp(rng.normal(0, 0.03))
    mirrored = rng.random() < 0.5
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = linear @ np.diag([zoom * stretch * (-1 if mirrored else 1), zoom / stretch])
    matrix = np.column_stack([linear, (np.array(size) - 1) / 2 - linear @ centre])
    if zoom < 0.8:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.33 / zoom)
    inside = np.ones(mask.shape, np.uint8)
    return View(
        cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE),
        cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST, borderValue=(UNKNOWN,)),
        cv2.warpAffine(inside, matrix, size, flags=cv2.INTER_NEAREST).astype(bool),
        mirrored,
    )


def box(shape: tuple[int, ...], left: float, top: float, right: float, bottom: float) -> Array:
    x, y = np.arange(shape[1]), np.arange(shape[0])
    return np.outer((y >= top) & (y < bottom), (x >= left) & (x < right))


def smooth_noise(rng: Generator, shape: tuple[int, ...], cells: int) -> Array:
    coarse = rng.normal(size=(cells, cells)).astype(np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def soften(weights: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(weights.astype(np.float32), (0, 0), sigma)


def recolour(rng: Generator, rgb: Array) -> Array:
    """Another sensor's colours, or a red-free or grey export."""
    choice = rng.random()
    if choice < 0.06:
        plane = rgb[..., 1] if choice < 0.04 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return cv2.cvtColor(np.ascontiguousarray(plane), cv2.COLOR_GRAY2RGB)
    if choice < 0.4:
        return rgb
    saturation = rng.uniform(0.6, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3 + rng.normal(0, 0.05, (3, 3))
    curves = 255 * np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.18, 3))
    mixed = cv2.transform(rgb, np.exp(rng.normal(0, 0.1, (3, 1))) * mixing)
    return cv2.LUT(mixed, curves.astype(np.uint8)[None])


def posterise(rng: Generator, rgb: Array) -> Array:
    """As in a file with a palette, which spends only a few of its colours on the disc."""
    return np.asarray(Image.fromarray(rgb).quantize(int(log_uniform(rng, 10, 64))).convert("RGB"))


def relight(rng: Generator, pixels: Array, strength: float = 1.0) -> Array:
    """Another exposure, tone curve, haze and fall of light."""
    light = np.exp(strength * rng.uniform(0, 0.16) * smooth_noise(rng, pixels.shape, 3))
    curve = np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(np.exp(rng.normal(0, 0.2 * strength)))
    values = curve[pixels] * (light if pixels.ndim == 2 else light[..., None])
    values *= np.exp(rng.normal(-0.06, 0.16) * strength)
    if rng.random() < 0.2:
        haze = rng.uniform(0, min(0.45 * strength, 0.75))
        values = (1 - haze) * values + haze * rng.uniform(0.3, 0.9)
    return np.asarray(np.clip(values * 255 + 0.5, 0, 255), np.uint8)


def degrade(rng: Generator, pixels: Array, blur: float = 1.6) -> Array:
    """Another lens, sensor and file format."""
    choice = rng.random()
    if choice < 0.25:
        pixels = cv2.GaussianBlur(pixels, (0, 0), log_uniform(rng, 0.5, blur))
    elif choice < 0.4:
        amount = rng.uniform(0.3, 1.5)
        pixels = cv2.addWeighted(pixels, 1 + amount, cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 4)), -amount, 0)
    if rng.random() < 0.25:
        noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 0.12) * pixels.std()
        pixels = np.clip(pixels + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
    return pixels


def blot_out(rng: Generator, pixels: Array, region: Array) -> Array:
    """Cover a region by painting its surroundings into it, or with their colour, or with a patch from beside it."""
    reach = max(3, int(np.sqrt(region.sum()) * rng.uniform(0.1, 0.7)))
    grown = cv2.dilate(region.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach)))
    if rng.random() < 0.35:
        return cv2.inpaint(pixels, grown, 2, cv2.INPAINT_TELEA)
    ring = cv2.dilate(grown, np.ones((7, 7), np.uint8)) > grown
    cover = np.broadcast_to(np.median(pixels[ring], axis=0) if ring.any() else 0, pixels.shape)
    if rng.random() < 0.4 and region.mean() < 0.05:
        cover = np.roll(pixels, int(rng.choice([-1, 1]) * 2 * np.sqrt(grown.sum())), axis=int(rng.integers(2)))
    weight = soften(grown, rng.uniform(0.3, 0.3 + reach / 6))
    weight = weight if pixels.ndim == 2 else weight[..., None]
    return np.asarray(weight * cover + (1 - weight) * pixels, np.uint8)
