"""The flags of result lines that are not in a database. The same rules apply as in the database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ocupipe.engine.lines import Line, categories_of, numbers_of
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.visits import Shot, assess, flag_pictures


def flags_within_image(lines: Sequence[Line], quantity_catalogue: QuantityCatalogue) -> list[list[str]]:
    """Return the labels of each line's flags. The lines are one pipeline's results for the eyes of one image."""
    results = [_result(line) for line in lines]
    flag_pictures(results, quantity_catalogue)
    return [result.flags(quantity_catalogue) for result in results]


def flags_across_images(lines: Sequence[Line], quantity_catalogue: QuantityCatalogue) -> list[list[str]]:
    """Return the labels of each line's flags, including those that compare a patient's eyes or visits.

    All images are taken to come from one camera, and a patient's undated images from one day.
    """
    results = [_result(line) for line in lines]
    by_patient: dict[object, list[Shot]] = defaultdict(list)
    for line, result in zip(lines, results, strict=True):
        if line["status"] == "measured":
            by_patient[line["patient"] or (line["file"],)].append(result)
        else:
            flag_pictures([result], quantity_catalogue)
    for of_patient in by_patient.values():
        assess(of_patient, quantity_catalogue)
    return [result.flags(quantity_catalogue) for result in results]


def _result(line: Line) -> Shot:
    time = line["captured_at"] or ""
    return Shot(
        key=None,
        pipeline=line["pipeline"],
        subject=line["subject"],
        eye=line["eye"],
        values=numbers_of(line),
        categories=categories_of(line),
        day=time[:10],
        dated=bool(time),
        in_conflict=bool(line["conflict"]),
        merit=(line["confidence"] or 0,),
        picture=line["file"] if line["position"] else None,
        moment=time if "T" in time else None,
    )
