"""Measures pupil, iris and lids with the iris network. If it is uncertain, the mirror image is segmented too."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Finding, Photo, Sighting, Ungradable
from ocupipe.geometry import Window, border_points, filled, largest_component
from ocupipe.stages import EllipseFitter, Locator
from ocupipe_plugins.infrared import anatomy
from ocupipe_plugins.infrared.anatomy import NO_IRIS, NO_PUPIL, Anatomy, Margin
from ocupipe_plugins.infrared.finder import IrisSighting
from ocupipe_plugins.infrared.mask import IrClass
from ocupipe_plugins.infrared.measurements import grey_of
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import agreement, predict

_NETWORK_STRIDE = 16
_FIRST_VIEW_COLUMNS, _FIRST_VIEW_ROWS, _BEYOND_THE_LIDS = 192, (112, 128, 144, 160), 14
_CONFIDENT = 0.88
_CORNER_COLUMNS = 64
"""How far the lids are extrapolated to each side of the network's view."""


def analyse(photo: Photo, model: Path, locator: Locator, fitter: EllipseFitter) -> Finding:
    grey, guess = grey_of(photo), anatomy.sighted_iris(photo, locator)
    for size in (_first_view_size(locator.locate(photo)), views.IRIS_VIEW_SIZE):
        window = anatomy.eye_window(guess, views.IRIS_DIAMETER, size, grey.shape)
        view = window.cut(grey)
        predictions = [_predict(model, view, size, mirrored=False)]
        eye, confidence = read_eye(predictions, window, fitter)
        if abs(eye.iris.major / views.IRIS_DIAMETER - 1) < 0.15 and not _cuts_off_a_lid(eye, grey.shape):
            break
        guess = eye.window.to_image(eye.iris)
    if confidence < _CONFIDENT:
        predictions.append(_predict(model, view, size, mirrored=True))
        eye, confidence = read_eye(predictions, window, fitter)
    for name in ("pupil", "iris", "sclera"):
        photo.sketch(f"probability of {name}", predictions[0][IrClass[name.upper()]])
    finding = anatomy.finding_of(eye, photo, confidence)
    if photo.sketches is not None:
        photo.sketch("fits", view, shapes=window.shapes_from_image(finding.shapes))
    return finding


def _first_view_size(sighting: Sighting) -> tuple[int, int]:
    """The network's time grows with its input, so the view has only as many rows as the lids are likely to need."""
    opening = views.IRIS_DIAMETER * (sighting.open_share if isinstance(sighting, IrisSighting) else 1)
    enough = (rows for rows in _FIRST_VIEW_ROWS if rows >= opening + 2 * _BEYOND_THE_LIDS)
    return _FIRST_VIEW_COLUMNS, next(enough, _FIRST_VIEW_ROWS[-1])


def _cuts_off_a_lid(eye: Anatomy, shape: tuple[int, ...]) -> bool:
    """Whether the eye is still open at the view's top or bottom, although the image continues there."""
    window, column = eye.window, int(np.clip(eye.pupil.x, 0, eye.window.width - 1))
    above, below = window.top / window.step, (shape[0] - window.top) / window.step - window.height
    return bool((above > 4 and eye.opening[3, column] > 0) or (below > 4 and eye.opening[-4, column] > 0))


def _predict(model: Path, plane: Array, full_size: tuple[int, int], *, mirrored: bool) -> Array:
    """(classes, rows, columns). A view that the frame has cut is padded, as such views are in training."""
    spare = [
        min(16 + -size % _NETWORK_STRIDE, full - size) for size, full in zip(plane.shape, full_size[::-1], strict=True)
    ]
    padding = [(extra // 2, extra - extra // 2) for extra in spare]
    (top, bottom), (left, right) = padding
    padded = (
        cv2.copyMakeBorder(each, top, bottom, left, right, cv2.BORDER_CONSTANT) for each in (plane, np.ones_like(plane))
    )
    image = views.standardise(*padded)
    return predict(model, image, mirrored=mirrored).probabilities[
        :, top : top + plane.shape[0], left : left + plane.shape[1]
    ]


def read_eye(predictions: list[Array], window: Window, fitter: EllipseFitter) -> tuple[Anatomy, float]:
    """The eye in a window that reaches its corners, and how well the predictions and the fitted shapes agree."""
    probabilities = predictions[0] if len(predictions) == 1 else np.mean(predictions, axis=0)
    pupil, iris = fit_rings(probabilities, fitter)
    level = 0.5 - probabilities[IrClass.SKIN]
    opening = largest_component(level > 0)
    over_iris = filled(iris, opening.shape)
    in_pupil = filled(pupil, opening.shape) & opening
    confidence = agreement(*(each[IrClass.PUPIL] for each in predictions), in_pupil)
    confidence *= agreement(*(each[IrClass.IRIS] for each in predictions), over_iris & opening & ~in_pupil)

    extra = _CORNER_COLUMNS
    wide = replace(window, left=window.left - extra * window.step, width=window.width + 2 * extra)
    pupil, iris = (replace(ring, x=ring.x + extra) for ring in (pupil, iris))
    upper, lower = _margins(opening, iris, extra)
    seen = np.copysign(level, opening - np.float32(0.5))
    if upper and lower:
        # Over the iris the network is sure of the lids. Towards the corners, the fitted curves are better.
        between_lids = anatomy.between_lids(upper, lower, wide).clip(-0.5, 0.5)
        np.copyto(between_lids[:, extra:-extra], seen, where=over_iris)
    else:
        between_lids = np.pad(seen, ((0, 0), (extra, extra)))
    return Anatomy(wide, pupil, iris, upper, lower, between_lids), confidence


def fit_rings(probabilities: Array, fitter: EllipseFitter) -> tuple[Ellipse, Ellipse]:
    coloured = largest_component(probabilities[IrClass.IRIS] + probabilities[IrClass.PUPIL] > 0.5)
    left, top, width, height = cv2.boundingRect(coloured.view(np.uint8))
    if not width:
        raise Ungradable(NO_IRIS)
    rows, columns = slice(max(top - 1, 0), top + height + 1), slice(max(left - 1, 0), left + width + 1)
    (skin, sclera, iris, pupil), coloured = probabilities[:, rows, columns], coloured[rows, columns]
    dark, corner = largest_component((pupil > 0.5) & coloured), (columns.start, rows.start)
    edge = border_points(dark, ~dark & coloured & (iris > skin), pupil - 0.5)
    limbus = border_points(coloured, ~coloured & (sclera > skin), iris + pupil - 0.5)
    inner = anatomy.fit_ring(edge + corner, fitter, NO_PUPIL)
    return inner, anatomy.fit_ring(limbus + corner, fitter, NO_IRIS, near=inner)


def _margins(opening: Array, iris: Ellipse, left: int) -> tuple[Margin | None, Margin | None]:
    """Fit the upper and the lower lid, in a window in which `opening` starts at the column `left`."""
    x = np.arange(left, left + opening.shape[1])
    is_near = np.abs(x - iris.x) < 0.9 * iris.major
    # These are 0 in a column without an opening, and where the opening reaches the frame, so that no lid is seen.
    above, below = opening.argmax(axis=0), opening[::-1].argmax(axis=0)
    upper = np.column_stack([x, above - 0.5])[is_near & (above > 0)]
    lower = np.column_stack([x, len(opening) - 0.5 - below])[is_near & (below > 0)]
    return anatomy.fit_margin(upper, iris), anatomy.fit_margin(lower, iris)
