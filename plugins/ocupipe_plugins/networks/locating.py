"""Runs the locator network, which recognises the modality of a whole frame and finds its disc or iris."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ocupipe import Array, Ellipse, Photo
from ocupipe.geometry import Window, largest_component, moment_ellipse
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import predict

_FEWEST_REGION_PIXELS = 12
_LEAST_REGION_PROBABILITY = 0.35
_SUBJECT_BIAS = (1.5, 1, 0.5)
"""Log odds that favour "not an eye", so that a close call is a refusal. A fundus has its disc checked later."""


class FrameView(NamedTuple):
    """A whole image, shrunk into the locator's square."""

    window: Window
    covered: Array
    standardised: Array


class Location(NamedTuple):
    subject: str | None
    region: Ellipse | None
    faults: dict[str, float]


def frame_view(photo: Photo) -> FrameView:
    def cut() -> FrameView:
        rows, columns = photo.pixels.shape[:2]
        size = views.LOCATOR_SIZE
        window = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / size, size, size)
        covered = window.covered(photo.pixels.shape)
        return FrameView(window, covered, views.standardise(window.cut(photo.pixels), covered))

    return photo.remember(frame_view, cut)


def locate(photo: Photo, model: Path) -> Location:
    view = frame_view(photo)
    prediction = predict(model, view.standardised)
    index = int((prediction.image_logits[: views.SIDE_OUTPUT] + _SUBJECT_BIAS).argmax())
    subject, faults = views.LOCATOR_SUBJECTS[index], prediction.faults(views.LOCATOR_FAULTS)
    probability = prediction.probabilities[index] * view.covered
    marked = largest_component(probability > max(0.5 * probability.max(), _LEAST_REGION_PROBABILITY))
    region = moment_ellipse(marked)
    if subject is None or region is None or marked.sum() < _FEWEST_REGION_PIXELS:
        return Location(subject, None, faults)
    if subject == "ir":  # the lids hide the top and bottom of an iris, but not its width
        width = float(marked.any(axis=0).sum())
        region = Ellipse(region.x, region.y, width, width)
    return Location(subject, view.window.to_image(region), faults)
