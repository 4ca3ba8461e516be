"""Two of a patient's visits side by side, for example before and after surgery."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ocupipe.errors import UsageError
from ocupipe.model.assessment import obstacle_to_change
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.quantities import Quantity
from ocupipe.model.results import Result
from ocupipe.reports.figures import figure_text, figures_of


class ChangeRow(NamedTuple):
    label: str
    before: str
    after: str
    change: str
    """Empty for a category, for a missing value, and if the two values cannot be compared."""


@dataclass(frozen=True)
class EyeChange:
    title: str
    before: Result
    after: Result
    rows: list[ChangeRow]
    obstacle: str | None
    """Why no change is given."""


@dataclass(frozen=True)
class SideBySide:
    before: str
    after: str
    eyes: list[EyeChange]


class _Examination(NamedTuple):
    modality: str
    pipeline: str
    eye: str


def days_to_compare(record: PatientRecord) -> list[str]:
    return list(_results_by_day(record))


def side_by_side(
    record: PatientRecord,
    before: str | None = None,
    after: str | None = None,
    modalities: Collection[str] | None = None,
) -> SideBySide | None:
    """Return the visits of two days, or None if there is no pair.

    The default is the last visit, beside the last one before it that examined one of the same eyes.
    """
    by_day = _results_by_day(record, modalities)
    for day in (before, after):
        if day and day not in by_day:
            raise UsageError(f"there is no visit of {day} to compare; the patient has {', '.join(by_day) or 'none'}")
    if not by_day:
        return None
    after = after or max(by_day)
    before = before or max((day for day in by_day if day < after and by_day[day].keys() & by_day[after]), default=None)
    if before is None:
        return None
    before, after = sorted((before, after))
    shared = sorted(by_day[before].keys() & by_day[after]) if before != after else []
    eyes = [_eye_change(each, by_day[before][each], by_day[after][each], record.settings) for each in shared]
    return SideBySide(before, after, eyes)


def _results_by_day(
    record: PatientRecord, modalities: Collection[str] | None = None
) -> dict[str, dict[_Examination, Result]]:
    by_day: dict[str, dict[_Examination, Result]] = {}
    for visit in record.visits:
        for result in visit.results:
            is_wanted = modalities is None or result.modality in modalities
            if is_wanted and result.selected and result.modality and result.eye:
                by_day.setdefault(visit.day, {})[_Examination(result.modality, result.pipeline, result.eye)] = result
    return by_day


def _eye_change(examination: _Examination, before: Result, after: Result, settings: ClinicSettings) -> EyeChange:
    catalogue = settings.catalogue
    rows = []
    for name, label, text in figures_of(after, catalogue):
        old, new = before.values.get(name), after.values.get(name)
        is_in_both = name in before.values and (old is not None or new is not None)
        if is_in_both or name in before.categories:
            is_comparable = obstacle_to_change(before, after, settings, name) is None
            change = _change_text(catalogue.quantity(name), old, new) if is_comparable else ""
            rows.append(ChangeRow(label, figure_text(before, name, catalogue), text, change))
    modality = catalogue.subject(examination.modality).label.lower()
    title = f"{EYE_NAMES[examination.eye]}: {modality} ({after.pipeline})"
    return EyeChange(title, before, after, rows, obstacle_to_change(before, after, settings))


def _change_text(quantity: Quantity, old: float | None, new: float | None) -> str:
    if old is None or new is None or quantity.words or quantity.period:
        return ""
    sign = "+" if float(quantity.number(new - old)) > 0 else ""
    return sign + quantity.text(new - old)
