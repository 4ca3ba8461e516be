"""Labelled folders, which `train` and `evaluate` read: images, masks and a `labels.csv` that lists them."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ocupipe.errors import UsageError
from ocupipe.model.identity import Eye
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.subject import Subject
from ocupipe.plugin.training_data import Example, LabelledSet

_REQUIRED = ("image", "mask", "split")
_EYES: dict[str, Eye | None] = {"od": "OD", "os": "OS", "": None}
_DIAGNOSES = {"1": True, "0": False, "1.0": True, "0.0": False, "true": True, "false": False, "": None}


def read_labelled(folder: Path, split: str, subjects: Mapping[str, Subject] | None = None) -> LabelledSet:
    """The labelled images of `split`, or of every split for "all". `subjects` are by default the installed ones."""
    listed = _read_rows(folder / "labels.csv")
    examples = [example for example in listed if example.mask and split in ("all", example.split)]
    if not examples:
        splits = ", ".join(sorted({example.split for example in listed if example.mask})) or "none"
        raise UsageError(f"{folder / 'labels.csv'} lists no mask in the split {split!r} (splits with masks: {splits})")
    subject = _subject_of(examples[:: max(1, len(examples) // 5)], subjects or Registry().subjects)
    examples = [replace(example, mask_values=tuple(subject.mask_values)) for example in examples]
    examples[0].load_mask()  # so that a folder of other pictures is refused at once
    return LabelledSet(folder.resolve().name, subject.name, examples)


def _subject_of(examples: Sequence[Example], subjects: Mapping[str, Subject]) -> Subject:
    """The one that owns most of the masks. Of several, the last to be offered, as it knew of the others."""
    masks = [example.load_mask() for example in examples]
    votes = {name: sum(map(subject.owns, masks)) for name, subject in subjects.items()}
    if not any(votes.values()):
        raise UsageError(f"{examples[0].mask} is no mask of any subject ({', '.join(subjects)})")
    return subjects[max(reversed(votes), key=votes.__getitem__)]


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
    return Example(table.parent / image, mask_path, split.lower(), person, _EYES[eye], _DIAGNOSES[glaucoma], labels=row)
