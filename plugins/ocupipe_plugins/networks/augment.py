"""Random changes that make one camera's picture look like another's."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from ocupipe.geometry import unit_coordinates
from ocupipe.values import Array, Ellipse, IrClass

UNKNOWN = int(IrClass.UNKNOWN)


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
) -> View:
    """A view of `size` (columns, rows) round `centre`: zoomed, turned, a little stretched and perhaps mirrored."""
    angle, stretch, mirrored = np.radians(rng.normal(0, turn / 2)), np.exp(rng.normal(0, 0.03)), rng.random() < 0.5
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


def reshape_cup(rng: Generator, pixels: Array, mask: Array, disc: Ellipse) -> tuple[Array, Array]:
    """Swell or shrink the middle of the disc, and bend the whole a little. The disc keeps its size."""
    x, y = np.meshgrid(*(np.arange(size, dtype=np.float32) for size in mask.shape[::-1]))
    u, v = unit_coordinates(disc, x, y)
    pull = rng.uniform(-0.3, 0.25) * np.maximum(1 - u * u - v * v, 0)
    across, down = (
        (place + pull * (place - centre) + 0.015 * disc.diameter * smooth_noise(rng, mask.shape, 8)).astype(np.float32)
        for place, centre in ((x, disc.x), (y, disc.y))
    )
    return (
        cv2.remap(pixels, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        cv2.remap(mask, across, down, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE),
    )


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


def resize_pupil(rng: Generator, plane: Array, mask: Array, diameter: float) -> tuple[Array, Array]:
    """Widen or narrow the pupil by stretching the iris, as drops or a bright room would."""
    rows, columns = np.nonzero(mask == IrClass.PUPIL)
    if not len(rows):
        return plane, mask
    x, y, radius, rim = columns.mean(), rows.mean(), np.sqrt(len(rows) / np.pi), 0.46 * diameter
    grid_y, grid_x = np.indices(mask.shape, np.float32)
    distance = np.hypot(grid_x - x, grid_y - y) + 1e-6
    wanted = rng.uniform(0.16, 0.78) * diameter / 2
    ratio = np.interp(distance, [0, wanted, rim, 1e4], [0, min(radius, 0.9 * rim), rim, 1e4]) / distance
    source_x, source_y = (x + (grid_x - x) * ratio).astype(np.float32), (y + (grid_y - y) * ratio).astype(np.float32)
    moved = cv2.remap(mask, source_x, source_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    # The lids stay where they are.
    follows = np.isin(mask, (IrClass.IRIS, IrClass.PUPIL)) & np.isin(moved, (IrClass.IRIS, IrClass.PUPIL))
    stretched = cv2.remap(plane, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.where(follows, stretched, plane), np.where(follows, moved, mask)


def lower_lid(plane: Array, mask: Array, share: float) -> tuple[Array, Array]:
    """Draw the upper lid down over `share` of the visible iris's height; at 1 the eye is shut."""
    iris = np.isin(mask, (IrClass.IRIS, IrClass.PUPIL))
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
