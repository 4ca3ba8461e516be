"""Derives how each finding stands, from its capture, that picture's copies, their analyses and their reviews."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.identity import REVIEW, Identity, in_words, other_eye
from ocupipe.model.quantities import ESTIMATE
from ocupipe.store.analyses import values_of
from ocupipe.store.database import AnyRow, rows_for
from ocupipe.store.verdicts import Act, acts_on, last_standing, verdict_of

_COLUMNS = (
    "capture_id", "pipeline", "position", "status", "reason", "analysis_id", "fingerprint", "subject", "machine_status",
    "machine_analysis_id", "patient", "eye", "eye_source", "time", "time_source", "day", "mm_per_pixel", "own_conflict",
    "duplicate_of", "review", "review_act", "reviewer", "reviewed_at", "accepted_by", "note", "choice", "revision",
)  # fmt: skip
_STORED = f"SELECT {', '.join(_COLUMNS)} FROM current_results WHERE capture_id IN KEYS"
_WRITE = f"INSERT OR REPLACE INTO current_results ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_DELETE = "DELETE FROM current_results WHERE capture_id = ? AND pipeline = ? AND position = ?"
_FINDING = (
    "a.id, a.status, a.reason, a.subject, a.apparent_eye, coalesce(a.fingerprint, a.corrected_under) AS fingerprint"
)
_OUTCOMES = f"""
SELECT {_FINDING}, coalesce(a.position, '') AS position,
    o.capture_id, o.pipeline, o.status AS outcome, o.reason AS outcome_reason, o.fingerprint AS outcome_fingerprint,
    c.pixel_hash, c.arrived_local, s.mm_per_pixel, s.left_of_frame,
    EXISTS (SELECT 1 FROM captures t WHERE t.pixel_hash = c.pixel_hash AND t.patient < c.patient)
        OR EXISTS (SELECT 1 FROM captures t WHERE t.pixel_hash = c.pixel_hash AND t.patient > c.patient)
        AS under_another,
    (
        SELECT t.id FROM captures t CROSS JOIN outcomes p ON p.capture_id = t.id AND p.pipeline = o.pipeline
        WHERE t.pixel_hash = c.pixel_hash AND t.patient IS c.patient AND t.eye IS c.eye AND t.id < c.id
        AND p.analysis_id IS NOT NULL ORDER BY t.id LIMIT 1
    ) AS duplicate_of
FROM outcomes o
JOIN captures c ON c.id = o.capture_id
JOIN sources s ON s.id = c.source_id
LEFT JOIN analyses a ON a.sha256 = c.sha256 AND a.fingerprint = o.fingerprint AND o.analysis_id IS NOT NULL
WHERE o.capture_id IN KEYS AND o.status <> 'pending'
"""


def derive_results(
    connection: Connection,
    identities: Mapping[int, Identity],
    hashes: Mapping[int, str | None],
    quantity_catalogue: QuantityCatalogue,
) -> tuple[set[str], set[int]]:
    """With each capture must come all its patient's copies of it. Returns their patients, and the captures changed."""
    pictures = _Pictures(connection, identities, hashes)
    outcomes = rows_for(connection, _OUTCOMES, identities)
    scaled = any(row.mm_per_pixel or identities[row.capture_id].mm_per_pixel for row in outcomes)
    bounded = [
        name
        for name, quantity in quantity_catalogue.quantities.items()
        if quantity.plausible_mm or name.endswith(ESTIMATE)
    ]
    lengths = values_of(connection, [*(row.id for row in outcomes), *pictures.reviewed] if scaled else [], bounded)
    rows = [pictures.result(outcome, quantity_catalogue, lengths) for outcome in outcomes]
    wanted = {row[:3]: row for row in (tuple(map(row.get, _COLUMNS)) for row in rows)}
    stored = {row[:3]: tuple(row) for row in rows_for(connection, _STORED, identities)}
    gone, new = list(stored.keys() - wanted.keys()), [row for key, row in wanted.items() if stored.get(key) != row]
    for statement, changes in ((_DELETE, gone), (_WRITE, new)):
        if changes:
            connection.exec_driver_sql(statement, changes)
    patients = {row[_COLUMNS.index("patient")] for row in (*stored.values(), *wanted.values())}
    return patients - {None}, {row[0] for row in (*gone, *new)}


class _Pictures:
    """Copies of a picture under one patient and eye are one image: they share its reviews and its time."""

    def __init__(
        self, connection: Connection, identities: Mapping[int, Identity], hashes: Mapping[int, str | None]
    ) -> None:
        self._identities = identities
        self._groups = {
            capture_id: (hashes[capture_id], each.patient, each.eye)
            if hashes[capture_id] and each.patient
            else (capture_id,)
            for capture_id, each in identities.items()
        }
        self._times: dict[object, set[str]] = defaultdict(set)
        for capture_id, identity in identities.items():
            self._times[self._groups[capture_id]].update(filter(None, [identity.captured_at]))
        self._reviews: dict[object, list[Act]] = defaultdict(list)
        reviews = rows_for(connection, "SELECT * FROM reviews WHERE capture_id IN KEYS", identities)
        for review in reviews:
            self._reviews[self._groups[review.capture_id]].append(review)
        judged = {review.analysis_id for review in reviews}
        self.reviewed = {
            row.id: row for row in rows_for(connection, f"SELECT {_FINDING} FROM analyses a WHERE id IN KEYS", judged)
        }

    def result(
        self, machine: AnyRow, quantity_catalogue: QuantityCatalogue, lengths: Mapping[int, Values]
    ) -> dict[str, Any]:
        acts = acts_on(self._reviews[self._groups[machine.capture_id]], machine.pipeline, machine.position)
        row, shown = self._after_review(machine, acts)
        identity = self._identities[machine.capture_id].of_finding(
            machine.position or None, shown.apparent_eye, machine.left_of_frame
        )
        scale, doubt = quantity_catalogue.scale(
            shown.subject, lengths.get(row["analysis_id"], {}), machine.mm_per_pixel, identity.mm_per_pixel
        )
        times = self._times[self._groups[machine.capture_id]]
        taken = identity.captured_at or (min(times) if len({time[:10] for time in times}) == 1 else None)
        time = taken or machine.arrived_local
        seen = [row["analysis_id"], machine.id, acts[-1].act if acts else None, identity.patient, identity.eye, taken]
        return row | {
            "capture_id": machine.capture_id,
            "pipeline": machine.pipeline,
            "position": machine.position,
            "machine_status": machine.status or machine.outcome,
            "machine_analysis_id": machine.id,
            "patient": identity.patient,
            "eye": identity.eye,
            "eye_source": identity.eye_source,
            "time": time,
            "time_source": "capture" if taken else "arrival",
            "day": time[:10],
            "mm_per_pixel": scale,
            "own_conflict": in_words([*self._among_copies(machine), *identity.conflicts, doubt]),
            "duplicate_of": machine.duplicate_of,
            "revision": hashlib.sha256(repr(seen).encode()).hexdigest()[:12],
        }

    def _after_review(self, machine: AnyRow, acts: Sequence[Act]) -> tuple[dict[str, Any], AnyRow]:
        """The columns that a review decides, and the finding that they are of."""
        verdict, choice = verdict_of(acts), last_standing(acts, "chosen")
        shown = self.reviewed[verdict.analysis_id] if verdict and verdict.review != "rejected" else machine
        if shown.status != "measured" and machine.status == "measured":
            verdict, shown = None, machine  # agreeing that there was no result is no word on this one
        row = {
            "status": shown.status or machine.outcome,
            "reason": shown.reason if shown.id else machine.outcome_reason,
            "analysis_id": shown.id,
            "fingerprint": shown.fingerprint or machine.outcome_fingerprint,
            "subject": shown.subject,
            "choice": choice and json.dumps([choice.act, json.loads(choice.among)]),
        }
        if verdict:
            row |= {"review": verdict.review, "review_act": verdict.last.act, "note": verdict.note}
            row |= {"reviewer": verdict.author.reviewer, "reviewed_at": verdict.author.reviewed_at}
            row["accepted_by"] = verdict.last.reviewer if verdict.last.action == "accepted" else None
        if verdict and verdict.review == "rejected":
            why = f": {verdict.note}" if verdict.note else "."
            row |= {"status": "ungradable", "reason": f"Rejected in review{why}", "analysis_id": None}
        return row, shown

    def _among_copies(self, machine: AnyRow) -> Iterator[str]:
        identity = self._identities[machine.capture_id]
        if machine.under_another and identity.patient_source != REVIEW:
            yield "the same picture is filed under another patient"
        fellow = machine.pixel_hash, identity.patient, identity.eye and other_eye(identity.eye)
        if identity.eye and identity.eye_source != REVIEW and fellow in self._times:
            yield "the same picture is filed under the other eye"
        days = {time[:10] for time in self._times[self._groups[machine.capture_id]]}
        if len(days) > 1 and identity.captured_at_source != REVIEW:
            yield "the same picture is filed under another day"
