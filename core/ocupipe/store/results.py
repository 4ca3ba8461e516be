"""Loads results. This is the only place where their rows become `Result` values."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sqlalchemy import Connection

from ocupipe.model.results import Analysis, Capture, Flag, Result, ResultKey, Selection, StoredImage
from ocupipe.model.reviews import Verdict
from ocupipe.store.analyses import load_analyses
from ocupipe.store.claims import DISPUTED_CAPTURES
from ocupipe.store.database import Row, fetch, fetch_for
from ocupipe.store.filters import Condition, all_of
from ocupipe.store.rows import replace_rows
from ocupipe.store.schema.images import flags

_RESULTS_PER_STEP = 200
_RESULTS = """
SELECT r.*, c.source_id, c.path, c.sha256, c.arrived_at, c.batch, c.captured_at, c.instant, c.patient_source, c.issuer,
    c.device, c.operator, c.accession_number, c.study_uid, s.path AS folder, s.camera, i.width, i.height,
    i.original, i.preview,
    (SELECT name FROM camera_names WHERE source_id = c.source_id) AS camera_name
FROM current_results r
CROSS JOIN captures c ON c.id = r.capture_id
CROSS JOIN sources s ON s.id = c.source_id
LEFT JOIN images i ON i.sha256 = c.sha256
"""
_IN_ORDER = "ORDER BY r.capture_id, r.pipeline, r.position"


def results_of_captures(connection: Connection, capture_ids: Iterable[int]) -> list[Result]:
    """Return one result for each capture, pipeline and eye."""
    return _results(
        connection, fetch_for(connection, f"{_RESULTS} WHERE r.capture_id IN KEYS {_IN_ORDER}", capture_ids)
    )


def results_of_patients(connection: Connection, patients: Iterable[str]) -> list[Result]:
    return _results(connection, fetch_for(connection, f"{_RESULTS} WHERE r.patient IN KEYS {_IN_ORDER}", patients))


def results_with_keys(connection: Connection, wanted: Collection[ResultKey]) -> dict[ResultKey, Result]:
    found = results_of_captures(connection, {key.capture_id for key in wanted})
    return {result.key: result for result in found if result.key in wanted}


def disputed_results(connection: Connection, patient: str) -> list[Result]:
    """Return the results that have no patient, because one source names this patient and another somebody else."""
    return results_of_captures(connection, [row.capture_id for row in fetch(connection, DISPUTED_CAPTURES, patient)])


def newest_results(connection: Connection, count: int) -> list[Result]:
    sql = f"{_RESULTS} WHERE r.status <> 'skipped' AND NOT r.shadow ORDER BY r.capture_id DESC LIMIT ?"
    return _results(connection, fetch(connection, sql, count))


def find_results(connection: Connection, conditions: Iterable[Condition]) -> Iterator[list[Result]]:
    """Yield the results that meet these conditions on `result_rows`, the oldest first, some hundred at a time."""
    where = all_of(conditions)
    sql = f"""
        SELECT capture_id, pipeline, coalesce(position, '') FROM result_rows AS results WHERE {where.sql}
        ORDER BY capture_id, pipeline, position
    """
    for part in connection.exec_driver_sql(sql, where.parameters).partitions(_RESULTS_PER_STEP):
        yield list(results_with_keys(connection, {ResultKey(*row) for row in part}).values())


def modality_of_neighbours(connection: Connection, key: ResultKey) -> str | None:
    """Return the modality that a pipeline found in the images before and after this one, if it was always the same."""
    sql = """
        SELECT DISTINCT subject FROM current_results
        WHERE capture_id BETWEEN ?1 - 100 AND ?1 + 100 AND pipeline = ?2 AND machine_status = 'measured'
    """
    rows = fetch(connection, sql, key.capture_id, key.pipeline)
    return rows[0].subject if len(rows) == 1 else None


def write_flags(connection: Connection, capture_ids: Collection[int], results: Iterable[Result]) -> set[int]:
    """Store the flags of all results of these captures. Return the captures whose flags changed."""
    rows = []
    for result in results:
        for place, flag in enumerate(result.flags):
            other = flag.other._asdict() if flag.other else dict.fromkeys(ResultKey._fields)
            of_other = {f"other_{name}": value for name, value in other.items()}
            rows.append({**result.key._asdict(), "place": place, **vars(flag), **of_other})
    return replace_rows(connection, flags, "capture_id", capture_ids, rows)


def _results(connection: Connection, rows: Sequence[Row]) -> list[Result]:
    if not rows:
        return []
    analyses = load_analyses(connection, [each for row in rows for each in (row.analysis_id, row.machine_analysis_id)])
    raised: dict[ResultKey, list[Flag]] = defaultdict(list)
    for row in fetch_for(connection, "SELECT * FROM flags WHERE capture_id IN KEYS", {row.capture_id for row in rows}):
        raised[ResultKey(row.capture_id, row.pipeline, row.position)].append(_flag(row))
    return [_result(row, analyses, raised) for row in rows]


def _result(row: Row, analyses: Mapping[int, Analysis], raised: Mapping[ResultKey, Sequence[Flag]]) -> Result:
    key = ResultKey(row.capture_id, row.pipeline, row.position)
    verdict = selection = None
    if row.review:
        verdict = Verdict(row.review, row.reviewer, row.reviewed_at, row.review_act, row.accepted_by, row.note)
    if row.choice:
        number, among = json.loads(row.choice)
        selection = Selection(number, tuple(among))
    return Result(
        key=key,
        capture=_capture(row),
        status=row.status,
        reason=row.reason,
        fingerprint=row.fingerprint,
        modality=row.subject,
        analysis=analyses.get(row.analysis_id),
        machine_status=row.machine_status,
        machine=analyses.get(row.machine_analysis_id),
        patient=row.patient,
        eye=row.eye,
        time=row.time,
        dated=row.time_source == "capture",
        revision=row.revision,
        mm_per_pixel=row.mm_per_pixel,
        duplicate_of=row.duplicate_of,
        shadow=bool(row.shadow),
        verdict=verdict,
        selection=selection,
        review_notes=row.review_notes,
        own_conflict=row.own_conflict,
        conflict=row.conflict,
        visit_id=row.visit_id,
        selected=bool(row.chosen),
        disagreement=row.disagreement,
        flags=tuple(raised.get(key, ())),
    )


def _capture(row: Row) -> Capture:
    return Capture(
        id=row.capture_id,
        source_id=row.source_id,
        file=str(Path(row.folder or "", row.path)),
        sha256=row.sha256,
        image=StoredImage(row.width, row.height, row.original, row.preview) if row.width else None,
        camera=row.camera,
        camera_name=row.camera_name,
        arrived_at=row.arrived_at,
        batch=row.batch,
        captured_at=row.captured_at,
        instant=row.instant,
        patient_source=row.patient_source,
        issuer=row.issuer,
        device=row.device,
        operator=row.operator,
        accession_number=row.accession_number,
        study_uid=row.study_uid,
    )


def _flag(row: Row) -> Flag:
    return Flag(
        rule=row.rule,
        label=row.label,
        eye=row.eye,
        quantity=row.quantity,
        value=row.value,
        analysis_id=row.analysis_id,
        urgent=bool(row.urgent),
        excess=row.excess,
        other=ResultKey(row.other_capture_id, row.other_pipeline, row.other_position) if row.other_capture_id else None,
        other_day=row.other_day,
        other_eye=row.other_eye,
        other_value=row.other_value,
        other_analysis_id=row.other_analysis_id,
        obstacle=row.obstacle,
    )
