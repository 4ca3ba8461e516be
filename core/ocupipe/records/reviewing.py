"""A reviewer's verdicts and mends. Each is a new row, and none touches what the machine found."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, insert, select

from ocupipe.analysis import outcome_of
from ocupipe.errors import UsageError
from ocupipe.findings import fundus_finding, infrared_finding
from ocupipe.geometry import spill
from ocupipe.records.pictures import stored_pixels
from ocupipe.records.reading import Record, Records
from ocupipe.store import captures as history
from ocupipe.store.analyses import add_analysis
from ocupipe.store.database import now
from ocupipe.store.schema import captures, reviews
from ocupipe.values import Disc, Ellipse, Lid

OUTLINES = {"fundus": ("disc", "cup"), "ir": ("iris", "pupil")}
"""The ellipses that can be corrected: the outer one, then the inner."""
_LONGEST_TEXT = 500


class Reviewer:
    """Each method takes the record as the reviewer saw it, and refuses if the result has changed since."""

    def __init__(self, records: Records, name: str) -> None:
        self._records, self._name = records, _text(name, "the reviewer's name")
        if not self._name:
            raise UsageError("a review needs the reviewer's name")

    def accept(self, record: Record, note: str = "") -> None:
        """Agree with what is shown. After a rejection, that is the machine's result again."""
        with self._records.database.writing() as connection:
            action = "corrected" if record["review"] == "corrected" else "accepted"
            self._judge(connection, record, action, self._analysis_in_view(connection, record), note)

    def reject(self, record: Record, note: str = "") -> None:
        with self._records.database.writing() as connection:
            self._judge(connection, record, "rejected", self._analysis_in_view(connection, record), note)

    def correct(self, record: Record, shapes: Mapping[str, Any], note: str = "") -> None:
        """`shapes` gives both of the record's OUTLINES anew, and the measurements follow from them."""
        if not can_correct(record):
            raise UsageError("this result has no outlines to correct")
        pixels = stored_pixels(self._records, record["sha256"])
        outer_name, inner_name = OUTLINES[record["subject"]]
        outer, inner = (_ellipse(shapes, name, pixels.shape) for name in (outer_name, inner_name))
        if spill(inner, outer) > 0.06:
            raise UsageError(f"the {inner_name} reaches outside the {outer_name}")
        if record["subject"] == "fundus":
            finding = fundus_finding(pixels.shape, Disc(outer), inner)
        else:
            opening = read_mask(record) > 0
            upper, lower = (
                TypeAdapter(Lid | None).validate_python(record["shapes"].get(f"{lid}_lid"))
                for lid in ("upper", "lower")
            )
            finding = infrared_finding(opening, inner, outer, (upper, lower))
        outcome = outcome_of(replace(finding, apparent_eye=record["apparent_eye"]), pixels, draw=True)
        with self._records.database.writing() as connection:
            self._analysis_in_view(connection, record)
            corrected = add_analysis(connection, self._records.vault, record["sha256"], None, outcome)
            self._judge(connection, record, "corrected", corrected, note)

    def mend(self, record: Record, patient: str, eye: str, note: str = "") -> None:
        """Say whose eye this is, over the header and the name. An empty value is left to those."""
        if eye not in ("OD", "OS", ""):
            raise UsageError(f"the eye must be OD or OS, not {eye!r}")
        mended = {"action": "mended", "patient": _text(patient, "the patient's ID"), "eye": eye or None}
        with self._records.database.writing() as connection:
            self._analysis_in_view(connection, record)
            self._write(connection, record, mended, note)

    def _analysis_in_view(self, connection: Connection, record: Record) -> int | None:
        current = connection.exec_driver_sql(
            "SELECT analysis_id, machine_analysis_id FROM results WHERE capture_id = ? AND pipeline = ?",
            (record["capture_id"], record["pipeline"]),
        ).first()
        if current is None or current.analysis_id != record["analysis_id"]:
            raise UsageError("this result has changed since it was shown; look at it again")
        analysis_id: int | None = current.analysis_id or current.machine_analysis_id
        return analysis_id

    def _judge(self, connection: Connection, record: Record, action: str, analysis_id: int | None, note: str) -> None:
        if analysis_id is None:
            raise UsageError("this file was not analysed, so there is no result to review")
        self._write(
            connection, record, {"action": action, "pipeline": record["pipeline"], "analysis_id": analysis_id}, note
        )

    def _write(self, connection: Connection, record: Record, review: Mapping[str, object], note: str) -> None:
        """Copies of one picture under one patient and eye are one image, so they share the review."""
        own = captures.alias()
        same = [captures.c[name].is_not_distinct_from(own.c[name]) for name in ("patient", "eye")]
        twins = select(captures.c.id).join(own, own.c.picture == captures.c.picture)
        twins = twins.where(own.c.id == record["capture_id"], own.c.patient.is_not(None), *same)
        signed = {"reviewer": self._name, "reviewed_at": now(), "note": _text(note, "the note"), **review}
        # The earliest goes last: of reviewed images, the latest review speaks for the eye.
        for capture_id in sorted({record["capture_id"], *connection.scalars(twins)}, reverse=True):
            connection.execute(insert(reviews), signed | {"capture_id": capture_id})
            history.refresh_identity(connection, capture_id)


def can_correct(record: Record) -> bool:
    outlines = OUTLINES.get(record["subject"], ())
    return bool(outlines) and "mask" in record["artifacts"] and all(record["shapes"].get(name) for name in outlines)


def read_mask(record: Record) -> Any:
    return cv2.imdecode(np.fromfile(record["artifacts"]["mask"], np.uint8), cv2.IMREAD_GRAYSCALE)


def _ellipse(shapes: Mapping[str, Any], name: str, image_shape: tuple[int, ...]) -> Ellipse:
    try:
        given = TypeAdapter(Ellipse).validate_python(shapes[name])
    except (KeyError, TypeError, ValidationError):
        raise UsageError(f"the {name} needs x, y, major, minor and angle as numbers") from None
    rows, columns = image_shape[:2]
    sized = all(2 <= axis <= 2 * max(rows, columns) for axis in (given.major, given.minor))
    if not (sized and 0 <= given.x < columns and 0 <= given.y < rows and np.isfinite(given.angle)):
        raise UsageError(f"the {name} must have its centre in the picture, and a size that fits it")
    turn = 90 if given.minor > given.major else 0
    return Ellipse(
        given.x, given.y, max(given.major, given.minor), min(given.major, given.minor), (given.angle + turn) % 180
    )


def _text(given: str, what: str) -> str | None:
    text = unicodedata.normalize("NFC", given.strip())
    if len(text) > _LONGEST_TEXT or any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise UsageError(f"{what} must be one line of at most {_LONGEST_TEXT} characters")
    return text or None
