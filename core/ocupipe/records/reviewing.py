"""A reviewer's acts. Each is added to the record, can be undone, and leaves what the machine found alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, insert

from ocupipe.errors import Stale, UsageError
from ocupipe.model.identity import EYES, NOBODY, REVIEW, Claim, iso_moment
from ocupipe.records.reading import Record, Records
from ocupipe.store.analyses import add_correction
from ocupipe.store.audit import Actor, add_entries
from ocupipe.store.claims import add_claims
from ocupipe.store.database import AnyRow, now, rows_for
from ocupipe.store.derived import refresh
from ocupipe.store.schema import reviews
from ocupipe.store.verdicts import Act, acts_on, correction_that_made, last_standing, standing

_LONGEST_TEXT = 500
_CHANGED = "this result has changed since it was shown; look at it again"
_CURRENT = "SELECT * FROM current_results WHERE capture_id = ? AND pipeline = ? AND position = ?"
_COPIES = """
SELECT t.id FROM captures c JOIN captures t ON t.pixel_hash = c.pixel_hash AND t.patient = c.patient AND t.eye IS c.eye
WHERE c.id = ?1 UNION SELECT ?1
"""
_RIVALS = """
SELECT o.analysis_id FROM current_results r JOIN current_results o USING (patient, day, pipeline, subject, eye)
WHERE r.capture_id = ? AND r.pipeline = ? AND r.position = ? AND r.status = 'measured'
AND o.status = 'measured' AND o.in_visit AND o.duplicate_of IS NULL
"""
_IN_THE_TRAIL = {action: f"{action} a result" for action in ("accepted", "rejected", "corrected")} | {
    "chosen": "chose a shot",
    "mended": "mended an identity",
    "undone": "undid a review",
}


def acts_of(connection: Connection, record: Record) -> list[Act]:
    """All that has been done to a finding, or to its copies, from the first."""
    copies = connection.exec_driver_sql(_COPIES, (record["capture_id"],)).scalars().all()
    return acts_on(rows_for(connection, "SELECT * FROM reviews WHERE capture_id IN KEYS", copies), *_key(record)[1:])


def _key(record: Record) -> tuple[int, str, str]:
    return record["capture_id"], record["pipeline"], record["position"] or ""


class Reviewer:
    """Each method takes the record as the reviewer saw it, and raises Stale if its `revision` is no longer current."""

    def __init__(self, records: Records, who: str | Actor) -> None:
        self._records, self._actor = records, named(who)

    @staticmethod
    def check(record: Record, revision: str) -> None:
        """Raises Stale unless this is the revision that was shown."""
        if record["revision"] != revision:
            raise Stale(_CHANGED)

    def accept(self, record: Record, note: str = "") -> None:
        """Agree with what is shown. After a rejection, that is the last correction or else the machine's result."""
        with self._acting_on(record) as (connection, current):
            acts = acts_of(connection, record)
            correction = last_standing(acts, "corrected")
            judged = current.analysis_id or (correction and correction.analysis_id) or _analysed(current)
            if made := correction_that_made(acts, judged):
                _give_to_later_copies(connection, record, made)
            self._add(connection, record, "accepted", note, {"analysis_id": judged})

    def reject(self, record: Record, note: str = "") -> None:
        with self._acting_on(record) as (connection, current):
            self._add(connection, record, "rejected", note, {"analysis_id": current.analysis_id or _analysed(current)})

    def correct(self, record: Record, shapes: Mapping[str, Any], note: str = "", subject: str | None = None) -> None:
        """The measurements follow from the shapes. An image that was refused needs them all, and their `subject`."""
        from ocupipe.engine.analysis import eye_outcome
        from ocupipe.records.corrections import corrected_finding
        from ocupipe.records.stored_images import stored_pixels

        pixels = stored_pixels(self._records, record["sha256"])
        finding = corrected_finding(self._records, record, shapes, pixels, subject)
        drawn = eye_outcome(finding, pixels, self._records.declared.registry, draw=True)
        with self._acting_on(record) as (connection, current):
            _analysed(current)
            made = add_correction(connection, self._records.vault, record["sha256"], current.fingerprint, drawn)
            self._add(connection, record, "corrected", note, {"analysis_id": made})

    def choose(self, record: Record, note: str = "", seen: Collection[int] | None = None) -> None:
        """Let this shot speak for its eye, until another comes. `seen`: the analyses of the shots that were shown."""
        with self._acting_on(record) as (connection, current):
            rivals = connection.exec_driver_sql(_RIVALS, _key(record)).scalars().all()
            if len(rivals) < 2 or not current.in_visit:
                raise UsageError("there is no other measured shot of this eye in the visit to choose from")
            if seen is not None and not set(rivals) <= set(seen):
                raise Stale("the shots of this eye have changed since they were shown; look at them again")
            self._add(connection, record, "chosen", note, {"analysis_id": current.analysis_id, "among": list(rivals)})

    def mend(
        self,
        record: Record,
        patient: str | None = None,
        eye: str | None = None,
        note: str = "",
        taken: str | None = None,
    ) -> None:
        """Say whose eye this is, or when it was `taken`, over all other claims. None leaves a value; "" unsets it."""
        eye, position = eye and eye.strip().upper(), record["position"]
        if eye not in (*EYES, "", None) or (eye == "" and position):
            raise UsageError(f"the eye must be OD or OS, not {eye!r}")
        patient = patient and (one_line(patient, "the patient's ID") or NOBODY)
        given = [("patient", patient, None), ("eye", eye, position), ("captured_at", taken and _moment(taken), None)]
        claims = [Claim(field, value, REVIEW, place) for field, value, place in given if value is not None]
        if not claims:
            raise UsageError("there is nothing to mend; give a patient, an eye or a date")
        of_one_eye = position if patient is None and taken is None else None
        with self._acting_on(record) as (connection, _):
            mended = {"pipeline": None, "position": of_one_eye or "", "patient": patient, "eye": eye}
            self._add(connection, record, "mended", note, mended, claims=claims)

    def undo(self, record: Record, note: str = "") -> str:
        """Take back the last act that stands, and return its action. Each call steps further back."""
        with self._acting_on(record) as (connection, _):
            if not (acts := standing(acts_of(connection, record))):
                raise UsageError("there is no review of this result to undo")
            last = acts[-1]
            # A mend may have parted the copies that it was made on.
            mended = "SELECT capture_id FROM reviews WHERE act = ?1 AND id >= ?1 AND action = 'mended'"
            also = connection.exec_driver_sql(mended, (last.act,)).scalars().all()
            undone = {"pipeline": last.pipeline, "position": last.position, "undoes": last.act}
            self._add(connection, record, "undone", note, undone, also=also)
        return str(last.action)

    @contextmanager
    def _acting_on(self, record: Record) -> Iterator[tuple[Connection, AnyRow]]:
        with self._records.database.writing() as connection:
            refresh(connection, [record["capture_id"]])  # it may be waiting to follow a change of settings
            current = connection.exec_driver_sql(_CURRENT, _key(record)).first()
            if current is None or current.revision != record["revision"]:
                raise Stale(_CHANGED)
            yield connection, current

    def _add(
        self,
        connection: Connection,
        record: Record,
        action: str,
        note: str,
        columns: Mapping[str, object],
        *,
        claims: Sequence[Claim] = (),
        also: Iterable[int] = (),
    ) -> None:
        copies = sorted({*connection.exec_driver_sql(_COPIES, (record["capture_id"],)).scalars(), *also})
        act = 1 + (connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = 'reviews'").scalar() or 0)
        signed = {"act": act, "reviewer": self._actor.name, "account_id": self._actor.account_id, "reviewed_at": now()}
        row = {
            "action": action,
            "pipeline": record["pipeline"],
            "position": _key(record)[2],
            "revision": record["revision"],
            "note": one_line(note, "the note"),
        }
        for capture_id in copies:
            connection.execute(insert(reviews), {"capture_id": capture_id, **signed, **row, **columns})
            add_claims(connection, capture_id, claims, act=act)
        refresh(connection, copies)
        # A mend changes the records of two patients.
        capture = record["capture_id"]
        after = connection.exec_driver_sql("SELECT patient FROM captures WHERE id = ?", (capture,)).scalar()
        whom = [(patient, capture) for patient in {record["patient"], after} - {None} or {None}]
        add_entries(connection, self._actor, "changed", _IN_THE_TRAIL[action], whom)


def _give_to_later_copies(connection: Connection, record: Record, correction: Act) -> None:
    """A copy that takes a correction's figures must keep its author, even if a mend parts it from the others."""
    lacking = f"{_COPIES} EXCEPT SELECT capture_id FROM reviews WHERE act = ?2 AND id >= ?2"
    row = {name: value for name, value in correction._asdict().items() if name != "id" and value is not None}
    for capture_id in connection.exec_driver_sql(lacking, (record["capture_id"], correction.act)).scalars().all():
        connection.execute(insert(reviews), row | {"capture_id": capture_id})


def named(who: str | Actor) -> Actor:
    actor = Actor(who) if isinstance(who, str) else who
    if not (name := one_line(actor.name, "the reviewer's name")):
        raise UsageError("a review needs the reviewer's name")
    return replace(actor, name=name)


def _analysed(current: AnyRow) -> int:
    if current.machine_analysis_id is None:
        raise UsageError("this file was not analysed, so there is no result to review")
    return int(current.machine_analysis_id)


def _moment(text: str) -> str:
    try:
        moment = iso_moment(datetime.fromisoformat(text.strip()), with_time=len(text.strip()) > 10)
    except ValueError:
        moment = None
    if moment is None or moment[:10] > (date.today() + timedelta(days=1)).isoformat():
        raise UsageError(f"{text!r} is not a day in the past; write it as 2026-03-01 (year, month, day)")
    return moment


def one_line(given: str, what: str) -> str | None:
    text = unicodedata.normalize("NFC", given.strip())
    if len(text) > _LONGEST_TEXT or any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise UsageError(f"{what} must be one line of at most {_LONGEST_TEXT} characters")
    return text or None
