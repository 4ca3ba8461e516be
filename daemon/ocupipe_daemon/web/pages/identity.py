"""The form that corrects a result's patient, eye or day, and the preview of the visit that the image would join."""

from __future__ import annotations

from dataclasses import dataclass

from flask import request

from ocupipe.clinic.reviewing import Reviewer
from ocupipe.errors import UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.identity import plain_text
from ocupipe.model.people import Patient
from ocupipe.model.results import Result
from ocupipe_daemon.web.site import actor, site

_MOST_VISITS_OFFERED = 6


@dataclass(frozen=True)
class Destination:
    """Where a correction of the identity would put an image."""

    result: Result
    patient: Patient | None
    other_images: int
    """The number of other images in the visit that it would join."""
    other_days: list[str]
    """The days of the patient's other visits, the latest first."""

    @property
    def mark(self) -> str:
        """A form that sends this back shows that the grader has seen the preview."""
        return f"{self.result.patient} {self.result.day if self.result.visit_id else 'in no visit'}"

    @property
    def may_surprise(self) -> bool:
        """Whether nobody stated the day, and the image would miss the visits that the patient has."""
        return not self.result.dated and not self.other_images and bool(self.other_days)


def identity_changes(result: Result) -> dict[str, str]:
    """Return only what the form changes or confirms, because correcting the ID must not also vouch for the eye."""
    shown = {"patient": result.patient or "", "eye": result.eye or "", "taken": result.day if result.dated else ""}
    given = {name: plain_text(request.form[name]) for name in shown if name in request.form}
    confirmed = request.form.getlist("confirm")
    changes = {name: value for name, value in given.items() if value != shown[name] or name in confirmed}
    if result.dated and changes.get("taken") == result.day:
        changes["taken"] = result.time  # confirming the day keeps the time of day
    return changes


def destination_of(result: Result) -> Destination | None:
    """Return where the form would put the image, or None if it changes neither the patient nor the day."""
    changes = identity_changes(result)
    if not changes.keys() & {"patient", "taken"}:
        return None
    moved, record = Reviewer(site().clinic, actor()).preview_identity(result, **changes)
    if record is None:
        return Destination(moved, None, 0, [])
    site().saw("the list of visits", [Concerning(record.patient.id)])
    joined = [each for visit in record.visits if visit.id == moved.visit_id for each in visit.results]
    other_days = [visit.day for visit in reversed(record.visits) if visit.id != moved.visit_id]
    other_images = {each.capture.id for each in joined} - {moved.capture.id}
    return Destination(moved, record.patient, len(other_images), other_days[:_MOST_VISITS_OFFERED])


def correct_identity(reviewer: Reviewer, result: Result, note: str) -> None:
    changes = identity_changes(result)
    if not changes:
        raise UsageError("change the patient, the eye or the day, or tick one to confirm it as it is")
    destination = destination_of(result)
    if destination and destination.may_surprise and request.form.get("destination") != destination.mark:
        raise UsageError(
            "this image has no date, so it would not join any of the patient's visits. "
            "Choose a visit or enter the day; or save again to keep it apart"
        )
    reviewer.correct_identity(result, note=note, **changes)
