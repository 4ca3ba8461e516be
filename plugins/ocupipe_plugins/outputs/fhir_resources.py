"""Converts a report to FHIR R4 resources."""

from __future__ import annotations

import re
from base64 import b64encode
from datetime import datetime
from typing import Any
from urllib.parse import quote
from uuid import UUID, uuid5

from ocupipe import DISCLAIMER, Figure, Reading, Report

Json = dict[str, Any]
IDENTIFIER_SYSTEM = "urn:ietf:rfc:3986"

_HL7 = "http://terminology.hl7.org/CodeSystem"
_EYE_NAMES = {"OD": "Right eye", "OS": "Left eye"}
# SNOMED CT's "Entire eye", as in HL7's value set EyecareTargetSiteCodes, and its newer "Entire eye proper".
# The better known 18944008 and 8966001 are inactive.
_EYE_CODES = {"OD": ("362502000", "1290043002"), "OS": ("362503005", "1290041000")}
# DICOM PS3.16, annex D.
_DICOM_CODES = {
    "vcdr": {"code": "131257", "display": "Cup to disc ratio vertical"},
    "hcdr": {"code": "131258", "display": "Cup to disc ratio horizontal"},
    "area_cdr": {"code": "131256", "display": "Cup to disc area ratio"},
}
# In UCUM, text in braces is only a note, and counts as 1.
_UCUM = {"": "1", "px": "{pixel}", "px/s": "{pixel}/s", "/min": "/min"} | {
    unit: unit for unit in ("mm", "mm/s", "mm2", "um", "s", "ms", "%", "deg", "Hz")
}


def resources_of(report: Report, patient_system: str | None, with_pdf: bool) -> list[Json]:
    """The DiagnosticReport, then its Observations, then the Observations that it retracts."""
    current = [_observation(report, each, figure) for each in report.readings for figure in each.figures]
    retracted = [_retraction(report, each, figure) for each in report.retracted for figure in each.figures]
    subject = _subject(report, patient_system)
    return [
        {name: value for name, value in resource.items() if value} | {"subject": subject}  # FHIR allows no empty value
        for resource in (_diagnostic_report(report, current, with_pdf), *current, *retracted)
    ]


def reference_to(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _subject(report: Report, system: str | None) -> Json:
    """Without a system, the server must not search: another patient may have the same number in another system."""
    identifier: Json = {"value": report.patient}
    if report.filing.issuer:
        identifier["assigner"] = {"display": report.filing.issuer}
    if system is None:
        return {"type": "Patient", "identifier": identifier}
    token = "|".join(quote(re.sub(r"[\\,$|]", r"\\\g<0>", part), safe=":/") for part in (system, report.patient))
    return {
        "reference": f"Patient?identifier={token}",
        "type": "Patient",
        "identifier": identifier | {"system": system},
    }


def _resource(kind: str, identifier: str, report: Report) -> Json:
    return {
        "resourceType": kind,
        "id": identifier,
        "identifier": [{"system": IDENTIFIER_SYSTEM, "value": f"urn:uuid:{identifier}"}],
        "effectiveDateTime": report.day,
        "issued": report.made_at,
    }


def _status(report: Report) -> str:
    if report.standing == "withdrawn":
        return "entered-in-error"
    return "preliminary" if report.under_review else report.standing


def _concept(kind: str, code: str, text: str) -> Json:
    """A concept in one of our own code systems. A FHIR code may contain only single spaces."""
    return {"coding": [{"system": f"urn:ocupipe:{kind}", "code": " ".join(code.split())}], "text": text}


def _diagnostic_report(report: Report, observations: list[Json], with_pdf: bool) -> Json:
    resource = _resource("DiagnosticReport", report.visit_identifier, report)
    if accession := report.filing.accession_number:
        kind = {"coding": [{"system": f"{_HL7}/v2-0203", "code": "ACSN"}]}
        resource["identifier"].append({"type": kind, "value": accession})
    if with_pdf:
        pdf = {"contentType": "application/pdf", "title": report.title, "data": b64encode(report.pdf()).decode()}
        resource["presentedForm"] = [pdf]
    if report.signature:
        resource["resultsInterpreter"] = [{"display": report.signature.by}]
    conclusions = _coded_conclusions(report)
    return resource | {
        "status": _status(report),
        "code": {"coding": [{"system": "http://loinc.org", "code": "18748-4"}], "text": report.title},
        "result": [{"reference": reference_to(each)} for each in observations],
        "conclusion": _conclusion(report, conclusions),
        "conclusionCode": conclusions,
    }


def _coded_conclusions(report: Report) -> list[Json]:
    """The decision, the findings and the unmeasured eyes. As parts of the report, they never need a retraction."""
    concepts = []
    if signature := report.signature:
        concepts.append(_concept("decision", signature.decision, f"Decision: {signature.decision}"))
        for finding in signature.findings:
            text = f"{_EYE_NAMES[finding.eye]}, grader's finding: {finding.name}"
            concepts.append(_concept("finding", f"{finding.eye}:{finding.name}", text))
    for each in report.unmeasured:
        modality = f" ({each.subject})" if each.subject else ""
        side = _EYE_NAMES.get(each.eye, "Eye of unknown side")
        text = f"{side} ungradable{modality}: {each.reason.rstrip('.')}"
        concepts.append(_concept("unmeasured", f"{each.eye}:{each.subject or 'unknown'}", text))
    return concepts


def _conclusion(report: Report, concepts: list[Json]) -> str:
    sentences = [report.caution, *(f"{concept['text']}." for concept in concepts)]
    if signature := report.signature:
        sentences.append(f"Signed by {signature.by} at {signature.at}.")
        sentences.append(signature.note or "")
    sentences += [f"{_EYE_NAMES[each.eye]} flagged for review: {each.flags}." for each in report.readings if each.flags]
    if report.standing != "withdrawn":
        sentences.append(report.scope)
    return " ".join(filter(None, [*sentences, DISCLAIMER]))


def _observation_without_value(report: Report, reading: Reading, figure: Figure) -> Json:
    # Never change this key. It gives the IDs of resources that servers already hold.
    key = ascii((reading.eye, reading.subject, reading.pipeline, figure.name))
    side = _EYE_NAMES[reading.eye]
    codings = [{"system": "urn:ocupipe:quantity", "code": figure.name, "display": figure.label}]
    if figure.name in _DICOM_CODES:
        codings.append({"system": "http://dicom.nema.org/resources/ontology/DCM", **_DICOM_CODES[figure.name]})
    return _resource("Observation", str(uuid5(UUID(report.visit_identifier), key)), report) | {
        "category": [{"coding": [{"system": f"{_HL7}/observation-category", "code": "imaging"}]}],
        "code": {"coding": codings, "text": f"{figure.label}, {side.lower()}"},
        "bodySite": {
            "coding": [{"system": "http://snomed.info/sct", "code": code} for code in _EYE_CODES[reading.eye]],
            "text": f"{side} ({reading.eye})",
        },
    }


def _absent(code: str, text: str) -> Json:
    return {"dataAbsentReason": {"coding": [{"system": f"{_HL7}/data-absent-reason", "code": code}], "text": text}}


def _retraction(report: Report, reading: Reading, figure: Figure) -> Json:
    resource = _observation_without_value(report, reading, figure)
    return resource | {"status": "entered-in-error"} | _absent("error", "Withdrawn")


def _observation(report: Report, reading: Reading, figure: Figure) -> Json:
    resource = _observation_without_value(report, reading, figure) | _value(figure)
    resource["status"] = _status(report) if report.signature or reading.corrected_by else "preliminary"

    method = f"ocupipe pipeline {reading.pipeline}, fingerprint {reading.fingerprint}"
    resource["method"] = {"text": f"{method}, corrected by {reading.corrected_by}" if reading.corrected_by else method}

    notes = []
    if report.under_review:
        notes.append("Under review: the visit must be signed again.")
    elif report.signature is None:
        notes.append("Not reviewed: no grader has signed the visit.")
    if reading.taken_at is None:
        notes.append("The time of capture is not known. The day is the day on which the image arrived.")
    if reading.disagreement:
        notes.append(reading.disagreement)
    resource["note"] = [{"text": note} for note in notes]

    if reading.taken_at and "T" in reading.taken_at:
        taken_at = datetime.fromisoformat(reading.taken_at)
        if taken_at.tzinfo is None:  # FHIR requires an offset, so assume that the camera is in this computer's zone
            taken_at = taken_at.astimezone()
        resource["effectiveDateTime"] = taken_at.isoformat()
    return resource


def _value(figure: Figure) -> Json:
    if figure.category is not None:
        return {"valueCodeableConcept": _concept(f"category:{figure.name}", figure.category, figure.category)}
    if figure.value is None:
        return _absent("unknown", "Not seen")
    quantity = {"value": figure.value, "unit": figure.unit or "1"}
    if figure.unit in _UCUM:
        quantity |= {"system": "http://unitsofmeasure.org", "code": _UCUM[figure.unit]}
    return {"valueQuantity": quantity}
