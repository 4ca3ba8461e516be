"""Runs the eye finder on a whole frame or around one eye, and decides whether the eye is upright and has a pupil."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Finding
from ocupipe.geometry import Window
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import predict

VIEW_SIZE = (96, 80)
"""The columns and rows of a training sample."""
_STRIDE, _LONGEST_SIDE = 16, 224
_FRAME_PIXELS, _FEWEST_PIXELS = 80 * 60, 12
_CLOSE_IRIS = 36
_CLEARLY_UPRIGHT_ODDS = 20
_PROBABILITY_FLOOR = 0.01


class PixelClass(IntEnum):
    """The classes that the eye finder assigns to a pixel: no iris, or an iris of one of four kinds."""

    NOTHING = 0
    UPRIGHT = 1
    UPSIDE_DOWN = 2
    ON_ITS_SIDE = 3
    DARK_IRIS = 4
    """An iris as dark as its pupil, as brown ones are in visible light."""


BY_QUARTER_TURNS = (PixelClass.UPRIGHT, PixelClass.ON_ITS_SIDE, PixelClass.UPSIDE_DOWN, PixelClass.ON_ITS_SIDE)


@dataclass(frozen=True)
class DetectedEye:
    """The approximate position of an iris. `probabilities` is indexed by `PixelClass`, and sums to 1."""

    iris: Ellipse
    probabilities: Array
    open_share: float
    """The height of the iris between the lids, over its width."""

    @property
    def confidence(self) -> float:
        return float(1 - self.probabilities[PixelClass.NOTHING])


@dataclass(frozen=True)
class Detections:
    infrared: float
    """The probability that the image shows an infrared eye, open or not."""
    eyes: list[DetectedEye]
    """The largest comes first."""


def detect_eyes(pixels: Array, model: Path) -> Detections:
    window = _frame_window(*pixels.shape[:2])
    plane, covered = _view(window, pixels)
    prediction = predict(model, views.standardise(plane, covered))
    scores = prediction.image_logits[: views.SIDE_OUTPUT]
    odds = np.exp(scores - scores.max())
    marked = (prediction.probabilities[PixelClass.NOTHING] < 0.5) & covered
    _, labels, boxes, centres = cv2.connectedComponentsWithStats(marked.astype(np.uint8))
    eyes = []
    for label in 1 + np.argsort(-boxes[1:, cv2.CC_STAT_AREA])[:4]:
        if boxes[label, cv2.CC_STAT_AREA] >= _FEWEST_PIXELS:
            # The lids hide an iris's top and bottom, but not its width.
            width = float(boxes[label, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max())
            x, y = centres[label].tolist()
            iris = window.to_image(Ellipse(x, y, width, width))
            open_share = float(boxes[label, cv2.CC_STAT_HEIGHT] / width)
            eyes.append(DetectedEye(iris, prediction.probabilities[:, labels == label].mean(axis=1), open_share))
    return Detections(float(odds[views.LOCATOR_SUBJECTS.index("ir")] / odds.sum()), eyes)


def turns_to_upright(pixels: Array, eye: DetectedEye, model: Path, least_odds: float) -> int:
    """Return the quarter turns anticlockwise that make the eye upright; 0 unless the odds reach `least_odds`.

    The network sees the eye in all four rotations, so that any bias towards one answer cancels out.
    """
    rotated = eye.probabilities[PixelClass.UPSIDE_DOWN] + eye.probabilities[PixelClass.ON_ITS_SIDE]
    if eye.probabilities[PixelClass.UPRIGHT] > _CLEARLY_UPRIGHT_ODDS * rotated:
        return 0
    predictions = [(0, eye.probabilities)]
    predictions += [(turns, _close_up_probabilities(pixels, eye.iris, model, turns)) for turns in range(4)]

    def log_support(turns: int) -> float:
        agreeing = [probabilities[BY_QUARTER_TURNS[(shown - turns) % 4]] for shown, probabilities in predictions]
        return sum(math.log(probability + _PROBABILITY_FLOOR) for probability in agreeing) / 2

    best = max(range(4), key=log_support)
    return best if log_support(best) - log_support(0) >= math.log(least_odds) else 0


def has_dark_iris(pixels: Array, eye: DetectedEye, model: Path) -> bool:
    in_frame = eye.probabilities[PixelClass.DARK_IRIS]
    return bool(
        in_frame >= 0.1 and in_frame + _close_up_probabilities(pixels, eye.iris, model)[PixelClass.DARK_IRIS] > 1
    )


def mistook_iris_for_pupil(finding: Finding, eye: DetectedEye) -> bool:
    """Return whether the measured pupil is as wide as the detected iris, and the measured iris is much wider."""
    pupil, iris = finding.shapes.get("pupil"), finding.shapes.get("iris")
    if not (isinstance(pupil, Ellipse) and isinstance(iris, Ellipse)):
        return False
    return pupil.major > 0.88 * eye.iris.major and iris.major > 1.25 * eye.iris.major


def _frame_window(rows: int, columns: int) -> Window:
    step = max((rows * columns / _FRAME_PIXELS) ** 0.5, max(rows, columns) / _LONGEST_SIDE)
    width, height = (max(_STRIDE * int(np.ceil(side / step / _STRIDE - 0.01)), 2 * _STRIDE) for side in (columns, rows))
    return Window.around((columns - 1) / 2, (rows - 1) / 2, step, width, height)


def _close_up_probabilities(pixels: Array, iris: Ellipse, model: Path, quarter_turns: int = 0) -> Array:
    """Return the probability of each `PixelClass` in a view that this eye fills, rotated anticlockwise."""
    size = VIEW_SIZE[::-1] if quarter_turns % 2 else VIEW_SIZE
    window = Window.around(iris.x, iris.y, iris.major / _CLOSE_IRIS, *size)
    plane, covered = (np.rot90(each, quarter_turns).copy() for each in _view(window, pixels))
    weights = (predict(model, views.standardise(plane, covered)).probabilities * covered).sum(axis=(1, 2))
    weights[PixelClass.NOTHING] = _FEWEST_PIXELS
    return np.asarray(weights / weights.sum())


def _view(window: Window, pixels: Array) -> tuple[Array, Array]:
    plane = window.cut(pixels)
    return plane if plane.ndim == 2 else views.grey(plane), window.covered(pixels.shape)
