"""Sentences about a patient's record that the pages, the PDF and the commands share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Literal, NamedTuple

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.follow_ups import FollowUp
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.messages import GraderFinding, UnmeasuredEye
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Patient
from ocupipe.model.results import Result
from ocupipe.model.retakes import gaps_of
from ocupipe.model.visits import VisitStatus

_AWAITED = {"second reading": "a second reading", "arbitration": "a third grader, because two readings differ"}


class ComparisonRemark(NamedTuple):
    day: str
    kind: Literal["rise", "obstacle"]
    sentence: str


def examination_label(modality: str, results: Iterable[Result], catalogue: QuantityCatalogue) -> str:
    """Return the heading of one pipeline's results. That of a classifier names its category, and not the modality."""
    classified = [each for each in results if each.categories and each.analysis and not each.analysis.shapes]
    labels = dict.fromkeys(catalogue.quantity(name).label for each in classified for name in each.categories)
    return ", ".join(labels) or catalogue.subject(modality).label


def comparison_remarks(record: PatientRecord) -> list[ComparisonRemark]:
    """Return what comparing a patient's results shows: each rise, and each comparison that is impossible."""
    catalogue = record.settings.catalogue
    remarks: dict[object, ComparisonRemark] = {}
    for each in record.comparisons:
        quantity = catalogue.quantity(each.quantity)
        if each.obstacle:
            what = "Some visits" if each.test == "rise" else f"The two eyes of {each.day}"
            remedy = f" To make them comparable, run: {each.remedy}" if each.remedy else ""
            remark = ComparisonRemark(each.day, "obstacle", f"{what} cannot be compared: {each.obstacle}.{remedy}")
            remarks[remark] = remark
        elif each.flagged and each.eye:
            earlier = quantity.text(each.other_value, catalogue.extra_places(quantity, each.other_value))
            later = quantity.text(each.value, catalogue.extra_places(quantity, each.value))
            sentence = (
                f"{EYE_NAMES[each.eye]}: {quantity.label.lower()} went from {earlier} on {each.other_day} "
                f"to {later} on {each.day}, which is more than noise."
            )
            # The comparisons are in order of size, so the largest rise is kept.
            remarks[each.day, each.eye, each.quantity, each.pipeline] = ComparisonRemark(each.day, "rise", sentence)
    return list(remarks.values())


def unmeasured_eyes(results: Sequence[Result], settings: ClinicSettings) -> tuple[UnmeasuredEye, ...]:
    """Return each eye and modality of a visit that has no measurement, with the reason."""
    found = []
    for gap in gaps_of(results, settings):
        reason = "No image was taken."
        if gap.result:
            flags = f" Flagged for review: {', '.join(gap.result.flag_labels)}." if gap.result.flagged else ""
            reason = f"{gap.result.reason}{flags}"
        if gap.target.eye:
            found.append(UnmeasuredEye(gap.target.eye, gap.modality, reason))
    return tuple(found)


def review_in_words(result: Result) -> str:
    if (verdict := result.verdict) is None:
        return "Not reviewed"
    words = f"{verdict.review.capitalize()} by {verdict.reviewer} on {local_day(verdict.reviewed_at)}"
    if verdict.review == "corrected" and verdict.accepted_by:
        words += f", accepted by {verdict.accepted_by}"
    return f"{words}: {verdict.note}" if verdict.note else words


def decision_in_words(visit: VisitStatus) -> str:
    awaited = _AWAITED.get(visit.state)
    if visit.decision is None or visit.signed_at is None:
        return f"Waiting for {awaited}" if awaited else "Not signed yet"
    words = f"{visit.decision}, signed by {visit.signed_by} on {local_day(visit.signed_at)}"
    if visit.decision_note:
        words += f": {visit.decision_note}"
    if visit.reopened:
        return f"Reopened: {visit.reopened}. The decision before that was {words}"
    return f"Decision: {words}. The visit also waits for {awaited}" if awaited else f"Decision: {words}"


def findings_in_words(findings: Iterable[GraderFinding]) -> list[str]:
    """Return a line for each eye that has findings, such as `Right eye (OD): retinopathy, maculopathy`."""
    by_eye: dict[str, list[str]] = {}
    for finding in sorted(findings):
        by_eye.setdefault(finding.eye, []).append(finding.name)
    return [f"{EYE_NAMES[eye]}: {', '.join(names)}" for eye, names in by_eye.items()]


def follow_up_in_words(follow_up: FollowUp) -> str:
    """Return a phrase such as `Retake of OD from the visit of 2026-03-01` or `Recall, due 2027-03-01`."""
    key, status = follow_up.key, follow_up.status
    words = f"Urgent {key.kind}" if status.urgent else key.kind.capitalize()
    if key.eye:
        words += f" of {key.eye}"
    return f"{words}, due {status.due}" if status.due else f"{words} from the visit of {key.day}"


def fields_of(patient: Patient, day: str | None = None) -> dict[str, str]:
    """Return a patient's further fields from the register: those without a date, and those of this day."""
    return {**patient.fields, **patient.fields_by_day.get(day or "", {})}


def local_day(moment: str) -> date:
    return datetime.fromisoformat(moment).astimezone().date()
