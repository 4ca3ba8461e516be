"""The iris paper's flow (its figure 1): frame the eye, detect edges, and fit curves to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from ocupipe import Array, EdgeMaps, Ellipse, Example, Finding, LabelledSet, Photo, Ungradable, Weights
from ocupipe.geometry import Window
from ocupipe.stages import Channels, Edges, EllipseFitter, Locator
from ocupipe_plugins.infrared import anatomy, tracing
from ocupipe_plugins.infrared.augment import vary_eye
from ocupipe_plugins.infrared.edges.thinning import thin
from ocupipe_plugins.infrared.measurements import grey_of
from ocupipe_plugins.infrared.task import marked_iris
from ocupipe_plugins.networks import augment, views
from ocupipe_plugins.networks.tasks import Source

IRIS_DIAMETER = 144
"""The detectors get every iris at about this width, so a patch always covers the same part of an eye."""
_VIEW_SIZE = (360, 234)
_VIEWS_PER_IMAGE = 1.5
_NO_EDGES = 0.1
"""Below this confidence the circles were fitted to nothing, and no gate should describe them as an iris."""


def _stretched(plane: Array) -> Array:
    low, high = np.percentile(plane[::2, ::2], [0.5, 97])
    return np.asarray(np.clip((plane - np.float32(low)) * np.float32(0.9 / max(high - low, 1)), 0, 1))


@dataclass(frozen=True)
class EdgeStages:
    """The stages of an `iris-edges` method, with its trained weights."""

    locator: Locator
    channels: Sequence[Channels]
    edges: Edges
    ellipse: EllipseFitter
    thin_edges: bool
    weights: Weights

    def analyse(self, photo: Photo) -> Finding:
        window, guess, maps = self.detect(photo)
        eye, confidence = tracing.trace_eye(maps, window, guess, self.ellipse)
        if confidence < _NO_EDGES:
            raise Ungradable(anatomy.NO_IRIS)
        finding = anatomy.finding_of(eye, photo, confidence, self.in_image(maps, window, photo.pixels.shape))
        if photo.sketches is not None:
            photo.sketch("fits", window.cut(photo.pixels), shapes=window.shapes_from_image(finding.shapes))
        return finding

    def detect(self, photo: Photo) -> tuple[Window, Ellipse, EdgeMaps]:
        """Return the window around the eye and, in its pixels, the located iris and the soft edge maps."""
        guess = anatomy.sighted_iris(photo, self.locator)
        window = anatomy.eye_window(guess, IRIS_DIAMETER, _VIEW_SIZE, photo.pixels.shape)
        grey = _stretched(window.cut(grey_of(photo)))
        for channels in self.channels if photo.sketches is not None else ():
            planes = np.moveaxis(np.atleast_3d(channels.compute(grey)), 2, 0)
            for number, plane in enumerate(planes[:2], 1):
                photo.sketch(
                    f"channel {channels.name}" + (f", {number} of {len(planes)}" if len(planes) > 1 else ""), plane
                )
        maps = self.edges.detect(grey, self.channels, self.weights)
        for name, strength in vars(maps).items():
            photo.sketch(f"{name} edges", strength)
        return window, window.from_image(guess), maps

    def in_image(self, maps: EdgeMaps, window: Window, shape: tuple[int, ...]) -> EdgeMaps:
        maps = thin(maps) if self.thin_edges else maps
        # Lines one pixel wide would fall between the pixels of a smaller image.
        width = np.ones((math.ceil(1 / window.step),) * 2, np.uint8)
        return EdgeMaps(
            *(window.paste(cv2.dilate(strength, width), shape, smooth=False) for strength in vars(maps).values())
        )


def training_views(sets: Sequence[LabelledSet], seed: int) -> list[Callable[[], tuple[Array, Array]]]:
    """Randomly varied views. A set's share grows with the square root of its size, so that small sets count."""
    sizes = np.array([len(labelled.examples) for labelled in sets])
    counts = np.ceil(_VIEWS_PER_IMAGE * sizes.sum() * np.sqrt(sizes) / np.sqrt(sizes).sum()).astype(int)
    chosen = [
        s.examples[index % len(s.examples)] for s, count in zip(sets, counts, strict=True) for index in range(count)
    ]
    return [partial(_view, example, (seed, index)) for index, example in enumerate(chosen)]


def _view(example: Example, seed: tuple[int, int]) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    pixels, mask = example.load()
    iris = marked_iris(example, mask)
    window = anatomy.eye_window(
        replace(iris, major=iris.major * np.exp(rng.normal(0, 0.06))), IRIS_DIAMETER, _VIEW_SIZE, mask.shape
    )
    plane, mask = window.cut(views.grey(pixels)), window.cut_labels(mask)
    if rng.random() < 0.6:
        plane, mask = vary_eye(rng, Source(plane, mask, window.from_image(iris), "ir"))
        plane = augment.degrade(rng, augment.relight(rng, plane, 1.3), blur=2.0)
    if rng.random() < 0.5:
        plane, mask = cv2.flip(plane, 1), cv2.flip(mask, 1)
    return _stretched(plane), mask
