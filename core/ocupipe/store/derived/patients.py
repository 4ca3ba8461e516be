"""Derives what follows from a patient's results together: visits, flags, comparisons, follow-ups and lists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from ocupipe.model.assessment import assess_results
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.comparisons import Comparison
from ocupipe.model.follow_ups import Cause, FollowUp, FollowUpKey, causes_of, follow_up_status
from ocupipe.model.results import Analysis, Result, ResultKey
from ocupipe.model.retakes import asks_for_retake, replacement_for
from ocupipe.model.visits import Visit, status_of
from ocupipe.store.analyses import analyses_of_images
from ocupipe.store.database import execute_many, fetch_for
from ocupipe.store.derived.lists import derive_lists
from ocupipe.store.derived.placing import place_results
from ocupipe.store.follow_ups import follow_ups_of_patients, open_follow_up, write_follow_up_statuses
from ocupipe.store.job_queue import waiting_images
from ocupipe.store.outbox import note_changed_visits
from ocupipe.store.results import results_of_captures, results_of_patients, write_flags
from ocupipe.store.visits import visits_by_patient, write_comparisons, write_statuses

_COLUMNS = ("conflict", "visit_id", "in_visit", "chosen", "disagreement", "flags", "urgency", "unusable")
_STORED = f"SELECT {', '.join(_COLUMNS)}, capture_id, pipeline, position FROM current_results WHERE capture_id IN KEYS"
_UPDATE = f"""
UPDATE current_results SET {", ".join(f"{name} = ?" for name in _COLUMNS)}
WHERE capture_id = ? AND pipeline = ? AND position = ?
"""
_EARLIER_FINGERPRINTS = "SELECT capture_id, pipeline, fingerprint FROM earlier_fingerprints WHERE capture_id IN KEYS"


def derive_patients(
    connection: Connection, patients: Collection[str], unnamed: Collection[int], settings: ClinicSettings
) -> set[object]:
    """Derive everything for these patients, and for these captures that have none. Return those whose rows changed."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for result in results_of_patients(connection, patients):
        groups[result.patient].append(result)
    for patient in patients:
        groups[patient] = place_results(connection, patient, groups[patient], settings)
    for result in results_of_captures(connection, unnamed):
        groups[result.capture.id].append(replace(result, conflict=result.own_conflict, visit_id=None))

    analyses = _machine_analyses(connection, [result for group in groups.values() for result in group])
    comparisons: dict[Hashable, list[Comparison]] = {}
    for owner, group in groups.items():
        groups[owner], comparisons[owner] = assess_results(group, analyses, settings)
    results = [result for group in groups.values() for result in group]
    captures = {*unnamed, *(result.capture.id for result in results)}
    visits = visits_by_patient(connection, patients, results)
    waiting = waiting_images(connection, patients)
    statuses = [
        status_of(visit, comparisons[patient], waiting[patient], settings)
        for patient in patients
        for visit in visits[patient]
    ]

    changed: set[object] = {*_write_results(connection, captures, groups, settings)}
    changed |= write_flags(connection, captures, results)
    changed |= write_comparisons(connection, {patient: comparisons[patient] for patient in patients})
    changed_visits = write_statuses(connection, patients, statuses)
    note_changed_visits(connection, changed_visits)
    changed |= {f"visit {visit_id}" for visit_id in changed_visits}
    follow_ups = list(_follow_ups(connection, patients, groups, visits, settings))
    changed |= write_follow_up_statuses(connection, patients, follow_ups)
    return changed | derive_lists(connection, captures, results, statuses)


def _machine_analyses(connection: Connection, results: Sequence[Result]) -> dict[ResultKey, list[Analysis]]:
    """Return what each result's own pipeline has made of its image, under any fingerprint, with the newest first."""
    earlier: dict[tuple[int, str], set[str]] = defaultdict(set)
    for row in fetch_for(connection, _EARLIER_FINGERPRINTS, {result.capture.id for result in results}):
        earlier[row.capture_id, row.pipeline].add(row.fingerprint)
    # Copies share their fingerprints only within one patient, whoever else is derived in the same call.
    copies = {each.key: (each.patient or each.capture.id, each.capture.sha256, each.pipeline) for each in results}
    fingerprints: dict[Hashable, set[str]] = defaultdict(set)
    loaded = {}
    for result in results:
        fingerprints[copies[result.key]] |= earlier[result.capture.id, result.pipeline]
        for analysis in filter(None, (result.analysis, result.machine)):
            loaded[analysis.id] = analysis
            fingerprints[copies[result.key]].add(analysis.fingerprint)
    by_image = analyses_of_images(connection, {result.capture.sha256 for result in results}, loaded)
    return {
        result.key: [
            analysis
            for analysis in by_image[result.capture.sha256]
            if not analysis.corrected and analysis.fingerprint in fingerprints[copies[result.key]]
        ]
        for result in results
    }


def _write_results(
    connection: Connection,
    captures: Collection[int],
    groups: Mapping[Hashable, Sequence[Result]],
    settings: ClinicSettings,
) -> set[int]:
    stored = set(map(tuple, fetch_for(connection, _STORED, captures)))
    updates: dict[ResultKey, tuple[object, ...]] = {}
    for group in groups.values():
        for result in group:
            columns = {
                "conflict": result.conflict,
                "visit_id": result.visit_id,
                "in_visit": result.visit_id is not None,
                "chosen": result.selected,
                "disagreement": result.disagreement,
                "flags": ", ".join(result.flag_labels) or None,
                "urgency": result.urgency,
                "unusable": asks_for_retake(result) and replacement_for(result, group, settings) is None,
            }
            row = (*(columns[name] for name in _COLUMNS), *result.key)
            if row not in stored:
                updates[result.key] = row
    execute_many(connection, _UPDATE, list(updates.values()))
    return {key.capture_id for key in updates}


def _follow_ups(
    connection: Connection,
    patients: Collection[str],
    results: Mapping[Hashable, Sequence[Result]],
    visits: Mapping[str, Sequence[Visit]],
    settings: ClinicSettings,
) -> Iterator[FollowUp]:
    """Yield every follow-up of these patients with its current status. One is opened for each unresolved cause."""
    follow_ups = {(each.patient, each.key): each for each in follow_ups_of_patients(connection, patients)}
    causes: dict[tuple[str, FollowUpKey], list[Cause]] = defaultdict(list)
    for patient in sorted(patients):
        for cause in causes_of(results[patient], visits[patient], settings):
            causes[patient, cause.key].append(cause)
            if cause.resolution is None and (patient, cause.key) not in follow_ups:
                follow_ups[patient, cause.key] = open_follow_up(connection, patient, cause.key)
    for owner, follow_up in follow_ups.items():
        yield replace(follow_up, status=follow_up_status(causes[owner], follow_up.closures))
