"""What outlines must be like to be believed. The bounds are wide: disease is a finding, not a fault."""

from __future__ import annotations

import numpy as np

from ocupipe import Array, Ellipse, Ungradable
from ocupipe.geometry import outline, spill
from ocupipe.values import IrClass


def _beyond_frame(ellipse: Ellipse, shape: tuple[int, ...]) -> float:
    """How far the ellipse reaches past the frame, as a share of its diameter."""
    left, top = ellipse.x + 0.5 - ellipse.width / 2, ellipse.y + 0.5 - ellipse.height / 2
    return max(-left, -top, left + ellipse.width - shape[1], top + ellipse.height - shape[0]) / ellipse.diameter


def _levels_along(pixels: Array, ellipse: Ellipse) -> Array:
    x, y = np.clip(outline(ellipse).round().astype(int), 0, np.array(pixels.shape[1::-1]) - 1).T
    return np.asarray(pixels[y, x].max(axis=1))


def check_fundus(pixels: Array, disc: Ellipse, cup: Ellipse) -> None:
    levels = _levels_along(pixels, disc)
    # The camera's black surround is a frame as well.
    if _beyond_frame(disc, pixels.shape) > 0.01 or np.mean(levels < 0.12 * np.percentile(levels, 90)) > 0.08:
        raise Ungradable("The optic disc is cut by the edge of the picture.")
    if disc.minor < 0.35 * disc.major or cup.minor < 0.25 * cup.major:
        raise Ungradable("The segmentation is implausible: the disc or the cup is far too narrow.")
    if spill(cup, disc) > 0.06:
        raise Ungradable("The segmentation is implausible: the cup reaches outside the disc.")


def check_infrared(
    shape: tuple[int, ...], iris: Ellipse, pupil: Ellipse, mask: Array | None, least_visible: float
) -> None:
    if _beyond_frame(pupil, shape) > 0.1 or _beyond_frame(iris, shape) > 0.3:
        raise Ungradable("The pupil or the iris is cut by the edge of the picture.")
    if mask is not None and np.count_nonzero(mask == IrClass.PUPIL.value) < least_visible * pupil.area:
        raise Ungradable("The eye is closed: the lids hide most of the pupil.")
    if not 0.07 < pupil.major / iris.major < 0.92 or spill(pupil, iris) > 0.02:
        raise Ungradable("The segmentation is implausible: the pupil does not fit the iris.")
    if pupil.minor < 0.45 * pupil.major or iris.minor < 0.55 * iris.major:
        raise Ungradable("The segmentation is implausible: the pupil or the iris is far too narrow.")
