"""Loads patients, and a patient's whole record."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from ocupipe.model.identity import REVIEW
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Patient
from ocupipe.model.placement import person_conflicts
from ocupipe.model.results import Result
from ocupipe.store.claims import person_claims
from ocupipe.store.database import fetch, fetch_for
from ocupipe.store.follow_ups import follow_ups_of_patients
from ocupipe.store.results import disputed_results, results_of_patients
from ocupipe.store.reviews import exclusions_of
from ocupipe.store.settings import stored_settings
from ocupipe.store.visits import PlacementKey, comparisons_of, placements_of, statuses_of_visits, visits_by_patient


def load_patients(connection: Connection, ids: Iterable[str]) -> dict[str, Patient]:
    rows = fetch_for(connection, "SELECT * FROM patient_index WHERE patient IN KEYS", ids)
    fields: dict[int, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for each in fetch_for(
        connection, "SELECT * FROM patient_fields WHERE patient_id IN KEYS", [row.id for row in rows]
    ):
        fields[each.patient_id][each.day][each.name] = each.value
    return {
        row.patient: Patient(
            key=row.id,
            id=row.patient,
            issuer=row.issuer,
            name=row.name,
            birth_date=row.birth_date,
            fields=fields[row.id][""],
            fields_by_day={day: values for day, values in fields[row.id].items() if day},
        )
        for row in rows
    }


def load_record(connection: Connection, patient_id: str) -> PatientRecord | None:
    """Return None if the record has no such patient, and no image that may be theirs."""
    patient = load_patients(connection, [patient_id]).get(patient_id)
    disputed = tuple(each for each in disputed_results(connection, patient_id) if each.counts)
    if patient is None and not disputed:
        return None
    results = results_of_patients(connection, [patient_id])
    visits = visits_by_patient(connection, [patient_id], results)[patient_id]
    return PatientRecord(
        patient=patient or Patient(0, patient_id),
        settings=stored_settings(connection),
        visits=tuple(visits),
        statuses=statuses_of_visits(connection, [visit.id for visit in visits]),
        unplaced=tuple(each for each in results if each.counts and each.visit_id is None),
        disputed=disputed,
        comparisons=tuple(comparisons_of(connection, patient_id)),
        follow_ups=tuple(follow_ups_of_patients(connection, [patient_id])),
    )


def capture_ids_of(connection: Connection, patient: str) -> list[int]:
    return [row.id for row in fetch(connection, "SELECT id FROM captures WHERE patient = ?", patient)]


def contradicting_headers(connection: Connection, patient: str, results: Sequence[Result]) -> dict[int, str]:
    """Return a conflict for each of a patient's captures whose header describes somebody else."""
    claims = person_claims(connection, {result.capture.id for result in results if result.status != "skipped"})
    if not claims:
        return {}
    order = {key: placement.order for key, placement in placements_of(connection, claims).items()}

    def trust(result: Result) -> tuple[bool, float]:
        """The first image of the patient is trusted most. One that a grader had to confirm is trusted least."""
        return result.capture.patient_source == REVIEW, order.get(PlacementKey.of(result), math.inf)

    # Rejecting one pipeline's result says nothing about whose image it is. Excluding the image does.
    excluded = exclusions_of(connection, {each.capture.id for each in results if each.review == "rejected"})
    not_excluded = [each for each in results if not (each.verdict and each.verdict.number in excluded)]
    witnesses = sorted((each for each in not_excluded if not each.shadow), key=trust)
    registered: dict[str, list[str]] = defaultdict(list)
    sql = "SELECT field, value FROM patient_index p JOIN registered_claims ON patient_id = p.id WHERE p.patient = ?"
    for row in fetch(connection, sql, patient):
        registered[row.field].append(row.value)
    return person_conflicts(claims, [each.capture.id for each in witnesses], registered)
