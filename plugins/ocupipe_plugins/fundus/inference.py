"""Runs the two cup networks on a disc, and reframes the view until the disc is centred in it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Photo, Ungradable, model_folder
from ocupipe.geometry import Window, largest_component, moment_ellipse
from ocupipe.stages import Locator
from ocupipe_plugins.fundus.mask import FundusClass
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import NETWORK_FILES, Prediction, predict

NO_DISC = "No optic disc was found in the image."
_MOST_PASSES = 4
_WELL_FRAMED = 0.1
"""How far the disc's centre and diameter may move between two passes, as a share of the diameter."""


class _Pass(NamedTuple):
    window: Window
    prediction: Prediction


@dataclass(frozen=True)
class DiscPredictions:
    """The last plain and the last mirrored prediction.

    Every map lies on `window`. A probability is 0 where the image does not cover the window.
    """

    window: Window
    view: Array
    covered: Array
    disc_probabilities: tuple[Array, Array]
    cup_probabilities: tuple[Array, Array]
    right_eye: float
    """Log odds, as are the `faults`."""
    faults: Mapping[str, float]
    passes: tuple[_Pass, _Pass]

    @cached_property
    def disc_probability(self) -> Array:
        return np.asarray(np.add(*self.disc_probabilities) / 2)

    @cached_property
    def cup_probability(self) -> Array:
        return np.asarray(np.add(*self.cup_probabilities) / 2)

    @cached_property
    def features(self) -> Array:
        """Both decoders' (rows / 4, columns / 4, channels). A model of format 1 gives no channels."""
        maps = [
            _resampled(prediction.features, window, self.window)
            for window, prediction in self.passes
            if prediction.features is not None
        ]
        side = views.DISC_VIEW_SIZE // 4
        return np.concatenate(maps).transpose(1, 2, 0) if maps else np.zeros((side, side, 0), np.float32)


def predict_disc(photo: Photo, locator: Locator, model: Path) -> DiscPredictions | None:
    """None if there is no disc. Models with the same networks, such as adapted ones, share one inference."""
    sighting = locator.locate(photo)
    if sighting.subject != "fundus" or (guess := sighting.region) is None:
        return None
    networks = tuple(map(model_folder.read_manifest(model)["files"].get, NETWORK_FILES))

    def infer() -> DiscPredictions | None:
        if predictions := _infer(photo.pixels, guess, model):
            photo.sketch("probability of disc", predictions.disc_probability)
        return predictions

    return photo.remember((networks, guess), infer)


def require_disc(photo: Photo, locator: Locator, model: Path) -> DiscPredictions:
    if (predictions := predict_disc(photo, locator, model)) is None:
        raise Ungradable(NO_DISC, cause="unmeasurable")
    return predictions


def _infer(pixels: Array, disc: Ellipse, model: Path) -> DiscPredictions | None:
    size, misframing = views.DISC_VIEW_SIZE, 1.0
    passes: dict[bool, _Pass] = {}
    for number in range(_MOST_PASSES):
        window = Window.around(disc.x, disc.y, disc.diameter / views.DISC_DIAMETER, size, size)
        covered = window.covered(pixels.shape)
        if not covered.any():
            return None
        view, mirrored = window.cut(pixels), number % 2 == 1
        prediction = predict(model, views.standardise(view, covered), mirrored=mirrored)
        passes[mirrored] = _Pass(window, prediction)
        if misframing < _WELL_FRAMED:
            break
        found = moment_ellipse(largest_component((prediction.probabilities[FundusClass.OUTSIDE] < 0.5) & covered))
        if found is None or found.diameter < 0.1 * size:
            return None
        guess, disc = disc, window.to_image(found)
        misframing = math.dist((disc.x, disc.y), (guess.x, guess.y)) + abs(disc.diameter - guess.diameter)
        misframing /= disc.diameter
    return _combined(passes[False], passes[True], window, view, covered)


def _combined(plain: _Pass, mirrored: _Pass, window: Window, view: Array, covered: Array) -> DiscPredictions:
    (plain_rim, plain_cup), (mirrored_rim, mirrored_cup) = (
        _resampled(each.prediction.probabilities[FundusClass.RIM :], each.window, window) * covered
        for each in (plain, mirrored)
    )
    logits = np.mean([plain.prediction.image_logits, mirrored.prediction.image_logits], axis=0)
    return DiscPredictions(
        window,
        view,
        covered,
        disc_probabilities=(plain_rim + plain_cup, mirrored_rim + mirrored_cup),
        cup_probabilities=(plain_cup, mirrored_cup),
        right_eye=float(logits[views.SIDE_OUTPUT]),
        faults=Prediction(np.empty(0), logits).faults(views.DISC_FAULTS),
        passes=(plain, mirrored),
    )


def _resampled(maps: Array, old: Window, new: Window) -> Array:
    """(channels, rows, columns) of the window `old`, at any scale, as the window `new` would hold them."""
    if old == new:
        return maps
    zoom, step = new.step / old.step, old.step * old.width / maps.shape[2]
    x, y = ((new_edge - edge) / step + (zoom - 1) / 2 for new_edge, edge in ((new.left, old.left), (new.top, old.top)))
    matrix, flags = np.array([[zoom, 0, x], [0, zoom, y]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(one, matrix, one.shape[::-1], None, flags, cv2.BORDER_REPLICATE) for one in maps])
