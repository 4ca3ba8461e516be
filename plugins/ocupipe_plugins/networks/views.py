"""How an image is framed and scaled for each network. Training and analysis both take it from here."""

from __future__ import annotations

import cv2
import numpy as np

from ocupipe import Array

LOCATOR_SIZE = 160
"""The locator sees the whole frame in a square of this many pixels."""
LOCATOR_SUBJECTS: tuple[str | None, ...] = (None, "fundus", "ir")
"""The locator's first three whole-image outputs, and also its pixel classes: nothing, disc, iris."""
SIDE_OUTPUT = 3
"""The whole-image output that holds the log odds of a right eye."""
FIRST_FAULT_OUTPUT = 4
LOCATOR_FAULTS = ("sideways",)
DISC_FAULTS = ("no_disc", "cut", "dark", "glare", "sideways")
"""What a network's further whole-image outputs give the log odds of. A model of format 1 may have none of them."""
DISC_VIEW_SIZE = 160
DISC_DIAMETER = 100
IRIS_DIAMETER = 128
IRIS_VIEW_SIZE = (224, 192)


def grey(rgb: Array) -> Array:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def standardise(pixels: Array, covered: Array) -> Array:
    """A (3, rows, columns) float32 input with exposure and colour cast removed, and zero outside the frame."""
    mean, deviation = (values.ravel() for values in cv2.meanStdDev(pixels, mask=covered.astype(np.uint8)))
    # Sharing half the variance keeps a nearly empty channel, often blue, from turning into loud noise.
    scale = np.sqrt((deviation**2 + np.mean(deviation**2)) / 2) + 1
    planes = np.atleast_3d(pixels).transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= mean.astype(np.float32)[:, None, None]
    planes *= covered / scale.astype(np.float32)[:, None, None]
    return planes if len(planes) == 3 else planes.repeat(3, axis=0)
