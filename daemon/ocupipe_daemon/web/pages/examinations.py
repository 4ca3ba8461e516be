"""Arranges a visit's results for a page, so that like stands beside like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ocupipe.model.assessment import obstacle_to_change
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import EYES
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.results import Result
from ocupipe.model.visits import Visit
from ocupipe.reports.figures import figures_of
from ocupipe.reports.wording import examination_label
from ocupipe_daemon.web.wording import catalogue


@dataclass
class EyeResults:
    selected: Result | None = None
    others: list[Result] = field(default_factory=list)
    earlier: Result | None = None
    """The selected result of the last visit that has one."""
    obstacle: str | None = None
    """Why a difference from the earlier figures must not be read as a change."""

    @property
    def results(self) -> list[Result]:
        return [self.selected, *self.others] if self.selected else self.others


@dataclass
class Examination:
    """Both eyes under one modality and pipeline."""

    modality: str | None
    pipeline: str
    eyes: dict[str, EyeResults] = field(default_factory=lambda: {eye: EyeResults() for eye in EYES})
    is_addition: bool = False
    """Whether an examination before it shows all of its images, so that it only adds figures."""

    @property
    def results(self) -> list[Result]:
        return [result for eye in self.eyes.values() for result in eye.results]

    @property
    def label(self) -> str:
        return examination_label(self.modality, self.results, catalogue()) if self.modality else "Not measured"


def examinations_of(results: Sequence[Result]) -> list[Examination]:
    """Group the results whose eye is known. The main modalities come first, in the order of their declaration."""
    examinations: list[Examination] = []
    for result in sorted(results, key=_precedence):
        if result.eye is None:
            continue
        examination = next((each for each in examinations if _belongs_to(result, each)), None)
        if examination is None:
            examinations.append(examination := Examination(result.modality, result.pipeline))
        if result.selected:
            examination.eyes[result.eye].selected = result
        else:
            examination.eyes[result.eye].others.append(result)
    shown: set[int] = set()
    for examination in examinations:
        captures = {result.capture.id for result in examination.results}
        examination.is_addition = captures <= shown
        shown |= captures
    return examinations


def _precedence(result: Result) -> tuple[bool, bool, int, bool, str, str]:
    declared = list(catalogue().subjects)
    return (
        result.modality is not None and catalogue().subject(result.modality).supplementary,
        result.modality is None,
        declared.index(result.modality) if result.modality in declared else len(declared),
        bool(result.categories),  # a classifier's result has no outlines
        result.pipeline,
        result.time,
    )


def _belongs_to(result: Result, examination: Examination) -> bool:
    """A refused image may have no modality. It then goes with the images of its camera."""
    if result.pipeline != examination.pipeline:
        return False
    if result.modality is None and any(each.capture.camera == result.capture.camera for each in examination.results):
        return True
    return result.modality == examination.modality


def with_earlier_results(record: PatientRecord, visit: Visit) -> list[Examination]:
    """Return a visit's examinations, with each eye's result from the visit before."""
    examinations = examinations_of(visit.results)
    past = [result for each in record.visits if each.day < visit.day for result in each.results if result.selected]
    for examination in examinations:
        for eye, shown in examination.eyes.items():
            alike = [each for each in past if (each.eye, each.modality) == (eye, examination.modality)]
            if shown.selected:  # another pipeline's result will do only if it has the same kind of figures
                alike = [each for each in alike if _share_a_main_figure(each, shown.selected)]
            shown.earlier = max(alike, key=lambda each: (each.day, each.pipeline == examination.pipeline), default=None)
            if shown.earlier and shown.selected:
                shown.obstacle = _obstacle_to_any_change(shown.earlier, shown.selected, record.settings)
    return examinations


def _obstacle_to_any_change(earlier: Result, result: Result, settings: ClinicSettings) -> str | None:
    """Return why at least one of the figures that the page shows cannot be compared, or None if all of them can."""
    for name, _label, _text in figures_of(result, settings.catalogue):
        if obstacle := obstacle_to_change(earlier, result, settings, name):
            return obstacle
    return None


def _share_a_main_figure(one: Result, other: Result) -> bool:
    shared = {*one.values, *one.categories} & {*other.values, *other.categories}
    return bool(shared and (one.pipeline == other.pipeline or catalogue().ranked(shared, "headline")))


def summary_pairs(results: Sequence[Result]) -> list[dict[str, Result | None]]:
    """Return the result that stands for each eye in a list's row: one pair for each main examination.

    No result hides a flagged one, and an image of an unknown eye fills an empty place.
    """
    unknown = [result for result in results if result.eye is None]
    pairs: list[dict[str, Result | None]] = []
    for examination in examinations_of(results) or [Examination(None, "")]:
        if examination.is_addition and not any(result.flagged for result in examination.results):
            continue
        pair: dict[str, Result | None] = {}
        for eye, shown in examination.eyes.items():
            pair[eye] = max(shown.results, key=lambda each: (each.flagged, each.selected), default=None)
            if pair[eye] is None and unknown:
                pair[eye] = unknown.pop(0)
        pairs.append(pair)
    return pairs
