"""Collects two pipelines' stored results and the graders' verdicts on the same images, for `ocupipe compare`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, NamedTuple

from ocupipe.clinic.session import Clinic
from ocupipe.engine.flagging import flags_within_image
from ocupipe.errors import UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.people import Actor
from ocupipe.model.results import Result
from ocupipe.progress import track
from ocupipe.reports.lines import result_line
from ocupipe.store.filters import names_in_use
from ocupipe.store.queries import analysed_by_both
from ocupipe.store.results import find_results

_Lines = list[dict[str, Any]]


class StoredLines(NamedTuple):
    first: _Lines
    second: _Lines
    """These two are what the pipelines found, before any review."""
    reference: _Lines
    """The results that a grader accepted or corrected, under any pipeline."""


def stored_lines(clinic: Clinic, first: str, second: str) -> StoredLines:
    """Return the lines of the images that both pipelines have analysed. Either may be a shadow pipeline."""
    if first == second:
        raise UsageError("name two different pipelines")
    found, catalogue = StoredLines([], [], []), clinic.catalogue
    concerning: set[Concerning] = set()
    for results in track(_results_by_image(clinic, first, second), "Reading"):
        sides = [[each for each in results if each.pipeline == name and each.machine] for name in (first, second)]
        graded = [each for each in results if _can_be_reference(each, [*sides[0], *sides[1]], catalogue)]
        found.reference.extend(result_line(each, None, clinic.files.root) for each in graded)
        for lines, side in zip((found.first, found.second), sides, strict=True):
            lines.extend(_machine_lines(clinic, side, catalogue, with_shapes=bool(graded)))
        concerning.update(map(Concerning.result, results))
    clinic.audit(Actor.at_terminal(), "exported", "a comparison of two pipelines", concerning)
    return found


def _results_by_image(clinic: Clinic, first: str, second: str) -> Iterator[list[Result]]:
    with clinic.reading() as transaction:
        stored = names_in_use(transaction, "pipeline")
        for name in (first, second):
            if name not in stored:
                raise UsageError(
                    f"the pipeline {name!r} has no stored results (these have: {', '.join(stored) or 'none'}); "
                    "list it as a folder's `shadow` and run `ocupipe reprocess`, or name the images to compare on"
                )
        results = chain.from_iterable(find_results(transaction, [analysed_by_both(first, second)]))
        originals = (each for each in results if each.duplicate_of is None)
        for _, of_image in groupby(originals, lambda each: each.capture.id):
            yield list(of_image)


def _can_be_reference(result: Result, compared: Sequence[Result], catalogue: QuantityCatalogue) -> bool:
    """A verdict on another kind of result, such as the vessels, says nothing about the compared pipelines."""
    if not (result.measured and result.review in ("accepted", "corrected")):
        return False
    alike = [each.machine for each in compared if each.machine and each.machine.modality == result.modality]
    names = {name for analysis in alike for name in (*analysis.values, *analysis.categories)}
    # Lesser measurements, such as the swelling score, are shared by pipelines of quite different kinds.
    return bool(catalogue.ranked(names & {*result.values, *result.categories}, "headline"))


def _machine_lines(
    clinic: Clinic, results: Sequence[Result], catalogue: QuantityCatalogue, *, with_shapes: bool
) -> _Lines:
    """A shadow result has no stored flags, so both pipelines get those that each image raises by itself."""
    lines = []
    for result in results:
        if machine := result.machine:
            unreviewed = replace(
                result,
                analysis=machine if with_shapes else replace(machine, shapes_json="{}"),
                status=machine.status,
                reason=machine.reason,
                modality=machine.modality,
                fingerprint=machine.fingerprint,
                verdict=None,
            )
            lines.append(result_line(unreviewed, None, clinic.files.root))
    labels = flags_within_image(lines, catalogue)
    return [
        line | {"flagged": bool(raised), "flags": ", ".join(raised) or None}
        for line, raised in zip(lines, labels, strict=True)
    ]
