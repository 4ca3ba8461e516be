"""The values that a method's `train`, `adapt` and `scorer` receive and return."""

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
    """One row of a labelled folder's `labels.csv`.

    Attributes
    ----------
    image, mask : Path
        The files. `mask` is None for an image that has only a diagnosis.
    split : str
        Usually "train" or "test".
    person : str
        The column `subject`, or the image's path if that is empty.
    eye : {"OD", "OS"} or None
    glaucoma : bool or None
        The diagnosis, if it is known.
    mask_values : sequence of int
        The values that the mask may hold, once its modality is known.
    labels : mapping of str to str
        Every cell of the row, by the name of its column in lower case.
    """

    image: Path
    mask: Path | None
    split: str
    person: str
    eye: Eye | None = None
    glaucoma: bool | None = None
    mask_values: Sequence[int] = ()
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)

    def load(self) -> tuple[Array, Array]:
        """Return the upright (rows, columns, 3) uint8 RGB image, and its (rows, columns) mask."""
        pixels = self.load_image()
        mask = self.load_mask()
        if mask.shape != pixels.shape[:2]:
            raise UsageError(f"{self.mask} has {mask.shape} rows and columns, but its image has {pixels.shape[:2]}")
        return pixels, mask

    def load_image(self) -> Array:
        """Return the upright (rows, columns, 3) uint8 RGB image."""
        from ocupipe.imaging.decoding import read_pixels

        try:
            return read_pixels(self.image)
        except (OSError, Unreadable, Skipped, Ungradable) as error:
            raise UsageError(f"{self.image}: {error}") from None

    def load_mask(self) -> Array:
        """Return the (rows, columns) uint8 mask."""
        import numpy as np
        from PIL import Image

        if self.mask is None:
            raise UsageError(f"{self.image} has no mask")
        try:
            with Image.open(self.mask) as file:
                mask = np.asarray(file if file.mode == "P" else file.convert("L"))
        except OSError as error:
            raise UsageError(f"{self.mask} cannot be read: {error}") from None
        unexpected = set(np.flatnonzero(np.bincount(mask.ravel())).tolist()) - set(self.mask_values or range(256))
        if unexpected:
            allowed = ", ".join(map(str, self.mask_values))
            raise UsageError(
                f"{self.mask} holds the value {min(unexpected)}; the masks of this modality have {allowed}"
            )
        return mask

    def held_out(self, share: float) -> bool:
        """Whether this person is among the fixed `share` of people that training leaves for validation."""
        return zlib.crc32(self.person.encode()) % 1000 < share * 1000


@dataclass(frozen=True)
class LabelledSet:
    """The labelled images of one split of one folder.

    Attributes
    ----------
    name : str
        The folder's name.
    subject : str
        The modality of its masks. Empty if it has none, which only `ocupipe evaluate` allows.
    examples : sequence of Example
        For `train` and `adapt`, every one has a mask.
    """

    name: str
    subject: str
    examples: Sequence[Example]

    def part(self, share: float, *, held_out: bool) -> LabelledSet:
        """Return the `share` of people that training leaves for validation, or the rest."""
        examples = [example for example in self.examples if example.held_out(share) == held_out]
        if not examples:
            raise UsageError(f"--hold-out {share} leaves no image of {self.name}")
        return replace(self, examples=examples)

    def expect(self, subject: str) -> LabelledSet:
        """Return this set, or raise UsageError if its masks are of another modality."""
        if self.subject != subject:
            raise UsageError(
                f"the masks in {self.name} are of the modality {self.subject}, but this pipeline measures {subject}"
            )
        return self


@dataclass(frozen=True)
class TrainingRun:
    """What a method's `train` or `adapt` receives besides the images.

    Attributes
    ----------
    folder : Path
        An empty folder for the model's files.
    checkpoint : Path
        A file in which long training can save its state. If it exists, this same run was interrupted.
    seed : int
    steps : int or None
        The number of batches to learn from. None leaves it to the method.
    start : Path or None
        The model folder to continue from, or None to start from scratch.
    held_out : sequence of LabelledSet
        The people that `--hold-out` left for validation. A method may calibrate on them, but not learn from them.
    """

    folder: Path
    checkpoint: Path
    seed: int
    steps: int | None
    start: Path | None
    held_out: Sequence[LabelledSet] = ()


@dataclass(frozen=True)
class Adaptation:
    """What a method's `adapt` achieved, measured by cross-validation between people.

    Parameters
    ----------
    images, people : int
        How many it learnt from.
    figures : mapping of str to (float, float)
        Each score before and after adapting. A score that is not known is None.
    objection : str, optional
        The reason why the adapted model should not be kept.
    """

    images: int
    people: int
    figures: Mapping[str, tuple[float | None, float | None]]
    objection: str | None = None


class Scorer(Protocol):
    """Scores findings against labelled masks, for `ocupipe evaluate` and `ocupipe compare`."""

    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        """Add one measured image. `truth` is its labelled (rows, columns) uint8 mask."""

    def figures(self) -> Mapping[str, float]:
        """Return the scores over all the images that were added, by name."""

    def plot(self, stem: Path) -> list[Path]:
        """Write any plots to files whose names begin with `stem`, and return their paths."""
