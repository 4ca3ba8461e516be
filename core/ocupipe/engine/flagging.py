"""The flags of result lines that are not in a database. The same rules apply as in the database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ocupipe.engine.lines import Line, categories_of, numbers_of
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.comparisons import EyeImage, Measured, assess
from ocupipe.model.results import ResultKey


def flags_within_image(lines: Sequence[Line], quantity_catalogue: QuantityCatalogue) -> list[list[str]]:
    """Return the labels of each line's flags. The lines are one pipeline's results for the eyes of one image."""
    return _labels([_eye_image(line, 0, selectable=False) for line in lines], quantity_catalogue)


def flags_across_images(lines: Sequence[Line], quantity_catalogue: QuantityCatalogue) -> list[list[str]]:
    """Return the labels of each line's flags, including those that compare a patient's eyes or visits.

    All images are taken to come from one camera, and a patient's undated images from one day.
    """
    numbers: dict[Hashable, int] = {}
    by_patient: dict[Hashable, dict[int, EyeImage]] = defaultdict(dict)
    for place, line in enumerate(lines):
        number = numbers.setdefault((line["file"], line["sha256"]), len(numbers))
        by_patient[line["patient"] or number][place] = _eye_image(line, number, selectable=line["status"] == "measured")
    labels: dict[int, list[str]] = {}
    for images in by_patient.values():
        labels.update(zip(images, _labels(list(images.values()), quantity_catalogue), strict=True))
    return [labels[place] for place in range(len(lines))]


def _labels(images: Sequence[EyeImage], catalogue: QuantityCatalogue) -> list[list[str]]:
    assessment = assess(images, catalogue)
    return [list(dict.fromkeys(flag.label for flag in assessment.flags_of(each.key, catalogue))) for each in images]


def _eye_image(line: Line, number: int, *, selectable: bool) -> EyeImage:
    time = line["captured_at"] or ""
    return EyeImage(
        key=ResultKey(number, line["pipeline"], line["position"] or ""),
        shown=Measured(numbers_of(line)),
        modality=line["subject"],
        eye=line["eye"],
        day=time[:10],
        categories=categories_of(line),
        selectable=selectable,
        dated=bool(time),
        moment=time if "T" in time else None,
        in_conflict=bool(line["conflict"]),
        merit=(line["confidence"] or 0,),
    )
