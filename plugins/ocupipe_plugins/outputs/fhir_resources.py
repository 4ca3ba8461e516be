"""A report as the entries of a FHIR R4 transaction."""

from __future__ import annotations

import re
from base64 import b64encode
from datetime import datetime
from typing import Any
from urllib.parse import quote
from uuid import UUID, uuid5

from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.messages import Figure, Reading, Report

_Json = dict[str, Any]
_HL7 = "http://terminology.hl7.org/CodeSystem"
# From HL7's value set EyecareTargetSiteCodes. SNOMED CT has retired the better known 18944008 and 8966001.
_EYES = {"OD": ("362502000", "Right eye"), "OS": ("362503005", "Left eye")}
# What is in braces is only a note in UCUM, and counts as 1.
_UCUM = {"": "1", "px": "{pixel}", "px/s": "{pixel}/s", "/min": "/min"} | {
    unit: unit for unit in ("mm", "mm/s", "mm2", "um", "s", "ms", "%", "deg", "Hz")
}


def entries_of(report: Report, patient_system: str | None, with_pdf: bool) -> list[_Json]:
    subject = _subject(report, patient_system)
    current = [_observation(report, each, figure) for each in report.readings for figure in each.figures]
    retracted = [
        _observation(report, each, figure, retracted=True) for each in report.retracted for figure in each.figures
    ]
    resources = [_diagnostic_report(report, current, with_pdf), *current, *retracted]
    return [
        {
            "fullUrl": f"urn:uuid:{each['id']}",
            "resource": {name: value for name, value in (each | {"subject": subject}).items() if value},
            "request": {"method": "PUT", "url": f"{each['resourceType']}/{each['id']}"},
        }
        for each in resources
    ]


def _subject(report: Report, system: str | None) -> _Json:
    """Without a system the server is not asked to find the patient, as another's other number may be the same."""
    identifier: _Json = {"value": report.patient}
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


def _resource(kind: str, identifier: str, status: str, report: Report) -> _Json:
    return {
        "resourceType": kind,
        "id": identifier,
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{identifier}"}],
        "status": "entered-in-error" if status == "withdrawn" else status,
        "effectiveDateTime": report.day,
        "issued": report.made_at,
    }


def _diagnostic_report(report: Report, observations: list[_Json], with_pdf: bool) -> _Json:
    words = [report.caution]
    if signature := report.signature:
        words.append(f"Decision: {signature.decision}. Signed by {signature.by} at {signature.at}.")
        words.append(signature.note or "")
    words += [f"{_EYES[each.eye][1]} flagged for review: {each.flags}." for each in report.readings if each.flags]
    resource = _resource("DiagnosticReport", report.visit_identifier, report.standing, report)
    if accession := report.filing.accession_number:
        kind = {"coding": [{"system": f"{_HL7}/v2-0203", "code": "ACSN"}]}
        resource["identifier"].append({"type": kind, "value": accession})
    if with_pdf:
        pdf = {"contentType": "application/pdf", "title": report.title, "data": b64encode(report.pdf()).decode()}
        resource["presentedForm"] = [pdf]
    return resource | {
        "code": {"coding": [{"system": "http://loinc.org", "code": "18748-4"}], "text": report.title},
        "resultsInterpreter": [{"display": signature.by}] if signature else None,
        "result": [{"reference": f"urn:uuid:{each['id']}"} for each in observations],
        "conclusion": " ".join(filter(None, [*words, DISCLAIMER])),
    }


def _observation(report: Report, reading: Reading, figure: Figure, *, retracted: bool = False) -> _Json:
    key = ascii((reading.eye, reading.subject, reading.pipeline, figure.name))
    unchecked = not (report.signature or reading.corrected_by)
    status = "withdrawn" if retracted else "preliminary" if unchecked else report.standing
    code, side = _EYES[reading.eye]
    resource = _resource("Observation", str(uuid5(UUID(report.visit_identifier), key)), status, report) | {
        "category": [{"coding": [{"system": f"{_HL7}/observation-category", "code": "imaging"}]}],
        "code": {
            "coding": [{"system": "urn:ocupipe:quantity", "code": figure.name, "display": figure.label}],
            "text": f"{figure.label}, {side.lower()}",
        },
        "bodySite": {"coding": [{"system": "http://snomed.info/sct", "code": code}], "text": f"{side} ({reading.eye})"},
    }
    if figure.value is None:
        reason = {"system": f"{_HL7}/data-absent-reason", "code": "error" if retracted else "unknown"}
        resource["dataAbsentReason"] = {"coding": [reason], "text": "Withdrawn" if retracted else "Not seen"}
    else:
        ucum = {"system": "http://unitsofmeasure.org", "code": _UCUM[figure.unit]} if figure.unit in _UCUM else {}
        resource["valueQuantity"] = {"value": figure.value, "unit": figure.unit or "1", **ucum}
    return resource if retracted else resource | _provenance(reading, signed=report.signature is not None)


def _provenance(reading: Reading, *, signed: bool) -> _Json:
    method = f"ocupipe pipeline {reading.pipeline}, fingerprint {reading.fingerprint}"
    notes = [
        None if signed else "Not reviewed: no grader has signed the visit.",
        None if reading.taken_at else "The time of capture is not known; the day is that of its arrival.",
        reading.disagreement,
    ]
    told: _Json = {
        "method": {"text": f"{method}, corrected by {reading.corrected_by}" if reading.corrected_by else method},
        "note": [{"text": note} for note in notes if note],
    }
    if reading.taken_at and "T" in reading.taken_at:  # FHIR wants a zone, and the camera's is taken to be ours
        told["effectiveDateTime"] = datetime.fromisoformat(reading.taken_at).astimezone().isoformat()
    return told
