"""The network that scores how swollen an optic disc looks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy.special import expit

from ocupipe import Array, Ellipse
from ocupipe.geometry import Window
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import session

VIEW_SIZE = 128
DISC_DIAMETER = 68
"""The disc's width in the view, which leaves room for the swollen nerve fibres around it."""


def swelling_score(pixels: Array, disc: Ellipse, model: Path) -> float:
    """From 0 to 1. `disc` need only be as exact as the locator's."""
    window = Window.around(disc.x, disc.y, disc.diameter / DISC_DIAMETER, VIEW_SIZE, VIEW_SIZE)
    view = views.standardise(window.cut(pixels), window.covered(pixels.shape))
    (logits,) = session(model).run(None, {"image": view[None]})
    return float(expit(np.mean(logits)))
