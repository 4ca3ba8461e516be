"""The 90% interval for a grader's reading of the vertical ratio, by split conformal prediction.

Its half-width is a multiple of how unsure the network is of the cup's top and bottom (Lei et al., JASA 2018).
"""

from __future__ import annotations

import math

import numpy as np

from ocupipe import Array
from ocupipe_plugins.fundus.inference import DiscPredictions

COVERAGE = 0.9
SCALE = "interval_scale"
"""The name of the multiple among a model's weights."""
_LEAST_UNCERTAINTY = 0.02
"""Graders differ even on the clearest image."""
_FLAT_DISC_CUP = 0.35
"""Graders who follow the bends of the vessels draw a cup of about this size even on a disc that looks flat."""


def uncertainty(predictions: DiscPredictions) -> float:
    """The rows that may or may not be cup, as a share of the disc's rows."""
    cup_rows = predictions.cup_probability.max(axis=1)
    disc_height = max(float(predictions.disc_probability.max(axis=1).sum()), 1)
    undecided = float((4 * cup_rows * (1 - cup_rows)).sum()) / disc_height
    return max(_LEAST_UNCERTAINTY + undecided, _FLAT_DISC_CUP - float(cup_rows.sum()) / disc_height)


def bounds(ratio: float, uncertainty: float, scale: float) -> tuple[float, float]:
    return max(ratio - scale * uncertainty, 0), min(ratio + scale * uncertainty, 1)


def calibrated_scale(errors: Array, uncertainties: Array) -> float:
    """Return the multiple that gives the coverage. It needs nine or more images that the model did not learn from."""
    needed = np.sort(np.abs(errors) / uncertainties)
    return float(needed[min(math.ceil(COVERAGE * (len(needed) + 1)), len(needed)) - 1])
