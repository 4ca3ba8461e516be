"""Pupil, iris and lids by the iris network, which looks at the eye plain and mirrored."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ocupipe import Array, Ellipse, Finding, Photo, Ungradable
from ocupipe.geometry import border_points, filled, largest_component
from ocupipe.stages import EllipseFitter
from ocupipe.values import IrClass
from ocupipe_plugins.infrared import anatomy
from ocupipe_plugins.infrared.anatomy import NO_IRIS, NO_PUPIL, Anatomy, Margin
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import agreement, predict

if TYPE_CHECKING:
    from ocupipe_plugins.infrared import IrisNetwork

_NETWORK_STRIDE = 16


def analyse(method: IrisNetwork, photo: Photo) -> Finding:
    grey, guess = views.grey(photo.pixels), anatomy.sighted_iris(photo, method.locator)
    for last_try in (False, True):
        window = anatomy.eye_window(guess, views.IRIS_DIAMETER, grey.shape)
        looks = _looks(method.model, window.cut(grey))
        chances = np.mean(looks, axis=0)
        pupil, iris = _rings(chances, method.ellipse)
        if last_try or abs(iris.major / views.IRIS_DIAMETER - 1) < 0.15:
            break
        guess = window.to_image(iris)
    level = 0.5 - chances[IrClass.SKIN]
    opening = largest_component(level > 0)
    upper, lower = _margins(opening, iris)
    # Over the iris the network is sure of the lids. Towards the corners, the fitted curves are better.
    over_iris, seen = filled(iris, opening.shape), np.where(opening, 1, -1) * np.abs(level)
    beside = np.clip(anatomy.between_lids(upper, lower, window), -0.5, 0.5) if upper and lower else seen
    eye = Anatomy(window, pupil, iris, upper, lower, np.where(over_iris, seen, beside))
    in_pupil = filled(pupil, opening.shape) & opening
    in_iris = over_iris & opening & ~in_pupil
    confidence = agreement(*looks[:, IrClass.PUPIL], in_pupil) * agreement(*looks[:, IrClass.IRIS], in_iris)
    return anatomy.finding_of(eye, grey.shape, confidence)


def _looks(model: Path, plane: Array) -> Array:
    """(2, classes, rows, columns)."""
    rows, columns = plane.shape
    padding = [(8, 8 + -size % _NETWORK_STRIDE) for size in plane.shape]
    image = views.standardise(np.pad(plane, padding), np.pad(np.ones(plane.shape, bool), padding))
    looks = np.stack([predict(model, image, mirrored=mirrored).chances for mirrored in (False, True)])
    return looks[:, :, 8 : 8 + rows, 8 : 8 + columns]


def _rings(chances: Array, fitter: EllipseFitter) -> tuple[Ellipse, Ellipse]:
    skin, sclera, iris, pupil = chances
    coloured = largest_component(iris + pupil > 0.5)
    dark = largest_component((pupil > 0.5) & coloured)
    if not coloured.any():
        raise Ungradable(NO_IRIS)
    inner = anatomy.fit_ring(border_points(dark, ~dark & coloured & (iris > skin), pupil - 0.5), fitter, NO_PUPIL)
    limbus = border_points(coloured, ~coloured & (sclera > skin), iris + pupil - 0.5)
    return inner, anatomy.fit_ring(limbus, fitter, NO_IRIS, near=inner)


def _margins(opening: Array, iris: Ellipse) -> tuple[Margin | None, Margin | None]:
    x = np.flatnonzero(opening.any(axis=0))
    x = x[np.abs(x - iris.x) < 0.9 * iris.major]
    above, below = opening[:, x].argmax(axis=0), opening[::-1, x].argmax(axis=0)
    # Where the opening reaches the frame, the lid lies beyond it.
    upper = np.column_stack([x, above - 0.5])[above > 0]
    lower = np.column_stack([x, len(opening) - 0.5 - below])[below > 0]
    return anatomy.fit_margin(upper, iris), anatomy.fit_margin(lower, iris)
