"""From a photograph to its mask of arteries and veins."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe import Array, Photo
from ocupipe_plugins.networks.runtime import session
from ocupipe_plugins.vessels.artery_vein import pooled_odds
from ocupipe_plugins.vessels.contrast import local_contrast
from ocupipe_plugins.vessels.field import Field, field_of
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.rim import rim_arcs

_MULTIPLE = 16
_LEAST_PROBABILITY = 0.45  # gives the best overlap on the train splits
_LEAST_COLOUR = 0.1


class VesselPrediction(NamedTuple):
    """Maps at the standard scale."""

    probability: Array
    artery_odds: Array
    """Log odds."""
    agreement: float
    """How well an upright and an upside-down prediction agree, from 0 to 1."""


def mark(photo: Photo, model: Path) -> tuple[Array, float]:
    """The mask, of the image's size, and the confidence in it."""
    field = field_of(photo)
    contrast = local_contrast(field.view(photo.pixels), field.lit)
    photo.sketch("local contrast", contrast[..., 1])
    prediction = predict_vessels(model, contrast, field)
    photo.sketch("probability of vessel", prediction.probability)
    odds = None
    if _has_colour(contrast):
        odds = pooled_odds(prediction.probability > _LEAST_PROBABILITY, prediction.artery_odds)
        photo.sketch("artery (red) or vein (blue)", np.tanh(odds / 2) * prediction.probability)
    return _mask(field, prediction.probability, odds, photo.pixels.shape[:2]), prediction.agreement


def predict_vessels(model: Path, contrast: Array, field: Field) -> VesselPrediction:
    (first, first_odds), (second, second_odds) = (predict_once(model, contrast, turned) for turned in (False, True))
    # A sliver of the dark surround at the view's border would pass for a vessel.
    inside = cv2.erode(field.lit.view("u1"), np.ones((5, 5), "u1"), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    first, second = first * inside, second * inside
    probability = (first + second) / 2
    probability[rim_arcs(probability > _LEAST_PROBABILITY, field.point(*field.centre))] = 0
    agreement = (first * second).sum() / max(np.maximum(first, second).sum(), 1e-6)
    return VesselPrediction(probability, (first_odds + second_odds) / 2, float(agreement))


def _has_colour(contrast: Array) -> bool:
    """A grey, red-free or tinted image has the same detail in red as in green, so arteries and veins look alike."""
    red, green = (contrast[::4, ::4, channel].ravel().astype(float) for channel in (0, 1))
    shared = (red @ green) ** 2 / max((red @ red) * (green @ green), 1e-9)
    return bool(red.any() and 1 - shared > _LEAST_COLOUR**2)


def _mask(field: Field, probability: Array, odds: Array | None, size: tuple[int, ...]) -> Array:
    def in_image(shares: Array, least: float) -> Array:
        levels = cv2.resize(cv2.convertScaleAbs(shares, alpha=255), field.box_size)
        return cv2.threshold(levels, 255 * least, 1, cv2.THRESH_BINARY, levels)[1]

    mask = np.zeros(size, np.uint8)
    if odds is None:
        mask[field.box] = in_image(probability, _LEAST_PROBABILITY) * VesselClass.UNNAMED.value
    else:
        arteries = in_image((odds > 0).view(np.uint8), 0.5)
        mask[field.box] = in_image(probability, _LEAST_PROBABILITY) * (VesselClass.VEIN.value - arteries)
    return mask


def predict_once(model: Path, contrast: Array, turned: bool) -> tuple[Array, Array]:
    """Each pixel's probability of being a vessel, and its log odds of being an artery."""
    rows, columns = contrast.shape[:2]
    turn = np.s_[::-1, ::-1] if turned else np.s_[:, :]
    batch = np.zeros((1, 3, rows + -rows % _MULTIPLE, columns + -columns % _MULTIPLE), np.float32)
    batch[0, :, :rows, :columns] = contrast[turn].transpose(2, 0, 1)
    (vessel,), (artery,) = session(model).run(None, {"contrast": batch})
    probability, odds = 0.5 + 0.5 * np.tanh(vessel / 2), cv2.resize(artery, vessel.shape[::-1])
    return probability[:rows, :columns][turn], odds[:rows, :columns][turn]
