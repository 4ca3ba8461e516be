"""Runs the eye finder on a whole frame, or on the part round one eye."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Array, Ellipse
from ocupipe.geometry import Window
from ocupipe_plugins.infrared.finder.classes import VIEW_SIZE, Seen
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import predict

_STRIDE, _LONGEST_SIDE = 16, 224
_GLANCE_PIXELS, _FEWEST_PIXELS = 80 * 60, 12
_CLOSE_IRIS = 36


@dataclass(frozen=True)
class Spotted:
    """An iris, roughly. `chances` are by `Seen`, and sum to 1."""

    iris: Ellipse
    chances: Array
    open_share: float
    """The height of what the lids leave of it, over its width."""

    @property
    def sureness(self) -> float:
        return float(1 - self.chances[Seen.NOTHING])


@dataclass(frozen=True)
class Glance:
    infrared: float
    """The chance that the picture is of an infrared eye, open or not."""
    eyes: list[Spotted]
    """The largest first."""


def glance(pixels: Array, model: Path) -> Glance:
    rows, columns = pixels.shape[:2]
    step = max((rows * columns / _GLANCE_PIXELS) ** 0.5, max(rows, columns) / _LONGEST_SIDE)
    width, height = (max(_STRIDE * int(np.ceil(side / step / _STRIDE - 0.01)), 2 * _STRIDE) for side in (columns, rows))
    return _through(Window.around((columns - 1) / 2, (rows - 1) / 2, step, width, height), pixels, model)


def closer_chances(pixels: Array, iris: Ellipse, model: Path, quarter_turns: int = 0) -> Array:
    """By `Seen`, from a view that this eye fills, turned anticlockwise."""
    size = VIEW_SIZE[::-1] if quarter_turns % 2 else VIEW_SIZE
    window = Window.around(iris.x, iris.y, iris.major / _CLOSE_IRIS, *size)
    plane, covered = (np.rot90(each, quarter_turns).copy() for each in _view(window, pixels))
    weights = (predict(model, views.standardise(plane, covered)).chances * covered).sum(axis=(1, 2))
    weights[Seen.NOTHING] = _FEWEST_PIXELS
    return np.asarray(weights / weights.sum())


def _view(window: Window, pixels: Array) -> tuple[Array, Array]:
    plane = window.cut(pixels)
    return plane if plane.ndim == 2 else views.grey(plane), window.covered(pixels.shape)


def _through(window: Window, pixels: Array, model: Path) -> Glance:
    plane, covered = _view(window, pixels)
    seen = predict(model, views.standardise(plane, covered))
    odds = np.exp(seen.whole[: views.SIDE_OUTPUT] - seen.whole[: views.SIDE_OUTPUT].max())
    marked = (seen.chances[Seen.NOTHING] < 0.5) & covered
    _, labels, boxes, centres = cv2.connectedComponentsWithStats(marked.astype(np.uint8))
    eyes = []
    for label in 1 + np.argsort(-boxes[1:, cv2.CC_STAT_AREA])[:4]:
        if boxes[label, cv2.CC_STAT_AREA] >= _FEWEST_PIXELS:
            # The lids hide an iris's top and bottom, but not its width.
            width = float(boxes[label, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max())
            x, y = centres[label].tolist()
            iris = window.to_image(Ellipse(x, y, width, width))
            open_share = float(boxes[label, cv2.CC_STAT_HEIGHT] / width)
            eyes.append(Spotted(iris, seen.chances[:, labels == label].mean(axis=1), open_share))
    return Glance(float(odds[views.LOCATOR_SUBJECTS.index("ir")] / odds.sum()), eyes)
