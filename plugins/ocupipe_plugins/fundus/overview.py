"""The network that sees a whole fundus image: it names other modalities, and finds the fovea and the disc."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit, softmax

from ocupipe import Array, Ellipse, Photo, Point
from ocupipe.geometry import largest_component, moment_ellipse
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.locating import frame_view
from ocupipe_plugins.networks.runtime import predict

OTHER_MODALITIES = ("wide-field", "angiogram", "scanning-laser", "oct")
IMAGE_OUTPUTS = (*OTHER_MODALITIES, "disc_out_of_view")
_LEAST_MODALITY_PROBABILITY = 0.9
"""It is high because a photograph that is taken for another modality is neither measured nor retaken."""
_LEAST_PEAK = 0.5
_FEWEST_PIXELS = 12


class Landmark(IntEnum):
    """The network's pixel classes. The fovea is marked by a circle as wide as the disc."""

    BACKGROUND = 0
    DISC = 1
    FOVEA = 2


@dataclass(frozen=True)
class Overview:
    other_modality: str | None
    """One of OTHER_MODALITIES, or None."""
    is_fundus: bool
    disc_out_of_view: bool
    """Whether the frame misses the disc. A disc that disease hides is in view."""
    disc: Ellipse | None
    fovea: Point | None


def overview(photo: Photo, model: Path) -> Overview:
    view = frame_view(photo)
    prediction = predict(model, view.standardised)
    odds = prediction.faults(IMAGE_OUTPUTS)
    is_fundus = softmax(prediction.image_logits[: views.SIDE_OUTPUT])[views.LOCATOR_SUBJECTS.index("fundus")] > 0.5
    likeliest = max(OTHER_MODALITIES, key=odds.__getitem__)
    # An image that lies between two of the other modalities is still not a photograph.
    is_other = not is_fundus and sum(expit(odds[name]) for name in OTHER_MODALITIES) > _LEAST_MODALITY_PROBABILITY
    if is_other and likeliest == "oct":  # the network also takes some unfamiliar textures for a scan
        is_other = _has_horizontal_layers(view.standardised[1])
    disc, fovea = (_region(prediction.probabilities[each] * view.covered) for each in (Landmark.DISC, Landmark.FOVEA))
    if fovea and not _is_within(fovea, view.covered):  # the network marks the frame's edge for a fovea beyond it
        fovea = None
    return Overview(
        other_modality=likeliest if is_other else None,
        is_fundus=bool(is_fundus),
        disc_out_of_view=odds["disc_out_of_view"] > 0,
        disc=view.window.to_image(disc) if disc else None,
        fovea=view.window.to_image(Point(fovea.x, fovea.y)) if fovea else None,
    )


def _has_horizontal_layers(plane: Array) -> bool:
    smooth = cv2.GaussianBlur(plane, (0, 0), 1.5)
    return bool(np.abs(np.diff(smooth, axis=0)).mean() > 1.3 * np.abs(np.diff(smooth, axis=1)).mean())


def _is_within(region: Ellipse, covered: Array) -> bool:
    left, top, width, height = cv2.boundingRect(covered.astype(np.uint8))
    margin = 0.4 * region.major
    return left + margin < region.x < left + width - margin and top + margin < region.y < top + height - margin


def _region(probability: Array) -> Ellipse | None:
    smooth = cv2.GaussianBlur(probability.astype(np.float32), (0, 0), 1.5)
    if smooth.max() < _LEAST_PEAK:
        return None
    marked = largest_component(smooth > 0.5 * smooth.max())
    return moment_ellipse(marked) if marked.sum() >= _FEWEST_PIXELS else None
