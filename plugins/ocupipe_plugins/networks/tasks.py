"""What the cup network and the iris network learn from: endless random views of labelled images."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ocupipe.errors import UsageError
from ocupipe.geometry import moment_ellipse, vertical_ratio
from ocupipe.labelled import Example, LabelledSet
from ocupipe.progress import track
from ocupipe.values import Array, Ellipse, Eye, FundusClass, IrClass, Subject
from ocupipe.window import Window
from ocupipe_plugins.networks import augment, views
from ocupipe_plugins.networks.augment import UNKNOWN


@dataclass(frozen=True)
class Sample:
    """One network input with its labels. `subject` indexes LOCATOR_SUBJECTS; -1 means not known."""

    image: Array
    mask: Array
    right_eye: int = -1
    subject: int = -1


@dataclass(frozen=True)
class Source:
    """A labelled image, cut down to what a task needs. `region` is its disc or iris."""

    pixels: Array
    mask: Array
    region: Ellipse
    subject: Subject
    eye: Eye | None = None
    weight: float = 1.0

    def right_eye(self, mirrored: bool) -> int:
        return -1 if self.eye is None else int((self.eye == "OD") != mirrored)


class Task(ABC):
    """Draws images so that each set counts by the square root of its size, and small sets are heard."""

    classes: ClassVar[int]
    meanings: ClassVar[Mapping[int, tuple[int, ...]]]
    """The classes that each mask value allows."""
    regions: ClassVar[Sequence[tuple[int, ...]]]
    """The unions of classes whose overlap is optimised."""
    blended_share: ClassVar[float] = 0
    """The share of batches whose images are blended in pairs (mixup), so that no label is learnt by heart."""

    def __init__(self, sets: Sequence[LabelledSet]) -> None:
        self.sources: list[Source] = []
        weights = []
        for labelled in sets:
            sources = [self.prepare(e, labelled.subject) for e in track(labelled.examples, f"Reading {labelled.name}")]
            self.sources += sources
            weights += [source.weight / np.sqrt(len(sources)) for source in sources]
        self._chances = np.array(weights) / np.sum(weights)

    def choose(self, rng: Generator) -> Source:
        return self.sources[rng.choice(len(self.sources), p=self._chances)]

    @abstractmethod
    def prepare(self, example: Example, subject: Subject) -> Source: ...

    @abstractmethod
    def draw(self, rng: Generator) -> Sample: ...


def marked_region(example: Example, mask: Array, subject: Subject) -> Ellipse:
    """The labelled disc, or a circle as wide as the labelled iris, whose top and bottom the lids may hide."""
    marked = np.isin(mask, (1, 2, 3) if subject == "fundus" else (IrClass.IRIS, IrClass.PUPIL))
    region = moment_ellipse(marked)
    if region is None:
        raise UsageError(f"{example.mask} marks no {'disc' if subject == 'fundus' else 'iris'}")
    width = float(np.ptp(np.nonzero(marked)[1]) + 1)
    return region if subject == "fundus" else Ellipse(region.x, region.y, width, width)


def cut_source(example: Example, subject: Subject, window_for: Callable[[Ellipse, tuple[int, ...]], Window]) -> Source:
    pixels, mask = example.load()
    region = marked_region(example, mask, subject)
    window = window_for(region, mask.shape).within(mask.shape)
    pixels = window.cut(pixels if subject == "fundus" else views.grey(pixels))
    mask, weight = window.cut_labels(mask), 1.0
    if subject == "fundus":
        cup = mask == FundusClass.CUP
        # Large cups are rare in every set, and they are the ones that must not be missed.
        weight = 0.6 if not cup.any() else 1.6 if vertical_ratio(cup, mask > 0) >= 0.7 else 1.0
    return Source(pixels, mask, window.from_image(region), subject, example.eye, weight)


class CupTask(Task):
    classes = 3
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,), FundusClass.WHOLE_DISC: (1, 2)}
    regions = ((1, 2), (2,))
    blended_share = 0.6

    def prepare(self, example: Example, subject: Subject) -> Source:
        return cut_source(
            example, subject, lambda disc, _: Window.around(disc.x, disc.y, disc.diameter / 120, 320, 320)
        )

    def draw(self, rng: Generator) -> Sample:
        source, size = self.choose(rng), views.DISC_VIEW_SIZE
        disc, loose = source.region, rng.random() < 0.25  # the first pass has only the locator's guess to go by
        scale = np.exp(np.clip(rng.normal(0, 0.16 if loose else 0.07), -0.4, 0.3))
        x, y = rng.normal((disc.x, disc.y), disc.diameter * (0.08 if loose else 0.03))
        zoom = views.DISC_DIAMETER / disc.diameter * scale
        pixels, mask = source.pixels, source.mask
        if rng.random() < 0.6:
            pixels, mask = augment.reshape_cup(rng, pixels, mask, disc)
        view = augment.reframe(rng, pixels, mask, (x, y), zoom, (size, size), turn=26)
        covered = view.covered
        if rng.random() < 0.15:  # a crop that the disc nearly fills
            reach = views.DISC_DIAMETER * scale * rng.uniform(0.5, 0.75, 4) * (-1, -1, 1, 1)
            covered = covered & augment.box(covered.shape, *(size / 2 + reach))
        pixels = augment.posterise(rng, view.pixels) if rng.random() < 0.22 else view.pixels
        pixels = augment.degrade(rng, augment.relight(rng, augment.recolour(rng, pixels)))
        mask = np.where(covered, view.mask, UNKNOWN).astype(np.uint8)
        return Sample(views.standardise(pixels, covered), mask, source.right_eye(view.mirrored))


def vary_eye(rng: Generator, source: Source) -> tuple[Array, Array]:
    """An infrared eye with another pupil, lid height and reflections."""
    plane, mask, iris = source.pixels, source.mask, source.region
    if rng.random() < 0.25:
        plane, mask = augment.resize_pupil(rng, plane, mask, iris.diameter)
    if rng.random() < 0.12:
        plane = augment.relight_pupil(rng, plane, mask)
    if rng.random() < 0.25:  # darker irises: the labelled sets' are mostly pale under their lamps
        inside = np.isin(mask, (IrClass.IRIS, IrClass.PUPIL))
        plane = (plane * (1 - rng.uniform(0, 0.5) * augment.soften(inside, iris.diameter / 70))).astype(np.uint8)
    if rng.random() < 0.4:
        plane = augment.add_glints(rng, plane, (iris.x, iris.y), iris.diameter)
    if rng.random() < 0.1:
        plane, mask = augment.lower_lid(plane, mask, min(rng.uniform(0.1, 1.2), 1))
    return plane, mask


class IrisTask(Task):
    classes = 4
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,), 3: (3,), IrClass.SKIN_OR_SCLERA: (0, 1)}
    regions = ((2,), (3,), (1, 2, 3))

    def prepare(self, example: Example, subject: Subject) -> Source:
        return cut_source(example, subject, lambda iris, _: Window.around(iris.x, iris.y, iris.major / 160, 512, 352))

    def draw(self, rng: Generator) -> Sample:
        source = self.choose(rng)
        iris, (plane, mask) = source.region, vary_eye(rng, source)
        zoom = views.IRIS_DIAMETER / iris.diameter * np.exp(rng.normal(0, 0.09))
        # Where the frame is wide enough, look towards the corners of the eye as well.
        spare = max(0.0, (mask.shape[1] - 192 / zoom) / 2)
        x, y = iris.x + rng.normal(0, 8 + 0.5 * spare), iris.y + rng.normal(0, 10)
        view = augment.reframe(rng, plane, mask, (np.clip(x, 0, mask.shape[1]), y), zoom, (192, 160))
        pixels = augment.degrade(rng, augment.relight(rng, view.pixels, 1.5), blur=2.2)
        return Sample(views.standardise(pixels, view.covered), view.mask)
