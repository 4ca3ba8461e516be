"""From the cup networks' predictions to a disc, a cup and the interval of their ratio."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ocupipe import Disc, Eye, Finding, Measurement, Photo, model_folder
from ocupipe.geometry import filled
from ocupipe.stages import EllipseFitter, Locator
from ocupipe_plugins.ellipses import Direct
from ocupipe_plugins.fundus import grader_calibration, interval
from ocupipe_plugins.fundus.inference import DiscPredictions, require_disc
from ocupipe_plugins.fundus.measurements import fundus_finding
from ocupipe_plugins.fundus.tracing import fitted_disc, trace
from ocupipe_plugins.networks.runtime import agreement

_SURE_OF_SIDE = 2.5  # log odds
_SMALL_CUP = 1250
"""The area in pixels of a cup with a ratio of 0.4. Two predictions of a smaller cup always overlap little."""


@dataclass(frozen=True)
class Stages:
    locator: Locator
    model: Path
    ellipse: EllipseFitter


def analyse(stages: Stages, photo: Photo) -> Finding:
    predictions, weights = require_disc(photo, stages.locator, stages.model), model_folder.load_weights(stages.model)
    disc_probability, cup_probability = grader_calibration.probabilities(predictions, weights)
    disc, cup = trace(disc_probability, cup_probability, predictions.covered, stages.ellipse)
    photo.sketch("probability of cup", cup_probability)
    photo.sketch("outlines", predictions.view, shapes={"disc": disc, "cup": cup})
    # From the uncalibrated predictions, so that a calibration makes no image more or less gradable.
    confidence = agreement(*predictions.cup_probabilities, predictions.cup_probability > 0.5, least_area=_SMALL_CUP)
    confidence *= agreement(*predictions.disc_probabilities, predictions.disc_probability > 0.5)
    window = predictions.window
    found = Disc(window.to_image(disc), None, _side(predictions))
    finding = fundus_finding(photo.pixels.shape, found, window.to_image(cup) if cup else None, confidence)
    low = high = None
    if interval.SCALE in weights and (ratio := finding.values["vcdr"]) is not None:
        low, high = interval.bounds(ratio, interval.uncertainty(predictions), float(weights[interval.SCALE]))
    return finding.with_measurements([Measurement("vcdr_low", low), Measurement("vcdr_high", high)])


def find_disc(photo: Photo, locator: Locator, model: Path) -> Disc:
    predictions = require_disc(photo, locator, model)
    probability, _ = grader_calibration.probabilities(predictions, model_folder.load_weights(model))
    disc = uncalibrated = fitted_disc(probability, predictions.covered, Direct())
    if probability is not predictions.disc_probability:
        uncalibrated = fitted_disc(predictions.disc_probability, predictions.covered, Direct())
    confidence = agreement(*predictions.disc_probabilities, filled(uncalibrated, probability.shape))
    return Disc(predictions.window.to_image(disc), confidence, _side(predictions))


def _side(predictions: DiscPredictions) -> Eye | None:
    if abs(predictions.right_eye) < _SURE_OF_SIDE:
        return None
    return "OD" if predictions.right_eye > 0 else "OS"
