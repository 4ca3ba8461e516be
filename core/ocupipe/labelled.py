"""Labelled folders, which `train` and `evaluate` read: images, masks and a `labels.csv` that lists them."""

from __future__ import annotations

import csv
import io
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ocupipe.errors import Rejected, Skipped, UsageError
from ocupipe.imaging import read_pixels
from ocupipe.values import Array, Eye, FundusClass, IrClass, Subject

SUBJECT_NAMES = {"fundus": "fundus", "ir": "infrared"}
_REQUIRED = ("image", "mask", "split")
_EYES: dict[str, Eye | None] = {"od": "OD", "os": "OS", "": None}
_DIAGNOSES = {"1": True, "0": False, "1.0": True, "0.0": False, "true": True, "false": False, "": None}


@dataclass(frozen=True)
class Example:
    """One row of `labels.csv`. `person` is its `subject` column, or the image's name if that is empty."""

    image: Path
    mask: Path | None
    split: str
    person: str
    eye: Eye | None = None
    glaucoma: bool | None = None

    def load(self) -> tuple[Array, Array]:
        """The upright RGB image and its mask."""
        try:
            pixels = read_pixels(self.image)
        except (OSError, Rejected, Skipped) as error:
            raise UsageError(f"{self.image}: {error}") from None
        mask = self.load_mask()
        if mask.shape != pixels.shape[:2]:
            raise UsageError(f"{self.mask} has {mask.shape} rows and columns, but its image has {pixels.shape[:2]}")
        return pixels, mask

    def load_mask(self) -> Array:
        if self.mask is None:
            raise UsageError(f"{self.image} has no mask")
        try:
            with Image.open(self.mask) as picture:
                mask = np.asarray(picture if picture.mode == "P" else picture.convert("L"))
        except OSError as error:
            raise UsageError(f"{self.mask} cannot be read: {error}") from None
        strange = set(np.flatnonzero(np.bincount(mask.ravel())).tolist()) - set(IrClass)
        if strange:
            raise UsageError(f"{self.mask} holds the value {min(strange)}; a mask's values are 0 to 4, or 255")
        return mask

    def held_out(self, share: float) -> bool:
        """Whether this person is among the fixed `share` of people that training leaves for validation."""
        return zlib.crc32(self.person.encode()) % 1000 < share * 1000


@dataclass(frozen=True)
class LabelledSet:
    """The rows of one split of one folder that have a mask."""

    name: str
    subject: Subject
    examples: Sequence[Example]

    def part(self, share: float, *, held_out: bool) -> LabelledSet:
        """The people that training leaves for validation, or the rest."""
        examples = [example for example in self.examples if example.held_out(share) == held_out]
        if not examples:
            raise UsageError(f"--hold-out {share} leaves no image of {self.name}")
        return replace(self, examples=examples)

    def expect(self, subject: Subject) -> LabelledSet:
        if self.subject != subject:
            raise UsageError(
                f"the masks in {self.name} are of {SUBJECT_NAMES[self.subject]} images, "
                f"but this pipeline measures {SUBJECT_NAMES[subject]} images"
            )
        return self


def read_labelled(folder: Path, split: str) -> LabelledSet:
    """The labelled images of `split`, or of every split for "all"."""
    listed = _read_rows(folder / "labels.csv")
    examples = [example for example in listed if example.mask and split in ("all", example.split)]
    if not examples:
        splits = ", ".join(sorted({example.split for example in listed if example.mask})) or "none"
        raise UsageError(f"{folder / 'labels.csv'} lists no mask in the split {split!r} (splits with masks: {splits})")
    votes = Counter(_subject_of(example.load_mask()) for example in examples[:: max(1, len(examples) // 5)])
    return LabelledSet(folder.resolve().name, votes.most_common(1)[0][0], examples)


def _subject_of(mask: Array) -> Subject:
    # A fundus mask marks either a cup (2) or an undivided disc (3); an infrared one has both values.
    return "ir" if (mask == FundusClass.CUP).any() and (mask == FundusClass.WHOLE_DISC).any() else "fundus"


def _read_rows(table: Path) -> list[Example]:
    try:
        text = table.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{table} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{table} is not UTF-8; save it as 'CSV UTF-8'") from None
    # Spreadsheets in much of Europe separate with semicolons.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    columns = [name.lower() for name in rows[0][1]] if rows else []
    if missing := [name for name in _REQUIRED if name not in columns]:
        raise UsageError(f"{table} needs the column {missing[0]!r} in its first line")
    return [_example(table, line, dict(zip(columns, cells, strict=False))) for line, cells in rows[1:]]


def _example(table: Path, line: int, row: dict[str, str]) -> Example:
    image, mask, split = (row.get(name, "").replace("\\", "/") for name in _REQUIRED)
    eye, glaucoma = row.get("eye", "").lower(), row.get("glaucoma", "").lower()
    if not image or not split:
        raise UsageError(f"{table}, line {line}: every row needs an image and a split")
    if eye not in _EYES:
        raise UsageError(f"{table}, line {line}: eye is {row['eye']!r}; write OD or OS, or leave it empty")
    if glaucoma not in _DIAGNOSES:
        raise UsageError(f"{table}, line {line}: glaucoma is {row['glaucoma']!r}; write 1 or 0, or leave it empty")
    mask_path = table.parent / mask if mask else None
    if mask_path and not (table.parent / image).is_file():
        raise UsageError(f"{table}, line {line}: there is no file {image}")
    person = row.get("subject") or image
    return Example(table.parent / image, mask_path, split.lower(), person, _EYES[eye], _DIAGNOSES[glaucoma])
