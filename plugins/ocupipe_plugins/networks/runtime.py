"""Runs a trained network on a window of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import numpy as np
import onnxruntime

from ocupipe import Array, Ellipse, model_folder
from ocupipe.geometry import Window, largest_component, moment_ellipse
from ocupipe_plugins.networks import FirstLook, views

NETWORK_FILES = ("network.onnx", "second.onnx")
"""A model has the first, and may have the second, which was trained apart and so makes other mistakes."""
NETWORK_FILE = NETWORK_FILES[0]
_FEWEST_REGION_PIXELS = 12
_FAINTEST_REGION = 0.35
_DOUBT = (1.5, 1, 0.5)
"""Log odds in favour of "not an eye", so that a close call is a refusal. A fundus has its disc checked after."""


@dataclass(frozen=True)
class Prediction:
    chances: Array
    """(classes, rows, columns), summing to 1 at each pixel."""
    whole: Array
    """The outputs for the image as a whole."""
    features: Array | None = None
    """The decoder's (channels, rows / 4, columns / 4), unless the model is too old to give them."""

    def faults(self, names: Sequence[str]) -> dict[str, float]:
        """The log odds of each fault that the model has an output for."""
        return dict(zip(names, self.whole[views.FIRST_FAULT_OUTPUT :].tolist(), strict=False))


def networks_in(folder: Path) -> list[str]:
    return [name for name in NETWORK_FILES if (folder / name).exists()]


def sessions(folder: Path) -> list[onnxruntime.InferenceSession]:
    """A model's networks, each loaded once for each version of it, to run on one thread."""
    return _sessions(folder, model_folder.digest(folder))


@cache
def _sessions(folder: Path, _version: str | None) -> list[onnxruntime.InferenceSession]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    files = [(folder / name).read_bytes() for name in networks_in(folder)]
    return [onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"]) for file in files]


def predict(folder: Path, image: Array, *, mirrored: bool = False) -> Prediction:
    """Run on a standardised image. If `mirrored`, the last network sees its mirror image, and that is turned back."""
    batch = np.ascontiguousarray(image[None, :, :, ::-1] if mirrored else image[None])
    scores, whole, *more = (output[0] for output in sessions(folder)[-mirrored].run(None, {"image": batch}))
    if mirrored:
        more = [features[:, :, ::-1] for features in more]
        scores, whole[views.SIDE_OUTPUT] = scores[:, :, ::-1], -whole[views.SIDE_OUTPUT]
    odds = np.exp(scores - scores.max(axis=0))
    return Prediction(odds / odds.sum(axis=0), whole, *more)


def agreement(*maps: Array, least_area: float = 0) -> float:
    """Soft intersection over union: 1 only if every map is sure of every pixel, and all say the same.

    Disagreement over a region smaller than `least_area` counts as it would over one of that area.
    """
    shared, union = reduce(np.minimum, maps).sum(), reduce(np.maximum, maps).sum()
    return float((shared + max(least_area - union, 0)) / max(union, least_area, 1e-6))


def locate(pixels: Array, folder: Path) -> FirstLook:
    rows, columns, size = *pixels.shape[:2], views.LOCATOR_SIZE
    window = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / size, size, size)
    covered = window.covered(pixels.shape)
    seen = predict(folder, views.standardise(window.cut(pixels), covered))
    index = int((seen.whole[: views.SIDE_OUTPUT] + _DOUBT).argmax())
    subject, chance = views.LOCATOR_SUBJECTS[index], seen.chances[index] * covered
    marked = largest_component(chance > max(0.5 * chance.max(), _FAINTEST_REGION))
    region = moment_ellipse(marked)
    faults = seen.faults(views.LOCATOR_FAULTS)
    if subject is None or region is None or marked.sum() < _FEWEST_REGION_PIXELS:
        return FirstLook(subject, None, faults)
    if subject == "ir":  # the lids hide an iris's top and bottom, but not its width
        width = float(marked.any(axis=0).sum())
        region = Ellipse(region.x, region.y, width, width)
    return FirstLook(subject, window.to_image(region), faults)
