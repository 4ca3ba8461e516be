"""Stores and loads gradings, with the findings and the results that each grader signed."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

from sqlalchemy import Connection, insert

from ocupipe.model.gradings import Grading, SignedResult, Undo
from ocupipe.model.messages import GraderFinding
from ocupipe.model.people import Actor
from ocupipe.model.results import ResultKey
from ocupipe.model.retakes import RetakeTarget
from ocupipe.store.database import Row, fetch, fetch_for, now
from ocupipe.store.schema.visits import signatures, signed_findings, signed_results


def gradings_by_visit(connection: Connection, visit_ids: Iterable[int]) -> dict[int, list[Grading]]:
    """Return all gradings of each visit, including those that were undone, the oldest first."""
    rows = fetch_for(connection, "SELECT * FROM signatures WHERE visit_id IN KEYS ORDER BY id", visit_ids)
    undos = {row.undoes: Undo(row.id, row.signed_by, row.signed_at, row.note) for row in rows if row.undoes}
    ids = [row.id for row in rows if row.decision is not None]
    findings, results = defaultdict(list), defaultdict(list)
    for row in fetch_for(connection, "SELECT * FROM signed_findings WHERE signature_id IN KEYS", ids):
        findings[row.signature_id].append(GraderFinding(row.eye, row.finding))
    for row in fetch_for(connection, "SELECT * FROM signed_results WHERE signature_id IN KEYS", ids):
        results[row.signature_id].append(_signed_result(row))
    gradings: dict[int, list[Grading]] = defaultdict(list)
    for row in (row for row in rows if row.decision is not None):
        grading = Grading(
            id=row.id,
            grader=row.signed_by,
            signed_at=row.signed_at,
            decision=row.decision,
            note=row.note,
            account_id=row.account_id,
            findings=tuple(findings[row.id]),
            role=row.role,
            needs_second_reading=bool(row.needs_second_reading),
            refers=bool(row.refers),
            urgent=bool(row.urgent),
            retakes=tuple(RetakeTarget(**target) for target in json.loads(row.retakes)),
            recall_on=row.recall_on,
            results=tuple(results[row.id]),
            result_count=row.results,
            undo=undos.get(row.id),
        )
        gradings[row.visit_id].append(grading)
    return gradings


def _signed_result(row: Row) -> SignedResult:
    return SignedResult(
        key=ResultKey(row.capture_id, row.pipeline, row.position),
        eye=row.eye,
        status=row.status,
        analysis_id=row.analysis_id,
        fingerprint=row.fingerprint,
        modality=row.subject,
        mm_per_pixel=row.mm_per_pixel,
        selected=bool(row.chosen),
        flags=tuple(json.loads(row.flags)),
        conflict=row.conflict,
        review=row.review,
        reviewer=row.reviewer,
        measurements=json.loads(row.measurements),
    )


def add_grading(connection: Connection, visit_id: int, grading: Grading) -> None:
    """Store a new grading. Its `id` is ignored."""
    row = {
        "visit_id": visit_id,
        "signed_by": grading.grader,
        "account_id": grading.account_id,
        "signed_at": grading.signed_at,
        "note": grading.note,
        "decision": grading.decision,
        "role": grading.role,
        "needs_second_reading": grading.needs_second_reading,
        "refers": grading.refers,
        "urgent": grading.urgent,
        "retakes": [asdict(target) for target in grading.retakes],
        "recall_on": grading.recall_on,
        "results": len(grading.results),
    }
    own = {"signature_id": connection.execute(insert(signatures).returning(signatures.c.id), row).scalar_one()}
    for finding in grading.findings:
        connection.execute(insert(signed_findings), own | {"eye": finding.eye, "finding": finding.name})
    for result in grading.results:
        renamed = {"subject": result.modality, "chosen": result.selected}
        connection.execute(insert(signed_results), {**vars(result), **result.key._asdict(), **renamed, **own})


def add_undo(connection: Connection, visit_id: int, grading: Grading, actor: Actor, note: str | None) -> None:
    sql = "INSERT INTO signatures (visit_id, signed_by, account_id, signed_at, note, undoes) VALUES (?, ?, ?, ?, ?, ?)"
    fetch(connection, sql, visit_id, actor.name, actor.account_id, now(), note, grading.id)
