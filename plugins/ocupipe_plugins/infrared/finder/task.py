"""The eye finder's training samples: one eye or two, in any rotation and light, and negative samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

from ocupipe import Array, Example, LabelledSet, UsageError
from ocupipe.geometry import Window
from ocupipe_plugins.infrared.augment import blacken_iris, lower_lid, resize_pupil, vary_eye
from ocupipe_plugins.infrared.finder.inference import BY_QUARTER_TURNS, VIEW_SIZE, PixelClass
from ocupipe_plugins.infrared.mask import within_limbus
from ocupipe_plugins.infrared.task import infrared_source
from ocupipe_plugins.networks import augment, views
from ocupipe_plugins.networks.tasks import Sample, Source, Task

_COLUMNS, _ROWS = VIEW_SIZE
_SOURCE_IRIS = 72
_SCENES = ("astronaut", "brick", "camera", "cell", "chelsea", "coffee", "coins", "gravel", "moon", "page", "rocket")


class FinderTask(Task):
    classes = len(PixelClass)
    meanings: ClassVar = {kind.value: (kind.value,) for kind in PixelClass}
    regions = (tuple(kind.value for kind in PixelClass if kind), *((kind.value,) for kind in PixelClass if kind))

    def __init__(self, sets: Sequence[LabelledSet]) -> None:
        if {labelled.subject for labelled in sets} != {"fundus", "ir"}:
            raise UsageError("the eye finder learns from at least one infrared folder and one fundus folder")
        super().__init__([labelled for labelled in sets if labelled.subject == "ir"])
        retinas = (e.load()[0] for labelled in sets if labelled.subject == "fundus" for e in labelled.examples[:60])
        self._retinas = [_small(pixels) for pixels in retinas]
        self._scenes = [_small(getattr(data, name)()) for name in _SCENES]

    def prepare(self, example: Example, subject: str) -> Source:
        return infrared_source(example, lambda iris, shape: Window.whole(shape, iris.major / _SOURCE_IRIS))

    def draw(self, rng: Generator) -> Sample:
        choice, subject = rng.random(), None
        plane, mask = self._scene(rng), np.zeros((_ROWS, _COLUMNS), np.uint8)
        if choice < 0.06:
            plane, subject = _crop(rng, self._retinas[rng.integers(len(self._retinas))], 0.5), "fundus"
        elif choice > 0.2:
            turns, count = int(rng.choice(4, p=(0.58, 0.08, 0.26, 0.08))), 1 + (rng.random() < 0.15)
            tiles = [self._eye(rng, _COLUMNS // count, turns) for _ in range(count)]
            plane, mask, subject = np.hstack([t[0] for t in tiles]), np.hstack([t[1] for t in tiles]), "ir"
        plane = augment.degrade(rng, augment.relight(rng, plane, 1.7), blur=1.0)
        if rng.random() < 0.15:
            plane = cv2.convertScaleAbs(plane, alpha=augment.log_uniform(rng, 0.25, 2))
        spare = rng.choice([0, 0, 4, 4, 8, 13])
        frame = augment.box(plane.shape, 0, spare, _COLUMNS, _ROWS - spare)
        return Sample(views.standardise(plane, frame), mask * frame, subject=views.LOCATOR_SUBJECTS.index(subject))

    def _eye(self, rng: Generator, columns: int, turns: int) -> tuple[Array, Array]:
        source, kind = _varied(rng, self.choose(rng))
        iris, size = source.region, np.array((_ROWS, columns) if turns % 2 else (columns, _ROWS))
        native = iris.major * size[0] / source.mask.shape[1]
        diameter = native * rng.uniform(0.9, 1.4) if rng.random() < 0.55 else augment.log_uniform(rng, 8, 0.7 * columns)
        zoom = diameter / iris.major
        leeway = np.maximum(size - 8 - diameter, 8) / zoom
        centre = (iris.x, iris.y) + np.clip(rng.normal(0, 0.23, 2), -0.5, 0.5) * leeway
        view = augment.reframe(rng, source.pixels, source.mask, tuple(centre), zoom, tuple(size.tolist()), turn=24)
        # Past a close-up lie more skin, or the clutter of a wider view, or the dark of a pair of goggles.
        clutter = cv2.resize(self._scene(rng), size.tolist()).astype(np.float32)
        beyond = augment.soften(view.pixels, 3) + rng.uniform(0, 0.6) * (clutter - clutter.mean())
        shown = np.clip(2 * augment.soften(view.covered, 1.5) - 1, 0, 1)
        plane = shown * view.pixels + (1 - shown) * beyond
        visible = within_limbus(view.mask)
        if rng.random() < 0.2 and visible.any():
            y, x = np.argwhere(visible).mean(axis=0) + rng.normal(0, 0.15 * diameter, 2)
            grid = np.indices(plane.shape)
            away = np.hypot(grid[0] - y, (grid[1] - x) / rng.uniform(1, 1.4)) / (diameter * rng.uniform(1, 2.2))
            plane = plane * np.clip((1 - away) * rng.uniform(2, 10), 0, 1)
        mask = visible * np.uint8(kind or BY_QUARTER_TURNS[turns])
        return np.rot90(np.clip(plane, 0, 255).astype(np.uint8), turns), np.rot90(mask, turns)

    def _scene(self, rng: Generator) -> Array:
        plane = _crop(rng, self._scenes[rng.integers(len(self._scenes))], 0.15)
        if rng.random() < 0.3:
            plane = cv2.GaussianBlur(plane, (0, 0), rng.uniform(1, 12))
            for _ in range(rng.integers(1, 12)):
                centre, radius = rng.integers(0, _ROWS, 2).tolist(), int(augment.log_uniform(rng, 2, 30))
                cv2.circle(plane, centre, radius, int(rng.integers(256)), cv2.FILLED, cv2.LINE_AA)
        return plane


def _varied(rng: Generator, source: Source) -> tuple[Source, PixelClass | None]:
    """Another eye made from this one, and its class if that does not depend on which way up it is."""
    choice, kind = rng.random(), None
    if choice < 0.09:
        plane, mask, kind = blacken_iris(rng, source), source.mask, PixelClass.DARK_IRIS
    elif choice < 0.17:  # a widely dilated pupil must not pass for a dark iris
        plane, mask = resize_pupil(rng, source.pixels, source.mask, source.region.major, (0.62, 0.82))
    elif choice < 0.32:
        plane, mask = lower_lid(source.pixels, source.mask, min(rng.uniform(0.2, 1.1), 1))
    else:
        plane, mask = vary_eye(rng, source)
    return replace(source, pixels=plane, mask=mask), kind


def _small(pixels: Array) -> Array:
    plane = pixels if pixels.ndim == 2 else views.grey(pixels)
    return Window.whole(plane.shape, max(1, min(plane.shape) / 300)).cut(plane)


def _crop(rng: Generator, plane: Array, least_share: float) -> Array:
    plane = np.rot90(plane, int(rng.integers(4)))
    size = (np.array(plane.shape) * augment.log_uniform(rng, least_share, 1)).astype(int)
    y, x = rng.integers(0, plane.shape - size + 1)
    return cv2.resize(plane[y : y + size[0], x : x + size[1]], VIEW_SIZE, interpolation=cv2.INTER_AREA)
