"""Decides what the PDF says about a visit. `pdf.py` only lays that out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.messages import GraderFinding, Report, Signature, UnmeasuredEye
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.results import Result
from ocupipe.model.retakes import gaps_of
from ocupipe.model.visits import Visit, VisitStatus, flags_by_eye
from ocupipe.reports.wording import (
    comparison_remarks,
    decision_in_words,
    examination_label,
    findings_in_words,
    follow_up_in_words,
    local_day,
    unmeasured_eyes,
)


class Statement(NamedTuple):
    """One row of the summary at the top of a visit's page."""

    label: str
    lines: Sequence[str]
    needs_attention: bool = False


@dataclass(frozen=True)
class VisitPage:
    title: str
    """Such as `Visit 2026-03-01`."""
    headline: str
    """The decision, or why there is none."""
    caution: str = ""
    is_signed: bool = False
    """Whether a signature covers all of the results."""
    needs_attention: bool = False
    statements: Sequence[Statement] = ()
    results: Sequence[Result] = ()


@dataclass
class Examination:
    """The two eyes under one pipeline. An eye that was not measured has its refused image, if there is one."""

    modality: str | None
    pipeline: str
    title: str = ""
    eyes: dict[str, Result] = field(default_factory=dict)


def pages_of_patient(record: PatientRecord) -> list[VisitPage]:
    """Return a page for each visit, the latest first, and then pages for the images that are in no visit."""
    pages = [_visit_page(record, visit, is_latest=visit is record.visits[-1]) for visit in reversed(record.visits)]
    unplaced = sorted(record.unplaced, key=lambda result: (result.time, result.capture.id), reverse=True)
    for _, group in groupby(unplaced, lambda result: result.capture.id):
        results = list(group)
        headline = "This image is in no visit, because its capture time is unknown"
        statements = [_flags(results), *([] if pages else [_follow_ups(record)])]
        pages.append(VisitPage(f"Undated, arrived {results[0].day}", headline, statements=statements, results=results))
    pages = pages or [VisitPage("No visit", "No image is certainly of this patient")]
    disputed = dict.fromkeys(
        f"Capture {each.capture.id} ({each.day}) is left out, because its sources disagree on whose image it is."
        for each in record.disputed
    )
    first = replace(pages[0], statements=[*pages[0].statements, Statement("Not used", list(disputed), True)])
    return [first, *pages[1:]]


def page_of_report(report: Report, record: PatientRecord, visit: Visit) -> VisitPage:
    """`visit` has only the results that the report holds."""
    title = f"Visit {report.day}"
    if report.standing == "withdrawn":
        return VisitPage(title, "This report is withdrawn", report.caution, needs_attention=True)
    signature, status = report.signature, record.statuses.get(visit.id)
    statements = [
        *_signature(signature),
        _follow_ups(record, until=visit.day),
        *_assessment(record, visit, status, report.unmeasured, is_complete=not report.under_review),
    ]
    headline = f"Decision: {signature.decision}" if signature else "Not signed yet"
    return VisitPage(title, headline, report.caution, signature is not None, _refers(visit), statements, visit.results)


def examinations_of(results: Sequence[Result], settings: ClinicSettings) -> list[Examination]:
    """Return the main examinations first, and then those that only add to them."""
    found: dict[tuple[str | None, str], Examination] = {}
    shown = [(result.modality, result) for result in results if result.selected]
    for gap in gaps_of(results, settings):
        if gap.result:
            shown.append((gap.modality, gap.result))
    for modality, result in shown:
        if result.eye:
            examination = found.setdefault((modality, result.pipeline), Examination(modality, result.pipeline))
            examination.eyes.setdefault(result.eye, result)
    modalities = [modality for modality, _ in found]
    for (modality, pipeline), examination in found.items():
        label = examination_label(modality, examination.eyes.values(), settings.catalogue) if modality else "Images"
        examination.title = f"{label} ({pipeline})" if modalities.count(modality) > 1 else label

    def order(examination: Examination) -> tuple[bool, str, bool, str]:
        has_shapes = any(each.analysis and each.analysis.shapes for each in examination.eyes.values())
        modality = examination.modality
        return settings.is_supplementary(modality), modality or "", not has_shapes, examination.pipeline

    return sorted(found.values(), key=order)


def _visit_page(record: PatientRecord, visit: Visit, *, is_latest: bool) -> VisitPage:
    status, decision = record.statuses.get(visit.id), visit.decision
    grading = decision.grading
    signature, caution = None, ""
    headline = decision_in_words(status) if status else "Not signed yet"
    if grading:
        signature = Signature(grading.grader, grading.signed_at, grading.decision, decision.note, decision.findings)
        headline = f"Decision: {grading.decision}"
        if status and status.reopened:
            headline = f"Earlier decision: {grading.decision}"
            caution = f"Reopened: {status.reopened}. The visit must be signed again."
        elif decision.awaits:
            caution = "This decision is in force, and the visit also waits for another grader's reading."
    statements = [
        *_signature(signature),
        *([_follow_ups(record)] if is_latest else []),
        *_assessment(record, visit, status, unmeasured_eyes(visit.results, record.settings)),
    ]
    is_signed = grading is not None and not visit.changes
    return VisitPage(f"Visit {visit.day}", headline, caution, is_signed, _refers(visit), statements, visit.results)


def _refers(visit: Visit) -> bool:
    return visit.decision.grading is not None and visit.decision.grading.refers


def _signature(signature: Signature | None) -> Iterator[Statement]:
    if signature:
        yield Statement("Signed", [f"by {signature.by} on {local_day(signature.at)}"])
        yield Statement("Grader's note", [signature.note] if signature.note else [])
        yield _findings(signature.findings)


def _findings(findings: Sequence[GraderFinding]) -> Statement:
    return Statement("Findings", findings_in_words(findings) or ["The grader recorded no finding."], bool(findings))


def _follow_ups(record: PatientRecord, until: str | None = None) -> Statement:
    still_open = [each for each in record.follow_ups if each.status.state == "open"]
    wanted = [each for each in still_open if until is None or each.key.day <= until]
    return Statement("Open follow-ups", [follow_up_in_words(each) for each in wanted], True)


def _assessment(
    record: PatientRecord,
    visit: Visit,
    status: VisitStatus | None,
    unmeasured: Iterable[UnmeasuredEye],
    *,
    is_complete: bool = True,
) -> Iterator[Statement]:
    """What the software flagged, and all that it did not measure or compare."""
    flags = _flags(visit.results)
    gaps = [_gap(each, record.settings) for each in unmeasured]
    if is_complete and status and visit.results and not (status.flags or status.remarks or gaps):
        flags = Statement("Software", ["Nothing is flagged."])
    yield flags
    if is_complete:  # otherwise a rise may rest on a value that the report has removed
        remarks = comparison_remarks(record)
        yield Statement("Change", [each.sentence for each in remarks if (each.day, each.kind) == (visit.day, "rise")])
    yield Statement("Not measured", gaps, True)
    if status and status.remarks:
        yield Statement("Remarks", [f"{status.remarks[0].upper()}{status.remarks[1:]}."])
    of_the_day = record.patient.fields_by_day.get(visit.day, {})
    fields = "; ".join(f"{name}: {value}" for name, value in of_the_day.items())
    yield Statement("Clinic's data", [fields] if fields else [])


def _flags(results: Iterable[Result]) -> Statement:
    lines = [
        f"{EYE_NAMES.get(eye, 'Eye unknown')}: {', '.join(labels)}" for eye, labels in flags_by_eye(results).items()
    ]
    return Statement("Software flags", lines, True)


def _gap(eye: UnmeasuredEye, settings: ClinicSettings) -> str:
    modality = f", {settings.catalogue.subject(eye.subject).label.lower()}" if eye.subject else ""
    return f"{EYE_NAMES[eye.eye]}{modality}: {eye.reason}"
