"""Applies a changed pipeline to stored images. Earlier analyses stay, and an interrupted run loses nothing."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import exists, insert, select

from ocupipe.analysis import Job, Outcome
from ocupipe.identity import printable
from ocupipe.pipelines import Pipeline
from ocupipe.pool import Pool
from ocupipe.progress import track
from ocupipe.records.reading import Records
from ocupipe.store import standings
from ocupipe.store.analyses import add_analysis, add_fingerprint, find_analysis
from ocupipe.store.schema import captures, outcomes

_STALE = """
SELECT c.id, c.sha256, f.path AS folder, c.path, o.pipeline FROM captures c
JOIN folders f ON f.id = c.folder_id
LEFT JOIN outcomes o ON o.capture_id = c.id AND o.pipeline = ?
WHERE c.picture IS NOT NULL
AND (o.pipeline IS NULL OR (o.status <> 'pending' AND (o.fingerprint <> ? OR o.status = 'failed')))
"""


def reprocess(
    records: Records, pipeline: Pipeline, *, patient: str | None = None, workers: int | None = None
) -> Counter[str]:
    """Bring up to date every capture that has this pipeline, or whose folder names it. Returns counts by status.

    A capture whose new analysis fails, or whose original is `missing`, keeps the outcome that it had.
    """
    named = {printable(str(folder.path)) for folder in records.config.folders if pipeline.name in folder.pipeline}
    sql, parameters = _STALE, [pipeline.name, pipeline.fingerprint]
    if patient is not None:
        sql, parameters = f"{sql} AND c.patient = ?", [*parameters, patient]
    stale: dict[str, list[dict[str, Any]]] = {}
    for capture in records.query(sql, parameters):
        if capture["pipeline"] or capture["folder"] in named:
            stale.setdefault(capture["sha256"], []).append(capture)
    counts: Counter[str] = Counter()
    with Pool[str](records.config, [pipeline], workers) as pool:
        for sha256, outcome in track(_analysed(records, pipeline, stale, pool), "Reprocessing", len(stale)):
            counts[_record(records, pipeline, sha256, stale[sha256], outcome)] += len(stale[sha256])
    return counts


def _analysed(
    records: Records, pipeline: Pipeline, stale: dict[str, list[dict[str, Any]]], pool: Pool[str]
) -> Iterator[tuple[str, Outcome | None]]:
    """Each image with its new outcome, or with None if it needs no analysis or can have none."""
    for sha256, seen_as in stale.items():
        with records.database.reading() as connection:
            known = find_analysis(connection, sha256, pipeline.fingerprint)
        if known or (data := _original(records, sha256, seen_as)) is None:
            yield sha256, None
            continue
        while pool.room <= 0:
            yield from pool.collect(0.5)
        pool.submit(sha256, Job(data, pipeline.name, draw=True))
    while pool.unfinished:
        yield from pool.collect(0.5)


def _original(records: Records, sha256: str, seen_as: list[dict[str, Any]]) -> bytes | None:
    with suppress(FileNotFoundError):
        return records.vault.read(sha256)
    for capture in seen_as:
        with suppress(OSError):
            if hashlib.sha256(data := Path(capture["folder"], capture["path"]).read_bytes()).hexdigest() == sha256:
                return data
    return None


def _record(
    records: Records, pipeline: Pipeline, sha256: str, seen_as: list[dict[str, Any]], outcome: Outcome | None
) -> str:
    if outcome and outcome.status not in ("measured", "ungradable"):
        return outcome.status
    with records.database.writing() as connection:
        remaining = [c["id"] for c in seen_as if connection.scalar(select(exists().where(captures.c.id == c["id"])))]
        add_fingerprint(connection, pipeline)
        if outcome and remaining:
            add_analysis(connection, records.vault, sha256, pipeline.fingerprint, outcome)
        if not (analysis := find_analysis(connection, sha256, pipeline.fingerprint)):
            return "missing"
        ending = {
            "status": analysis.status,
            "reason": analysis.reason,
            "analysis_id": analysis.id,
            "tries": 0,
            "priority": 0,
        }
        for capture_id in remaining:
            under = {"capture_id": capture_id, "pipeline": pipeline.name, "fingerprint": pipeline.fingerprint}
            connection.execute(insert(outcomes).prefix_with("OR REPLACE"), under | ending)
            standings.refresh(connection, capture_id)
    return str(analysis.status)
