"""Places a patient's new captures in visits, and finds those whose header describes another person."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import REVIEW, in_words
from ocupipe.model.placement import Newcomer, joins_visit
from ocupipe.model.results import Result
from ocupipe.store.database import fetch
from ocupipe.store.patients import contradicting_headers
from ocupipe.store.visits import Placement, PlacementKey, add_placement, placements_of

_WAITING = """
SELECT id, substr(arrived_local, 1, 10) AS day, source_id, batch FROM captures c
WHERE patient = ? AND captured_at IS NULL
AND EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND +o.status = 'pending' AND NOT o.shadow)
"""


def place_results(
    connection: Connection, patient: str, results: Sequence[Result], settings: ClinicSettings
) -> list[Result]:
    """Return all of one patient's results, each with its visit and its conflicts."""
    placements = _placements(connection, patient, [each for each in results if each.counts], settings)
    conflicts = contradicting_headers(connection, patient, results)
    placed = []
    for result in results:
        placement = placements.get(result.duplicate_of or result.capture.id)
        visit_id = None
        if placement and placement.visit_day == result.day and not result.shadow:
            visit_id = placement.visit_id
        confirmed = result.capture.patient_source == REVIEW  # a grader has overruled the header
        conflict = in_words([result.own_conflict, None if confirmed else conflicts.get(result.capture.id)])
        placed.append(replace(result, visit_id=visit_id, conflict=conflict))
    return placed


def _placements(
    connection: Connection, patient: str, results: Sequence[Result], settings: ClinicSettings
) -> dict[int, Placement]:
    """Each capture's placement. One is left out if the decision must wait for another file's analysis."""
    stored = placements_of(connection, {result.capture.id for result in results})
    most_telling_last = sorted(results, key=lambda each: (not settings.is_supplementary(each.modality), each.measured))
    by_capture = {result.capture.id: result for result in most_telling_last}
    keys = {capture_id: PlacementKey.of(result) for capture_id, result in by_capture.items()}
    placements = {capture_id: stored[key] for capture_id, key in keys.items() if key in stored}
    new = sorted(by_capture.keys() - placements.keys())
    newcomers = {capture_id: _newcomer(result, settings) for capture_id, result in by_capture.items()} if new else {}
    waiting = [
        Newcomer(row.id, row.day, False, row.source_id, row.batch)
        for row in (fetch(connection, _WAITING, patient) if any(not newcomers[each].dated for each in new) else ())
        if row.id not in by_capture
    ]
    for capture_id in new:
        in_visits = {each for each, placement in placements.items() if placement.visit_id}
        members = [newcomers[each] for each in in_visits]
        unplaced = [newcomer for each, newcomer in newcomers.items() if each not in in_visits]
        joins = joins_visit(newcomers[capture_id], members, unplaced, waiting)
        if joins is not None:
            day = newcomers[capture_id].day if joins else None
            placements[capture_id] = add_placement(connection, keys[capture_id], day)
    return placements


def _newcomer(result: Result, settings: ClinicSettings) -> Newcomer:
    capture = result.capture
    # A supplementary modality, such as the vessels, is measured on the images of another.
    modality = None if settings.is_supplementary(result.modality) else result.modality
    return Newcomer(capture.id, result.day, result.dated, capture.source_id, capture.batch, modality)
