"""Training data: random views of labelled images."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ocupipe import Array, Ellipse, Example, Eye, LabelledSet
from ocupipe.geometry import Window
from ocupipe.progress import track


@dataclass(frozen=True)
class Sample:
    """One network input with its labels. `subject` indexes LOCATOR_SUBJECTS; -1 means not known."""

    image: Array
    mask: Array
    right_eye: int = -1
    subject: int = -1
    faults: Mapping[str, bool] = field(default_factory=dict)
    """Whether it has each of the task's faults; one that is left out is not known."""


@dataclass(frozen=True)
class Source:
    """A labelled image, cut down to what a task needs. `region` is its disc or iris."""

    pixels: Array
    mask: Array
    region: Ellipse
    subject: str
    eye: Eye | None = None
    weight: float = 1.0

    def right_eye(self, mirrored: bool) -> int:
        return -1 if self.eye is None else int((self.eye == "OD") != mirrored)


class Task(ABC):
    """Draws training images. Each set is weighted by the square root of its size, so small sets have an effect."""

    classes: ClassVar[int]
    meanings: ClassVar[Mapping[int, tuple[int, ...]]]
    """The classes that each mask value allows."""
    regions: ClassVar[Sequence[tuple[int, ...]]]
    """The unions of classes whose overlap is optimised."""
    spans: ClassVar[Sequence[tuple[int, ...]]] = ()
    """The unions of classes whose height is optimised too."""
    faults: ClassVar[Sequence[str]] = ()
    """The yes-or-no outputs for the image as a whole."""
    batch: ClassVar[int] = 10
    keeps_early_layers: ClassVar[bool] = False
    """Whether fine-tuning freezes the first layers."""
    mixup_share: ClassVar[float] = 0
    """The share of batches whose images are blended in pairs (mixup), which prevents overfitting."""

    def __init__(self, sets: Sequence[LabelledSet]) -> None:
        self.sources: list[Source] = []
        weights = []
        for labelled in sets:
            sources = [self.prepare(e, labelled.subject) for e in track(labelled.examples, f"Reading {labelled.name}")]
            self.sources += sources
            weights += [source.weight / np.sqrt(len(sources)) for source in sources]
        self._probabilities = np.array(weights) / np.sum(weights)

    def choose(self, rng: Generator) -> Source:
        return self.sources[rng.choice(len(self.sources), p=self._probabilities)]

    @abstractmethod
    def prepare(self, example: Example, subject: str) -> Source: ...

    @abstractmethod
    def draw(self, rng: Generator) -> Sample: ...


def cut_source(example: Example, subject: str, pixels: Array, mask: Array, region: Ellipse, window: Window) -> Source:
    window = window.within(mask.shape)
    return Source(window.cut(pixels), window.cut_labels(mask), window.from_image(region), subject, example.eye)
