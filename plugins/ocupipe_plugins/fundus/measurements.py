"""Computes the mask and the measurements from a disc and a cup, whether a method or a grader drew them."""

from __future__ import annotations

import math

import numpy as np

from ocupipe import Array, Disc, Ellipse, Eye, Finding, Measurement, Point
from ocupipe.geometry import paint, reach
from ocupipe_plugins.fundus.mask import FundusClass

_STEPS_PER_HOUR = 10


def fundus_finding(size: tuple[int, ...], disc: Disc, cup: Ellipse | None, confidence: float | None = None) -> Finding:
    shapes, mask = {"disc": disc.outline, "cup": cup}, fundus_mask(size, disc.outline, cup)
    measurements = cup_measurements(disc.outline, cup)
    return Finding("fundus", measurements, shapes, mask, confidence=confidence, apparent_eye=disc.apparent_eye)


def fundus_mask(size: tuple[int, ...], disc: Ellipse, cup: Ellipse | None) -> Array:
    mask = np.zeros(size[:2], np.uint8)
    paint(mask, disc, FundusClass.RIM)
    if cup:
        paint(mask, cup, FundusClass.CUP, over=FundusClass.RIM)
    return mask


def cup_measurements(disc: Ellipse, cup: Ellipse | None) -> list[Measurement]:
    """A disc without a cup has ratios of 0, and its rim reaches the centre."""
    height, width, area = (cup.height, cup.width, cup.area) if cup else (0, 0, 0)
    values = {
        "vcdr": min(height / disc.height, 1),
        "hcdr": min(width / disc.width, 1),
        "area_cdr": min(area / disc.area, 1),
        "disc_height_px": disc.height,
        "disc_width_px": disc.width,
        "cup_height_px": height,
        "cup_width_px": width,
    } | _rim_values(disc, cup)
    return [Measurement(name, value) for name, value in values.items()]


def disc_fovea_ratio(disc: Ellipse, fovea: Point | None) -> float | None:
    """The disc's diameter over the distance from its centre to the fovea. None for a fovea within the disc."""
    distance = math.dist((disc.x, disc.y), (fovea.x, fovea.y)) if fovea else 0
    return disc.diameter / distance if distance > disc.minor / 2 else None


def side_by_fovea(disc: Ellipse, fovea: Point | None) -> Eye | None:
    """The fovea lies temporal to the disc. One that lies above or below it tells nothing."""
    if fovea is None or abs(fovea.x - disc.x) < abs(fovea.y - disc.y):
        return None
    return "OD" if fovea.x < disc.x else "OS"


def _rim_values(disc: Ellipse, cup: Ellipse | None) -> dict[str, float | None]:
    """The rim along rays from the disc's centre. Hours are as the image shows them: 12 is up, 3 is right."""
    hours = np.arange(1, 12 * _STEPS_PER_HOUR + 1) / _STEPS_PER_HOUR
    dx, dy = np.sin(hours * np.pi / 6), -np.cos(hours * np.pi / 6)
    radii = reach(disc, disc, dx, dy)
    widths = np.maximum(radii - reach(cup, disc, dx, dy), 0) if cup else radii
    ratios = widths / (2 * radii)
    vertical = np.abs((hours + 3) % 6 - 3) <= 1 + 1e-9
    return {f"rim_{hour:02}_px": widths[hour * _STEPS_PER_HOUR - 1] for hour in range(1, 13)} | {
        "narrowest_rim_ratio": ratios.min(),
        "narrowest_rim_hour": hours[ratios.argmin()] if cup else None,
        "narrowest_vertical_rim_ratio": ratios[vertical].min(),
    }
