"""Derives what a patient's results come to together: conflicts of person, visits, flags and comparisons."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from ocupipe.model.catalogue import Values
from ocupipe.model.identity import PERSON_FIELDS, REVIEW, in_words
from ocupipe.model.quantities import px_name, with_millimetres
from ocupipe.model.visits import Comparison, Shot, assess, flag_pictures
from ocupipe.store.analyses import values_of
from ocupipe.store.database import AnyRow, rows_for
from ocupipe.store.schema import comparisons
from ocupipe.store.terms import Terms

_DERIVED = ("conflict", "in_visit", "chosen", "disagreement", "flags", "urgency")
_RESULTS = f"""
SELECT {", ".join(f"r.{name}" for name in _DERIVED)}, r.capture_id, r.pipeline, r.position,
    r.patient, r.status, r.analysis_id, r.fingerprint, r.subject, r.eye, r.day, r.time, r.time_source,
    r.mm_per_pixel, r.own_conflict,
    r.duplicate_of, r.review_act, r.choice, a.confidence, c.patient_source, c.source_id, c.batch, c.device, s.camera,
    o.fingerprint AS machine_fingerprint
FROM current_results r
JOIN captures c ON c.id = r.capture_id
JOIN sources s ON s.id = c.source_id
JOIN outcomes o ON o.capture_id = r.capture_id AND o.pipeline = r.pipeline
LEFT JOIN analyses a ON a.id = r.analysis_id
"""
_UPDATE = f"""
UPDATE current_results SET {", ".join(f"{name} = ?" for name in _DERIVED)}
WHERE capture_id = ? AND pipeline = ? AND position = ?
"""
_SHARED_IDS = f"""
SELECT c.patient, k.field FROM captures c CROSS JOIN claims k ON k.capture_id = c.id
WHERE c.patient IN KEYS AND c.patient_source <> 'review' AND k.field IN {tuple(PERSON_FIELDS)}
AND EXISTS (SELECT 1 FROM current_results r WHERE r.capture_id = c.id AND r.status <> 'skipped')
GROUP BY c.patient, k.field HAVING count(DISTINCT k.value) > 1
"""
_ADD_COMPARISON = f"INSERT INTO comparisons VALUES ({', '.join('?' * len(comparisons.columns))})"


def derive_patients(
    connection: Connection, patients: Collection[str], capture_ids: Collection[int], terms: Terms
) -> set[object]:
    """For these patients, and for those of these captures that have none. Returns the captures and patients changed."""
    rows = rows_for(connection, f"{_RESULTS} WHERE r.patient IN KEYS ORDER BY r.capture_id", patients)
    rows += rows_for(connection, f"{_RESULTS} WHERE r.capture_id IN KEYS AND +r.patient IS NULL", capture_ids)
    quantity_catalogue = terms.quantity_catalogue
    wanted = quantity_catalogue.tested | {
        name for name, each in quantity_catalogue.quantities.items() if each.noise is not None
    }
    values = values_of(connection, {row.analysis_id for row in rows}, wanted | set(filter(None, map(px_name, wanted))))
    differing, by_patient = defaultdict(list), defaultdict(list)
    for patient, field in rows_for(connection, _SHARED_IDS, patients):
        differing[patient].append(PERSON_FIELDS[field])
    for row in rows:
        by_patient[row.patient].append(row)
    updates, compared = [], {}
    for patient in (*patients, None):
        shared = differing[patient] and f"this ID is used with different {' and '.join(differing[patient])}"
        derived, found = _assess(by_patient[patient], shared or None, values, terms)
        updates += [(*new, *row[len(new) :][:3]) for row, new in derived if new != row[: len(new)]]
        compared[patient] = Counter(_comparison_row(each) for each in found)
    if updates:
        connection.exec_driver_sql(_UPDATE, updates)
    return {update[-3] for update in updates} | _write_comparisons(connection, patients, compared)


def _assess(
    rows: Sequence[AnyRow], shared_id: str | None, values: Mapping[int, Values], terms: Terms
) -> tuple[list[tuple[AnyRow, tuple[Any, ...]]], list[Comparison]]:
    """Each of one patient's rows with its values of `_DERIVED`, and the comparisons."""
    conflicts = [in_words([row.own_conflict, shared_id if row.patient_source != REVIEW else None]) for row in rows]
    batches = defaultdict(set)
    for row in rows:
        if row.status == "measured" and row.time_source == "arrival" and not row.duplicate_of:
            batches[row.source_id, row.day, row.subject].add(row.batch)
    shots = []
    for row, conflict in zip(rows, conflicts, strict=True):
        # Undated files are one visit only if they were saved together, and lately.
        together = row.batch is not None and (
            row.patient is None or len(batches[row.source_id, row.day, row.subject]) < 2
        )
        shots.append(
            _shot(row, values, terms, in_visit=row.time_source == "capture" or together, in_conflict=bool(conflict))
        )
    measured = [shot for shot in shots if shot.key.status == "measured"]
    flag_pictures(measured, terms.quantity_catalogue)
    found = assess(
        [shot for shot in measured if shot.key.patient and not shot.key.duplicate_of], terms.quantity_catalogue
    )
    derived = []
    for row, conflict, shot in zip(rows, conflicts, shots, strict=True):
        flags = ", ".join(shot.flags(terms.quantity_catalogue)) or None
        urgency = 0 if not flags else 1 if row.review_act else 2
        derived.append((row, (conflict, shot.in_visit, shot.chosen, shot.disagreement, flags, urgency)))
    return derived, found


def _shot(row: AnyRow, values: Mapping[int, Values], terms: Terms, *, in_visit: bool, in_conflict: bool) -> Shot:
    return Shot(
        row,
        row.pipeline,
        row.subject,
        row.eye,
        with_millimetres(values.get(row.analysis_id, {}), row.mm_per_pixel),
        row.day,
        in_visit=in_visit,
        dated=row.time_source == "capture",
        camera=row.camera,
        device=terms.cameras.get(row.device, row.device),
        fingerprint=row.fingerprint,
        in_conflict=in_conflict,
        merit=(row.review_act or 0, row.confidence or 0, row.capture_id),
        analysis_id=row.analysis_id,
        choice=row.choice and json.loads(row.choice),
        picture=row.capture_id if row.position else None,
        moment=row.time if row.time_source == "capture" and "T" in row.time else None,
    )


def _comparison_row(comparison: Comparison) -> tuple[Any, ...]:
    rule, shot, other = comparison.rule, comparison.shot, comparison.other
    remedy = None
    if comparison.obstacle == "another fingerprint":
        remedy = f"ocupipe reprocess --pipeline {shot.pipeline}"
        for row in (each.key for each in (shot, other) if each.fingerprint != each.key.machine_fingerprint):
            remedy = f"ocupipe review {row.capture_id} undo --by NAME --pipeline {row.pipeline}"
    eye, (value, other_value) = shot.eye if rule.test == "rise" else None, comparison.reading.values
    return (
        *(shot.key.patient, rule.test, comparison.reading.quantity, shot.pipeline, shot.camera, eye),
        *(shot.day, value, other.day, other_value, comparison.obstacle, remedy, comparison.flagged),
    )


def _write_comparisons(
    connection: Connection, patients: Collection[str], wanted: Mapping[Any, Counter[tuple[Any, ...]]]
) -> set[str]:
    stored: dict[str, Counter[tuple[Any, ...]]] = defaultdict(Counter)
    for row in rows_for(connection, "SELECT * FROM comparisons WHERE patient IN KEYS", patients):
        stored[row.patient][tuple(row)] += 1
    changed = {patient for patient in patients if stored[patient] != wanted[patient]}
    rows_for(connection, "DELETE FROM comparisons WHERE patient IN KEYS RETURNING patient", changed)
    if rows := [row for patient in changed for row in wanted[patient].elements()]:
        connection.exec_driver_sql(_ADD_COMPARISON, rows)
    return changed
