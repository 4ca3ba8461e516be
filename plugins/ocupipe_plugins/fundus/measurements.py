"""From the outlines of disc and cup to what a clinic reads."""

from __future__ import annotations

import numpy as np

from ocupipe import Array, Disc, Ellipse, Finding, Measurement
from ocupipe.geometry import paint, unit_coordinates
from ocupipe.values import FundusClass

NO_CUP = "No optic cup can be made out within the disc."
_STEPS_PER_HOUR = 10


def fundus_finding(shape: tuple[int, ...], disc: Disc, cup: Ellipse, confidence: float) -> Finding:
    outline = disc.outline
    mask, cup_mask = np.zeros(shape[:2], np.uint8), np.zeros(shape[:2], np.uint8)
    paint(mask, outline, FundusClass.RIM)
    paint(cup_mask, cup, 1)
    mask += mask & cup_mask
    values = {
        "vcdr": min(cup.height / outline.height, 1),
        "hcdr": min(cup.width / outline.width, 1),
        "area_cdr": min(cup.area / outline.area, 1),
        "disc_height_px": outline.height,
        "disc_width_px": outline.width,
        "cup_height_px": cup.height,
        "cup_width_px": cup.width,
    } | rim_values(outline, cup)
    measurements = [Measurement(name, value) for name, value in values.items()]
    shapes = {"disc": outline, "cup": cup}
    return Finding("fundus", measurements, shapes, mask, confidence=confidence, apparent_eye=disc.apparent_eye)


def rim_values(disc: Ellipse, cup: Ellipse) -> dict[str, float]:
    """The rim along rays from the disc's centre. Hours are as the picture shows them: 12 is up, 3 is right."""
    hours = np.arange(1, 12 * _STEPS_PER_HOUR + 1) / _STEPS_PER_HOUR
    dx, dy = np.sin(hours * np.pi / 6), -np.cos(hours * np.pi / 6)
    radii = _reach(disc, disc, dx, dy)
    widths = np.maximum(radii - _reach(cup, disc, dx, dy), 0)
    ratios = widths / (2 * radii)
    vertical = np.abs((hours + 3) % 6 - 3) <= 1 + 1e-9
    return {f"rim_{hour:02}_px": widths[hour * _STEPS_PER_HOUR - 1] for hour in range(1, 13)} | {
        "narrowest_rim_ratio": ratios.min(),
        "narrowest_rim_hour": hours[ratios.argmin()],
        "narrowest_vertical_rim_ratio": ratios[vertical].min(),
    }


def _reach(ellipse: Ellipse, origin: Ellipse, dx: Array, dy: Array) -> Array:
    """How far each ray from the origin's centre runs until it leaves the ellipse; 0 if it misses it."""
    u, v = unit_coordinates(ellipse, np.array(origin.x), np.array(origin.y))
    du, dv = unit_coordinates(ellipse, ellipse.x + dx, ellipse.y + dy)
    square, middle = du**2 + dv**2, u * du + v * dv
    discriminant = middle**2 - square * (u**2 + v**2 - 1)
    far = (np.sqrt(np.maximum(discriminant, 0)) - middle) / square
    return np.where(discriminant > 0, np.maximum(far, 0), 0)
