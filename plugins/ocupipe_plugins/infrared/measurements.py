"""Computes the mask and the measurements from the eye's shapes, whether a method or a grader drew them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ocupipe import Array, EdgeMaps, Ellipse, Finding, Lid, Measurement, Photo, Point, Setup
from ocupipe.geometry import paint
from ocupipe_plugins.infrared.corneal_reflex import single_reflex
from ocupipe_plugins.infrared.mask import IrClass
from ocupipe_plugins.infrared.quantities import measurements_of
from ocupipe_plugins.networks import views


def grey_of(photo: Photo) -> Array:
    return photo.remember(views.grey, lambda: views.grey(photo.pixels))


def infrared_finding(
    photo: Photo,
    opening: Array,
    pupil: Ellipse,
    iris: Ellipse,
    lids: tuple[Lid | None, Lid | None],
    confidence: float | None = None,
    edges: EdgeMaps | None = None,
) -> Finding:
    """`opening` is a boolean image of what lies between the `lids`, the upper and the lower."""
    mask = infrared_mask(opening, pupil, iris)
    reflex = single_reflex(grey_of(photo), pupil, iris, mask)
    shapes = {"pupil": pupil, "iris": iris, "upper_lid": lids[0], "lower_lid": lids[1], "reflex": reflex}
    return Finding(
        "ir", eye_measurements(pupil, iris, lids, reflex, mask, photo.setup), shapes, mask, edges, confidence
    )


def infrared_mask(opening: Array, pupil: Ellipse, iris: Ellipse) -> Array:
    mask = np.full(opening.shape, IrClass.SCLERA, np.uint8)
    paint(mask, iris, IrClass.IRIS)
    paint(mask, pupil, IrClass.PUPIL)
    mask *= opening.view(np.uint8)
    return mask


def opening_between(lids: Sequence[Lid | None], size: tuple[int, ...]) -> Array:
    """Return the pixels between the upper and the lower lid.

    Each lid is extended horizontally beyond its ends. A missing lid hides nothing.
    """
    rows, opening = np.arange(size[0])[:, None], np.ones(size[:2], bool)
    for lid, side in zip(lids, (1, -1), strict=True):
        if lid:
            opening &= side * (rows - np.interp(np.arange(size[1]), *np.array(lid.points).T)) > 0
    return opening


def eye_measurements(
    pupil: Ellipse, iris: Ellipse, lids: Sequence[Lid | None], reflex: Point | None, mask: Array | None, setup: Setup
) -> list[Measurement]:
    top, bottom = (lid.y_at(pupil.x) if lid else None for lid in lids)
    above, below = (lid.y_at(reflex.x) if lid and reflex else None for lid in lids)
    visible = None if mask is None else np.count_nonzero(mask == IrClass.IRIS.value)
    values = {
        "pupil_diameter_px": pupil.major,
        "iris_diameter_px": iris.major,
        "pupil_iris_ratio": pupil.major / iris.major,
        "pupil_decentration_px": np.hypot(pupil.x - iris.x, pupil.y - iris.y),
        "iris_visible_share": visible and min(visible / max(iris.area - pupil.area, 1), 1),
        "fissure_height_px": None if top is None or bottom is None else bottom - top,
        "mrd1_from_pupil_px": None if top is None else pupil.y - top,
        "mrd2_from_pupil_px": None if bottom is None else bottom - pupil.y,
        "mrd1_px": None if reflex is None or above is None else reflex.y - above,
        "mrd2_px": None if reflex is None or below is None else below - reflex.y,
    }
    return list(measurements_of(values, setup))
