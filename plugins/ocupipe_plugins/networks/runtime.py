"""Runs trained networks with ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import numpy as np
import onnxruntime

from ocupipe import Array
from ocupipe_plugins.networks import views

NETWORK_FILES = ("network.onnx", "second.onnx")
"""A model has the first. It may have the second, which was trained separately and so makes other mistakes."""
NETWORK_FILE = NETWORK_FILES[0]


@dataclass(frozen=True)
class Prediction:
    """What a Segmenter gives for one image."""

    probabilities: Array
    """(classes, rows, columns), summing to 1 at each pixel."""
    image_logits: Array
    """The outputs for the image as a whole. `views` names their positions."""
    features: Array | None = None
    """The decoder's (channels, rows / 4, columns / 4). A model of format 1 gives none."""

    def faults(self, names: Sequence[str]) -> dict[str, float]:
        """The log odds of each fault that the model has an output for."""
        return dict(zip(names, self.image_logits[views.FIRST_FAULT_OUTPUT :].tolist(), strict=False))


def networks_in(folder: Path) -> list[str]:
    return [name for name in NETWORK_FILES if (folder / name).exists()]


def session(folder: Path, name: str = NETWORK_FILE) -> onnxruntime.InferenceSession:
    """The ONNX file `name` of a model, ready to run on one thread. It is loaded again only if the file changes."""
    file = folder / name
    status = file.stat()
    return _session(file, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _session(file: Path, _version: tuple[int, ...]) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file.read_bytes(), options, ["CPUExecutionProvider"])


def predict(folder: Path, image: Array, *, mirrored: bool = False) -> Prediction:
    """Run a Segmenter on a standardised image.

    If `mirrored`, the model's last network is given the mirror image, and its prediction is mirrored back.
    """
    name = networks_in(folder)[-1] if mirrored else NETWORK_FILE
    batch = np.ascontiguousarray(image[None, :, :, ::-1] if mirrored else image[None])
    outputs = [output[0] for output in session(folder, name).run(None, {"image": batch})]
    scores, image_logits = outputs[:2]
    features = outputs[2] if len(outputs) > 2 else None
    scores -= scores.max(axis=0)  # the softmax, without a copy
    probabilities = np.exp(scores, out=scores)
    probabilities /= probabilities.sum(axis=0)
    if mirrored:
        probabilities = np.ascontiguousarray(probabilities[:, :, ::-1])
        features = None if features is None else features[:, :, ::-1]
        image_logits[views.SIDE_OUTPUT] *= -1
    return Prediction(probabilities, image_logits, features)


def agreement(*maps: Array, least_area: float = 0) -> float:
    """The soft intersection over union of probability maps. It is 1 only if they are equal and certain everywhere.

    Disagreement over a region smaller than `least_area` counts as it would over one of that area.
    """
    shared, union = reduce(np.minimum, maps).sum(), reduce(np.maximum, maps).sum()
    return float((shared + max(least_area - union, 0)) / max(union, least_area, 1e-6))
