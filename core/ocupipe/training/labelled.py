"""Labelled folders, which `train` and `evaluate` read: images, masks and a `labels.csv` that lists them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocupipe.engine.tables import MissingColumn, read_csv
from ocupipe.errors import UsageError, unknown
from ocupipe.model.identity import Eye
from ocupipe.model.quantities import Quantity
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.subject import Subject
from ocupipe.plugin.training_data import Example, LabelledSet

DEFAULT_DIAGNOSIS = "glaucoma"
_EYES: dict[str, Eye | None] = {"od": "OD", "os": "OS", "": None}
_DIAGNOSES = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "no"), False),
    "": None,
}


class NoLabels(UsageError):
    """A `labels.csv` has none of the labels that are needed."""


def read_labelled(
    folder: Path, split: str, subjects: Mapping[str, Subject] | None = None, label_columns: Collection[str] = ()
) -> LabelledSet:
    """Read the images of `split`, or of every split for "all", that have a mask or a value in one of `label_columns`.

    `subjects` are the modalities that the masks may be of; by default the installed ones. With `label_columns`, the
    columns `mask` and `split` are optional, and without `split` every row is in the test split.
    """
    examples = _read_examples(folder / "labels.csv", split, label_columns)
    masked = [example for example in examples if example.mask]
    if not masked:
        return LabelledSet(folder.resolve().name, "", examples)
    subject = _subject_of(masked[:: max(1, len(masked) // 5)], subjects or Registry().subjects)
    replace(masked[0], mask_values=tuple(subject.mask_values)).load_mask()  # so that other masks are refused at once
    examples = [replace(example, mask_values=tuple(subject.mask_values)) for example in examples]
    return LabelledSet(folder.resolve().name, subject.name, examples)


def _read_examples(table: Path, split: str, label_columns: Collection[str]) -> list[Example]:
    try:
        rows = read_csv(table, required=("image",) if label_columns else ("image", "mask", "split"))
    except MissingColumn as error:
        raise NoLabels(str(error)) from None
    wanted = dict.fromkeys(("mask", *label_columns))
    examples, splits = [], set()
    for line, row in rows:
        if not any(row.get(column) for column in wanted):
            continue
        example = _example(table, line, row)
        splits.add(example.split)
        if split not in ("all", example.split):
            continue
        if not example.image.is_file():
            raise UsageError(f"{table}, line {line}: there is no file {row['image']}")
        # Where the column is asked for by name, it may hold a category's labels. `diagnosis_of` checks it then.
        if DEFAULT_DIAGNOSIS not in wanted and row.get(DEFAULT_DIAGNOSIS, "").lower() not in _DIAGNOSES:
            raise UsageError(f"{table}, line {line}: {_invalid_diagnosis(DEFAULT_DIAGNOSIS, row[DEFAULT_DIAGNOSIS])}")
        examples.append(example)
    if not examples:
        others = f"splits with {'labels' if label_columns else 'masks'}: {', '.join(sorted(splits)) or 'none'}"
        raise NoLabels(f"{table} lists no {' or '.join(wanted)} in the split {split!r} ({others})")
    return examples


def positive_label(labels: Sequence[str], diagnosis: str) -> str:
    """Return the label that means disease: one such as "yes" or the diagnosis's own name, or else the last."""
    named = [label for label in labels if label.lower() == diagnosis or _DIAGNOSES.get(label.lower())]
    return named[0] if named else labels[-1]


def label_of(example: Example, category: Quantity) -> str | None:
    """Return the label in the column that is named after a category. A cell holds a label, or its position from 0."""
    cell = example.labels.get(category.name, "")
    if not cell:
        return None
    by_spelling = {label.casefold(): label for label in category.categories}
    if not any(label.isdecimal() for label in category.categories):
        labels = list(category.categories)
        if len(labels) == 2 and labels[0] == positive_label(labels, category.name):
            labels.reverse()  # 1 means disease, in whichever order the model has its labels
        by_spelling |= {str(index): label for index, label in enumerate(labels)}
    label = by_spelling.get(cell.casefold()) or by_spelling.get(cell.removesuffix(".0"))
    if label is None:
        raise UsageError(f"{example.image} has an {unknown(f'label of {category.name}', cell, category.categories)}")
    return label


def diagnosis_of(example: Example, column: str, categories: Sequence[Quantity] = ()) -> bool | None:
    """Return the diagnosis in a column, which holds 1 or 0, or the two labels of the category with its name."""
    for category in categories:
        if category.name == column:
            label = label_of(example, category)
            if label is None or len(category.categories) > 2:
                return None
            return label == positive_label(category.categories, column)
    cell = example.labels.get(column, "")
    if cell.lower() not in _DIAGNOSES:
        raise UsageError(f"{example.image}: {_invalid_diagnosis(column, cell)}")
    return _DIAGNOSES[cell.lower()]


def _invalid_diagnosis(column: str, cell: str) -> str:
    return f"{column} is {cell!r}; write 1 or 0, or leave it empty"


def _subject_of(examples: Sequence[Example], subjects: Mapping[str, Subject]) -> Subject:
    """Return the modality that owns the most masks. The last registered wins a tie, as its author knew the others."""
    masks = [example.load_mask() for example in examples]
    votes = {name: sum(map(subject.owns, masks)) for name, subject in subjects.items()}
    if not any(votes.values()):
        values = ", ".join(map(str, np.unique(masks[0])))
        raise UsageError(
            f"{examples[0].mask} is not a mask of any modality ({', '.join(subjects)}): it holds the values {values}. "
            "See docs/training.md for the value of each structure"
        )
    return subjects[max(reversed(votes), key=votes.__getitem__)]


def _example(table: Path, line: int, row: dict[str, str]) -> Example:
    image, mask = (row.get(name, "").replace("\\", "/") for name in ("image", "mask"))
    split, eye = row.get("split", "test").lower(), row.get("eye", "").lower()
    if not image or not split:
        raise UsageError(f"{table}, line {line}: every row needs an image and a split")
    if eye not in _EYES:
        raise UsageError(f"{table}, line {line}: eye is {row['eye']!r}; write OD or OS, or leave it empty")
    return Example(
        image=table.parent / image,
        mask=table.parent / mask if mask else None,
        split=split,
        person=row.get("subject") or image,
        eye=_EYES[eye],
        glaucoma=_DIAGNOSES.get(row.get(DEFAULT_DIAGNOSIS, "").lower()),
        labels=row,
    )
