"""From a segmentation network's probabilities to the shapes and the mask of each modality."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from skimage.measure import find_contours

from ocupipe import Array, Disc, Ellipse, Eye, Finding, Outline, Photo, Ungradable
from ocupipe.geometry import Window, largest_component, moment_ellipse, outline
from ocupipe.stages import EllipseFitter
from ocupipe_plugins.fundus.mask import FundusClass
from ocupipe_plugins.fundus.measurements import fundus_finding
from ocupipe_plugins.infrared import anatomy
from ocupipe_plugins.infrared.mask import IrClass
from ocupipe_plugins.infrared.network import fit_rings, read_eye
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import agreement
from ocupipe_plugins.onnx_models.card import MASK_VALUES, Output
from ocupipe_plugins.onnx_models.cropping import Crop
from ocupipe_plugins.vessels.field import field_of

_OUTLINE_POINTS = 64
_FEWEST_PIXELS = 9
_MOST_BORDER_SHARE = 0.1
"""The share of the output's border that the disc may touch."""
_LIMBUS_ROWS = 0.25
"""Within this many iris diameters above and below the centre, the lids seldom hide the limbus."""


def by_mask_value(probabilities: Array, output: Output) -> Array:
    """Convert (channels, rows, columns) to (4, rows, columns): the probability of each mask value from 0 to 3."""
    assert output.mask is not None
    by_value = np.zeros((4, *probabilities.shape[1:]), np.float32)
    if not output.has_independent_channels:
        for value, plane in zip(output.classes, probabilities, strict=True):
            by_value[value] += plane
        return by_value
    by_value[0] = 1
    for value in MASK_VALUES[output.mask].names:
        if value in output.classes:
            plane = probabilities[np.equal(output.classes, value)].max(axis=0)
            # Rescale the odds so that the card's threshold becomes one half.
            odds_for = plane * (1 - output.threshold)
            share = odds_for / (odds_for + (1 - plane) * output.threshold)
            by_value *= 1 - share
            by_value[value] = share
    return by_value


def _margin(by_value: Array, values: Sequence[int]) -> Array:
    """Positive exactly where the most probable mask value is one of `values`."""
    chosen = np.isin(np.arange(len(by_value)), values)
    return np.asarray(by_value[chosen].max(axis=0) - by_value[~chosen].max(axis=0))


def disc_and_cup(photo: Photo, by_value: Array, crop: Crop, apparent_eye: Eye | None) -> Finding:
    disc_margin = _margin(by_value, (FundusClass.RIM, FundusClass.CUP))
    cup_margin = _margin(by_value, (FundusClass.CUP,))
    in_disc = largest_component(disc_margin > 0)
    in_cup = largest_component((cup_margin > 0) & in_disc)
    disc = _traced_outline(in_disc, disc_margin, crop)
    if disc is None:
        raise Ungradable("The model found no optic disc in the image.", cause="unmeasurable")
    border = np.concatenate([in_disc[0], in_disc[-1], in_disc[:, 0], in_disc[:, -1]])
    if border.mean() > _MOST_BORDER_SHARE:
        raise Ungradable(
            "The model's disc reaches the edge of its input, so its size is unknown.", cause="unmeasurable"
        )
    confidence = agreement(1 - by_value[FundusClass.OUTSIDE], in_disc)
    # A disc without a cup is a confident result if no pixel is likely to be cup.
    confidence *= agreement(by_value[FundusClass.CUP], in_cup, least_area=0.16 * in_disc.sum())
    cup = _traced_outline(in_cup, cup_margin, crop)
    return fundus_finding(photo.pixels.shape, Disc(disc, None, apparent_eye), cup, confidence)


def _traced_outline(inside: Array, margin: Array, crop: Crop) -> Outline | None:
    """The border of a region in the image's pixels, placed between the output's pixels where `margin` is zero."""
    if inside.sum() < _FEWEST_PIXELS:
        return None
    level = np.where(inside, 1, -1) * np.maximum(np.abs(margin), 1e-6)
    contour = max(find_contours(np.pad(level, 1, constant_values=-1), 0, fully_connected="high"), key=len)
    points = crop.points_to_image(contour[:-1, ::-1] - 1, inside.shape)
    return Outline(outline(Outline(points), _OUTLINE_POINTS))


def iris_and_pupil(photo: Photo, by_value: Array, crop: Crop, fitter: EllipseFitter, classes: Sequence[int]) -> Finding:
    visible = largest_component(_margin(by_value, (IrClass.IRIS, IrClass.PUPIL)) > 0)
    blob = moment_ellipse(visible)
    if blob is None or visible.sum() < _FEWEST_PIXELS:
        raise Ungradable(anatomy.NO_IRIS)
    x, y = crop.points_to_image(np.array([blob.x, blob.y]), visible.shape)
    width = visible.any(axis=0).sum() * crop.width / visible.shape[1]
    window = anatomy.eye_window(Ellipse(x, y, width, width), views.IRIS_DIAMETER, (320, 224), photo.pixels.shape)
    # Only the part that the network saw, so that the edge of its input is not taken for a lid.
    window = _within_crop(window, crop)
    planes = np.stack([crop.resample(plane, window, outside=0) for plane in by_value])
    if IrClass.SCLERA in classes:
        eye, confidence = read_eye([planes], window, fitter)
        return anatomy.finding_of(eye, photo, confidence)
    # The model does not tell sclera from skin. There are then no lids, and the limbus is fitted to its sides.
    centre_row = window.points_from_image(np.array([x, y]))[1]
    beside = np.abs(np.arange(window.height) - centre_row) < _LIMBUS_ROWS * views.IRIS_DIAMETER
    planes[IrClass.SCLERA, beside] = planes[IrClass.SKIN, beside]
    planes[IrClass.SKIN, beside] = 0
    pupil, iris = fit_rings(planes, fitter)
    coloured = planes[IrClass.IRIS] + planes[IrClass.PUPIL]
    eye = anatomy.Anatomy(window, pupil, iris, None, None, coloured - 0.5)
    return anatomy.finding_of(eye, photo, agreement(coloured, coloured > 0.5))


def _within_crop(window: Window, crop: Crop) -> Window:
    in_crop = replace(window, left=window.left - crop.left, top=window.top - crop.top).within((crop.height, crop.width))
    return replace(in_crop, left=in_crop.left + crop.left, top=in_crop.top + crop.top)


def vessel_mask(photo: Photo, by_value: Array, crop: Crop) -> tuple[Array, float]:
    """Return the mask at the image's size, which is empty outside the field of view, and the confidence."""
    field, whole_image = field_of(photo), Window.whole(photo.pixels.shape, 1)
    margin = _margin(by_value, (1, 2, 3))
    in_field = np.zeros(photo.pixels.shape[:2], np.uint8)
    in_field[field.box] = cv2.resize(field.lit.view(np.uint8), field.box_size)
    is_vessel = (crop.resample(margin, whole_image, outside=-1) > 0) & (in_field > 0)
    kinds = [value for value in (1, 2, 3) if by_value[value].any()] or [3]
    at_vessels = [crop.resample(by_value[value], whole_image, outside=0)[is_vessel] for value in kinds]
    mask = np.zeros_like(in_field)
    mask[is_vessel] = np.take(kinds, np.argmax(at_vessels, axis=0))
    return mask, agreement(1 - by_value[0], margin > 0)
