"""From an address to the result or the patient that it names."""

from __future__ import annotations

from flask import abort, request

from ocupipe.errors import UsageError
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.results import Result, ResultKey
from ocupipe_daemon.web.site import possible_reader, site
from ocupipe_daemon.web.wording import sentence

CAPTURE = "/capture/<int(max=9223372036854775807):capture_id>"
RESULT = f"{CAPTURE}/<pipeline>"


def result_at(capture_id: int, pipeline: str) -> Result:
    """A shadow result has no page."""
    key = ResultKey(capture_id, pipeline, request.args.get("position", ""))
    for result in site().clinic.results_of(capture_id):
        if result.key == key and not result.shadow:
            return result
    abort(404, "There is no such result. It may have been erased, or replaced.")


def visible_record(patient: str) -> PatientRecord:
    """Return a patient's record without the first readings that the user must not see. Pages read no other."""
    try:
        record = site().clinic.record_of(patient)
    except UsageError as error:
        abort(404, sentence(str(error)))
    reader = possible_reader()
    return record if reader is None else record.seen_by(reader)
