"""The training samples of the iris network."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse, Example, UsageError
from ocupipe.geometry import Window, moment_ellipse
from ocupipe_plugins.infrared.augment import vary_eye
from ocupipe_plugins.infrared.mask import IrClass, within_limbus
from ocupipe_plugins.networks import augment, views
from ocupipe_plugins.networks.tasks import Sample, Source, Task, cut_source

_PLAIN_SHARE = 0.4
"""Of the views, those that keep the camera's own light and detail, from which the finest edges are learnt."""


def marked_iris(example: Example, mask: Array) -> Ellipse:
    """A circle as wide as the labelled iris, whose top and bottom the lids may hide."""
    marked = within_limbus(mask)
    region = moment_ellipse(marked)
    if region is None:
        raise UsageError(f"{example.mask} marks no iris")
    width = float(np.ptp(np.nonzero(marked)[1]) + 1)
    return Ellipse(region.x, region.y, width, width)


def infrared_source(example: Example, window_for: Callable[[Ellipse, tuple[int, ...]], Window]) -> Source:
    pixels, mask = example.load()
    iris = marked_iris(example, mask)
    return cut_source(example, "ir", views.grey(pixels), mask, iris, window_for(iris, mask.shape))


class IrisTask(Task):
    classes = 4
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,), 3: (3,), IrClass.SKIN_OR_SCLERA: (0, 1)}
    regions = ((2,), (3,), (1, 2, 3))

    def prepare(self, example: Example, subject: str) -> Source:
        return infrared_source(example, lambda iris, _: Window.around(iris.x, iris.y, iris.major / 160, 512, 352))

    def draw(self, rng: Generator) -> Sample:
        source, plain = self.choose(rng), rng.random() < _PLAIN_SHARE
        iris, (plane, mask) = source.region, (source.pixels, source.mask) if plain else vary_eye(rng, source)
        zoom = views.IRIS_DIAMETER / iris.diameter * np.exp(rng.normal(0, 0.09))
        # Where the frame is wide enough, look towards the corners of the eye as well.
        spare = max(0.0, (mask.shape[1] - 192 / zoom) / 2)
        x, y = iris.x + rng.normal(0, 8 + 0.5 * spare), iris.y + rng.normal(0, 10)
        view = augment.reframe(rng, plane, mask, (np.clip(x, 0, mask.shape[1]), y), zoom, (192, 160))
        pixels = view.pixels if plain else augment.degrade(rng, augment.relight(rng, view.pixels, 1.5), blur=2.2)
        return Sample(views.standardise(pixels, view.covered), view.mask)
