"""From outlines to the masks and measurements that a clinic reads, whether a method drew them or a reviewer."""

from __future__ import annotations

import numpy as np

from ocupipe.geometry import paint, unit_coordinates
from ocupipe.values import Array, Disc, EdgeMaps, Ellipse, Finding, FundusClass, IrClass, Lid, Measurement

_STEPS_PER_HOUR = 10


def fundus_finding(shape: tuple[int, ...], disc: Disc, cup: Ellipse, confidence: float | None = None) -> Finding:
    outline = disc.outline
    mask = np.zeros(shape[:2], np.uint8)
    paint(mask, outline, FundusClass.RIM)
    paint(mask, cup, FundusClass.CUP, over=FundusClass.RIM)
    values = {
        "vcdr": min(cup.height / outline.height, 1),
        "hcdr": min(cup.width / outline.width, 1),
        "area_cdr": min(cup.area / outline.area, 1),
        "disc_height_px": outline.height,
        "disc_width_px": outline.width,
        "cup_height_px": cup.height,
        "cup_width_px": cup.width,
    } | _rim_values(outline, cup)
    measurements = [Measurement(name, value) for name, value in values.items()]
    shapes = {"disc": outline, "cup": cup}
    return Finding("fundus", measurements, shapes, mask, confidence=confidence, apparent_eye=disc.apparent_eye)


def infrared_finding(
    opening: Array,
    pupil: Ellipse,
    iris: Ellipse,
    lids: tuple[Lid | None, Lid | None],
    confidence: float | None = None,
    edges: EdgeMaps | None = None,
) -> Finding:
    """`opening` is a boolean image of what lies between the `lids`, the upper and the lower."""
    mask = np.full(opening.shape, IrClass.SCLERA, np.uint8)
    paint(mask, iris, IrClass.IRIS)
    paint(mask, pupil, IrClass.PUPIL)
    mask *= opening
    top, bottom = (lid.y_at(pupil.x) if lid else None for lid in lids)
    values = {
        "pupil_diameter_px": pupil.major,
        "iris_diameter_px": iris.major,
        "pupil_iris_ratio": pupil.major / iris.major,
        "pupil_decentration_px": np.hypot(pupil.x - iris.x, pupil.y - iris.y),
        "iris_visible_share": min(np.count_nonzero(mask == IrClass.IRIS.value) / max(iris.area - pupil.area, 1), 1),
        "fissure_height_px": None if top is None or bottom is None else bottom - top,
        "mrd1_from_pupil_px": None if top is None else pupil.y - top,
        "mrd2_from_pupil_px": None if bottom is None else bottom - pupil.y,
    }
    shapes = {"pupil": pupil, "iris": iris, "upper_lid": lids[0], "lower_lid": lids[1]}
    return Finding("ir", [Measurement(*named) for named in values.items()], shapes, mask, edges, confidence)


def _rim_values(disc: Ellipse, cup: Ellipse) -> dict[str, float]:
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
