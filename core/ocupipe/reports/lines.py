"""A result or a visit as a line of JSON, as `--json`, exports and `Records` give it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ocupipe.model.results import Capture, Result, ResultKey
from ocupipe.model.visits import VisitStatus


def result_line(result: Result, visit: VisitStatus | None, store: Path) -> dict[str, Any]:
    """Return the keys of `ocupipe run --json`, and those that only the record has. `store` is the store's folder."""
    capture, analysis, machine, verdict = result.capture, result.analysis, result.machine, result.verdict
    return {
        "file": capture.file,
        "sha256": capture.sha256,
        "pipeline": result.pipeline,
        "status": result.status,
        "reason": result.reason,
        "patient": result.patient,
        "eye": result.eye,
        "position": result.position,
        "captured_at": capture.captured_at,
        "conflict": result.conflict,
        "apparent_eye": analysis and analysis.apparent_eye,
        "subject": result.modality if result.measured else None,
        "confidence": analysis and analysis.confidence,
        "quality": machine and machine.quality,
        "fingerprint": result.fingerprint,
        "flagged": result.flagged,
        "flags": ", ".join(result.flag_labels) or None,
        "urgency": result.urgency,
        "capture_id": capture.id,
        "analysis_id": result.analysis_id,
        "duplicate_of": result.duplicate_of,
        "shadow": result.shadow,
        "camera": capture.camera,
        "camera_name": capture.camera_name,
        "device": capture.device,
        "operator": capture.operator,
        "issuer": capture.issuer,
        "accession_number": capture.accession_number,
        "study_uid": capture.study_uid,
        "arrived_at": capture.arrived_at,
        "time": result.time,
        "time_source": "capture" if result.dated else "arrival",
        "machine_status": result.machine_status,
        "machine_vcdr": machine and machine.values.get("vcdr"),
        "review": result.review,
        "reviewer": verdict and verdict.reviewer,
        "reviewed_at": verdict and verdict.reviewed_at,
        "accepted_by": verdict and verdict.accepted_by,
        "note": verdict and verdict.note,
        "review_notes": result.review_notes,
        "revision": result.revision,
        "chosen": result.selected,
        "disagreement": result.disagreement,
        "in_visit": result.visit_id is not None,
        "visit_id": result.visit_id,
        **_visit_keys(visit),
        "measurements": {**result.values, **result.categories},
        "shapes": dict(analysis.shapes) if analysis else {},
        "artifacts": {name: str(store / stored) for name, stored in analysis.artifacts.items()} if analysis else {},
    }


def _visit_keys(visit: VisitStatus | None) -> dict[str, Any]:
    signed = visit if visit and visit.state == "signed" else None
    return {
        "visit_state": visit and visit.state,
        "decision": signed and signed.decision,
        "decision_note": signed and signed.decision_note,
        "findings": signed and signed.findings,
        "signed_by": signed and signed.signed_by,
        "signed_at": signed and signed.signed_at,
    }


def _scalar_keys() -> tuple[str, ...]:
    """A table needs its header even if there is no result, so the keys are taken from a blank one."""
    capture = Capture(id=0, source_id=0, file="", sha256=None, image=None, camera="", camera_name="", arrived_at="")
    absent: dict[str, Any] = dict.fromkeys(
        ("reason", "fingerprint", "modality", "analysis", "machine", "patient", "eye")
    )
    blank = Result(
        ResultKey(0, ""), capture, "skipped", machine_status="skipped", time="", dated=False, revision="", **absent
    )
    return tuple(key for key, value in result_line(blank, None, Path()).items() if not isinstance(value, dict))


SCALAR_KEYS = _scalar_keys()
"""The keys of `result_line` that each hold one value."""


def visit_line(visit: VisitStatus) -> dict[str, Any]:
    """Return the columns of the view `visits`."""
    line = {
        name: value
        for name, value in vars(visit).items()
        if name not in ("image_count", "grading_id", "readers", "lead")
    }
    return line | {"pictures": visit.image_count, "signature_id": visit.grading_id}
