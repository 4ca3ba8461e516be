"""Checks that an iris and a pupil are plausible. The bounds are wide: disease is a finding, not a fault."""

from __future__ import annotations

import numpy as np

from ocupipe import Array, Ellipse, Ungradable
from ocupipe.geometry import beyond_frame, spill
from ocupipe_plugins.infrared.mask import IrClass


def check_infrared(
    shape: tuple[int, ...], iris: Ellipse, pupil: Ellipse, mask: Array | None, least_visible: float
) -> None:
    if beyond_frame(pupil, shape) > 0.1 or beyond_frame(iris, shape) > 0.3:
        raise Ungradable("The pupil or the iris is cut by the edge of the image.")
    if mask is not None and np.count_nonzero(mask == IrClass.PUPIL.value) < least_visible * pupil.area:
        raise Ungradable("The eye is closed: the lids hide most of the pupil.")
    if not 0.07 < pupil.major / iris.major < 0.92 or spill(pupil, iris) > 0.02:
        raise Ungradable("The segmentation is implausible: the pupil does not fit the iris.")
    if pupil.minor < 0.45 * pupil.major or iris.minor < 0.55 * iris.major:
        raise Ungradable("The segmentation is implausible: the pupil or the iris is far too narrow.")
