"""Derives each result from its own capture, the copies of that image, their analyses and their reviews."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.identity import REVIEW, Identity, in_words, other_eye
from ocupipe.model.results import Analysis, ResultKey
from ocupipe.model.reviews import (
    Review,
    Verdict,
    in_force,
    last_in_force,
    last_judgement,
    reviews_of_result,
    verdict_of,
)
from ocupipe.store.analyses import load_analyses
from ocupipe.store.database import Row, execute_many, fetch_for
from ocupipe.store.reviews import reviews_by_capture
from ocupipe.store.visits import PlacementKey, placements_of


class _ResultRow(NamedTuple):
    """The columns of `current_results` that do not depend on the patient's other images."""

    capture_id: int
    pipeline: str
    position: str
    shadow: bool
    status: str
    reason: str | None
    analysis_id: int | None
    fingerprint: str | None
    subject: str | None
    machine_status: str
    machine_analysis_id: int | None
    patient: str | None
    eye: str | None
    eye_source: str | None
    time: str
    time_source: str
    day: str
    mm_per_pixel: float | None
    own_conflict: str | None
    duplicate_of: int | None
    review_notes: str | None
    choice: str | None
    revision: str
    review: str | None = None
    review_act: int | None = None
    reviewer: str | None = None
    reviewed_at: str | None = None
    accepted_by: str | None = None
    note: str | None = None

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.capture_id, self.pipeline, self.position)


_COLUMNS = ", ".join(_ResultRow._fields)
_STORED = f"SELECT {_COLUMNS} FROM current_results WHERE capture_id IN KEYS"
_WRITE = f"INSERT OR REPLACE INTO current_results ({_COLUMNS}) VALUES ({', '.join('?' * len(_ResultRow._fields))})"
_DELETE = "DELETE FROM current_results WHERE capture_id = ? AND pipeline = ? AND position = ?"
_OUTCOMES = """
SELECT o.capture_id, o.pipeline, coalesce(a.position, '') AS position, o.shadow, o.status, o.reason, o.fingerprint,
    a.id AS analysis_id, f.modality, c.pixel_hash, c.arrived_local, c.left_of_frame, s.mm_per_pixel,
    EXISTS (SELECT 1 FROM captures t WHERE t.pixel_hash = c.pixel_hash AND t.patient < c.patient)
        OR EXISTS (SELECT 1 FROM captures t WHERE t.pixel_hash = c.pixel_hash AND t.patient > c.patient)
        AS under_another_patient,
    (
        SELECT t.id FROM captures t CROSS JOIN outcomes p ON p.capture_id = t.id AND p.pipeline = o.pipeline
        WHERE t.pixel_hash = c.pixel_hash AND t.patient IS c.patient AND t.eye IS c.eye AND t.id < c.id
        AND p.analysis_id IS NOT NULL AND p.shadow = o.shadow ORDER BY t.id LIMIT 1
    ) AS duplicate_of
FROM outcomes o
JOIN captures c ON c.id = o.capture_id
JOIN sources s ON s.id = c.source_id
LEFT JOIN fingerprints f ON f.fingerprint = o.fingerprint
LEFT JOIN analyses a ON a.sha256 = c.sha256 AND a.fingerprint = o.fingerprint AND o.analysis_id IS NOT NULL
WHERE o.capture_id IN KEYS AND o.status <> 'pending'
"""


def derive_results(
    connection: Connection,
    identities: Mapping[int, Identity],
    pixel_hashes: Mapping[int, str | None],
    catalogue: QuantityCatalogue,
) -> tuple[set[str], set[int]]:
    """Return the patients that these captures had or have, and the captures whose results changed.

    With each capture, `identities` must hold all copies of its image under the same patient.
    """
    outcomes = fetch_for(connection, _OUTCOMES, identities)
    copies = _Copies(connection, identities, pixel_hashes)
    judged = [review.analysis_id for reviews in copies.reviews.values() for review in reviews]
    analyses = load_analyses(connection, [*judged, *(outcome.analysis_id for outcome in outcomes)])
    wanted = [_result_row(outcome, identities[outcome.capture_id], copies, analyses, catalogue) for outcome in outcomes]
    stored = [_ResultRow(*row) for row in fetch_for(connection, _STORED, identities)]
    gone = {row.key for row in stored} - {row.key for row in wanted}
    new = set(wanted) - set(stored)
    execute_many(connection, _DELETE, gone)
    execute_many(connection, _WRITE, new)
    patients = {row.patient for row in (*stored, *wanted) if row.patient}
    return patients, {key.capture_id for key in gone} | {row.capture_id for row in new}


class _Copies:
    """Copies of an image under one patient and eye are one image: they share its reviews and its capture time."""

    def __init__(
        self, connection: Connection, identities: Mapping[int, Identity], pixel_hashes: Mapping[int, str | None]
    ) -> None:
        self._group: dict[int, Hashable] = {}
        self._times: dict[Hashable, set[str]] = defaultdict(set)
        self._days: dict[Hashable, set[str]] = defaultdict(set)
        self.reviews: dict[Hashable, list[Review]] = defaultdict(list)
        reviews = reviews_by_capture(connection, identities)
        placements = placements_of(connection, [each for each in identities if not identities[each].captured_at])
        for capture_id, identity in identities.items():
            filed = pixel_hashes[capture_id] and identity.patient
            group = (pixel_hashes[capture_id], identity.patient, identity.eye) if filed else capture_id
            self._group[capture_id] = group
            self.reviews[group] += reviews[capture_id]
            days = self._days[group]
            if identity.captured_at:
                self._times[group].add(identity.captured_at)
                days.add(identity.captured_at[:10])
            # A dated copy must not move an image out of its visit. If its day is another, that is a conflict.
            placement = placements.get(PlacementKey(capture_id, identity.patient or "", ""))
            if placement and placement.visit_day:
                days.add(placement.visit_day)

    def history(self, key: ResultKey) -> list[Review]:
        return reviews_of_result(self.reviews[self._group[key.capture_id]], key.pipeline, key.position)

    def shared_time(self, capture_id: int) -> str | None:
        group = self._group[capture_id]
        return min(self._times[group], default=None) if len(self._days[group]) == 1 else None

    def conflicts(self, outcome: Row, identity: Identity) -> Iterator[str]:
        if outcome.under_another_patient and identity.patient_source != REVIEW:
            yield "the same image is filed under another patient"
        if identity.eye and identity.eye_source != REVIEW:
            as_other_eye = outcome.pixel_hash, identity.patient, other_eye(identity.eye)
            if as_other_eye in self._days:
                yield "the same image is filed under the other eye"
        group = self._group[outcome.capture_id]
        if self._times[group] and len(self._days[group]) > 1 and identity.captured_at_source != REVIEW:
            yield "the same image is filed under another day"


def _after_review(
    machine: Analysis | None, history: Sequence[Review], analyses: Mapping[int, Analysis]
) -> tuple[Analysis | None, Verdict | None]:
    """The analysis that is shown or that was rejected, and the verdict on it."""
    judgement = last_judgement(history)
    if judgement is None:
        return machine, None
    if judgement.action == "rejected":
        return machine, verdict_of(judgement, history)
    judged = analyses[judgement.analysis_id or 0]
    if judged.status != "measured" and machine and machine.status == "measured":
        return machine, None  # agreeing that an image could not be measured says nothing about a later measurement
    return judged, verdict_of(judgement, history)


def _result_row(
    outcome: Row, of_capture: Identity, copies: _Copies, analyses: Mapping[int, Analysis], catalogue: QuantityCatalogue
) -> _ResultRow:
    key = ResultKey(outcome.capture_id, outcome.pipeline, outcome.position)
    history = [] if outcome.shadow else copies.history(key)
    machine = analyses.get(outcome.analysis_id)
    analysis, verdict = _after_review(machine, history, analyses)
    status, reason = (analysis.status, analysis.reason) if analysis else (outcome.status, outcome.reason)
    shown = analysis
    if verdict and verdict.review == "rejected":
        status, shown = "ungradable", None
        reason = f"Rejected in review: {verdict.note}" if verdict.note else "Rejected in review."
    modality, apparent_eye = (analysis.modality, analysis.apparent_eye) if analysis else (None, None)
    identity = of_capture.of_finding(key.position or None, apparent_eye, outcome.left_of_frame)
    scale, scale_conflict = catalogue.scale(
        modality, shown.values if shown else {}, outcome.mm_per_pixel, identity.mm_per_pixel
    )
    taken = identity.captured_at or copies.shared_time(key.capture_id)
    time = taken or outcome.arrived_local
    selection = last_in_force(history, "chosen")
    shown_id = shown.id if shown else None
    seen = [
        shown_id,
        outcome.analysis_id,
        history[-1].number if history else None,
        identity.patient,
        identity.eye,
        taken,
    ]
    row = _ResultRow(
        *key,
        shadow=bool(outcome.shadow),
        status=status,
        reason=reason,
        analysis_id=shown_id,
        fingerprint=analysis.fingerprint if analysis else outcome.fingerprint,
        subject=modality or outcome.modality,
        machine_status=machine.status if machine else outcome.status,
        machine_analysis_id=outcome.analysis_id,
        patient=identity.patient,
        eye=identity.eye,
        eye_source=identity.eye_source,
        time=time,
        time_source="capture" if taken else "arrival",
        day=time[:10],
        mm_per_pixel=scale,
        own_conflict=in_words([*copies.conflicts(outcome, of_capture), *identity.conflicts, scale_conflict]),
        duplicate_of=outcome.duplicate_of,
        review_notes=_notes_in_force(history),
        choice=json.dumps([selection.number, selection.among]) if selection else None,
        revision=hashlib.sha256(repr(seen).encode()).hexdigest()[:12],
    )
    return _with_verdict(row, verdict) if verdict else row


def _notes_in_force(history: Sequence[Review]) -> str | None:
    return in_words(f"{each.action} by {each.reviewer}: {each.note}" for each in in_force(history) if each.note)


def _with_verdict(row: _ResultRow, verdict: Verdict) -> _ResultRow:
    return row._replace(
        review=verdict.review,
        review_act=verdict.number,
        reviewer=verdict.reviewer,
        reviewed_at=verdict.reviewed_at,
        accepted_by=verdict.accepted_by,
        note=verdict.note,
    )
