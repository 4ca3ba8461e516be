"""What a method's `train` and `scorer` are given, and what a scorer must do."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from ocupipe.errors import Skipped, Ungradable, Unreadable, UsageError
from ocupipe.model.findings import Finding
from ocupipe.model.identity import Eye
from ocupipe.model.image import Array


@dataclass(frozen=True)
class Example:
    """One row of `labels.csv`. `person` is its `subject` column, or the image's name if that is empty."""

    image: Path
    mask: Path | None
    split: str
    person: str
    eye: Eye | None = None
    glaucoma: bool | None = None
    mask_values: Sequence[int] = ()
    """Those that its mask may hold, once its subject is known."""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    def load(self) -> tuple[Array, Array]:
        """The upright RGB image and its mask."""
        from ocupipe.imaging.decoding import read_pixels

        try:
            pixels = read_pixels(self.image)
        except (OSError, Unreadable, Skipped, Ungradable) as error:
            raise UsageError(f"{self.image}: {error}") from None
        mask = self.load_mask()
        if mask.shape != pixels.shape[:2]:
            raise UsageError(f"{self.mask} has {mask.shape} rows and columns, but its image has {pixels.shape[:2]}")
        return pixels, mask

    def load_mask(self) -> Array:
        import numpy as np
        from PIL import Image

        if self.mask is None:
            raise UsageError(f"{self.image} has no mask")
        try:
            with Image.open(self.mask) as file:
                mask = np.asarray(file if file.mode == "P" else file.convert("L"))
        except OSError as error:
            raise UsageError(f"{self.mask} cannot be read: {error}") from None
        strange = set(np.flatnonzero(np.bincount(mask.ravel())).tolist()) - set(self.mask_values or range(256))
        if strange:
            allowed = ", ".join(map(str, self.mask_values))
            raise UsageError(f"{self.mask} holds the value {min(strange)}; this subject's masks have {allowed}")
        return mask

    def held_out(self, share: float) -> bool:
        """Whether this person is among the fixed `share` of people that training leaves for validation."""
        return zlib.crc32(self.person.encode()) % 1000 < share * 1000


@dataclass(frozen=True)
class LabelledSet:
    """The rows of one split of one folder that have a mask."""

    name: str
    subject: str
    examples: Sequence[Example]

    def part(self, share: float, *, held_out: bool) -> LabelledSet:
        """The people that training leaves for validation, or the rest."""
        examples = [example for example in self.examples if example.held_out(share) == held_out]
        if not examples:
            raise UsageError(f"--hold-out {share} leaves no image of {self.name}")
        return replace(self, examples=examples)

    def expect(self, subject: str) -> LabelledSet:
        if self.subject != subject:
            raise UsageError(
                f"the masks in {self.name} are of the subject {self.subject}, but this pipeline measures {subject}"
            )
        return self


@dataclass(frozen=True)
class TrainingRun:
    """What a method's `train` is given besides the images."""

    folder: Path
    """Empty; the model's files go here."""
    checkpoint: Path
    """A file for long training to save its state in. If it exists, this same run was interrupted."""
    seed: int
    steps: int | None
    """None leaves the number to the method."""
    start: Path | None
    """The model to go on from, for methods that can; None to start afresh."""
    held_out: Sequence[LabelledSet] = ()
    """The people that `--hold-out` left for validation. A method may calibrate on them, but not learn from them."""


@dataclass(frozen=True)
class Adaptation:
    """What a method's `adapt` achieved, by cross-validation between people."""

    images: int
    people: int
    figures: Mapping[str, tuple[float | None, float | None]]
    """Each before and after."""
    objection: str | None = None
    """Why the result should not be kept."""


class Scorer(Protocol):
    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        """Take in one measured image and its labelled mask."""

    def figures(self) -> Mapping[str, float]:
        """The scores over all that were added."""

    def plot(self, stem: Path) -> list[Path]:
        """Write any plots to files whose names begin with `stem`."""
