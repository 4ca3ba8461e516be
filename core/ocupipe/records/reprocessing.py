"""Applies a changed pipeline to stored images. Earlier analyses stay, and an interrupted run loses nothing."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
FROM captures c
JOIN folders f ON f.id = c.folder_id
LEFT JOIN outcomes o ON o.capture_id = c.id AND o.pipeline = ?
WHERE c.picture IS NOT NULL
AND (o.pipeline IS NULL OR (o.status <> 'pending' AND (o.fingerprint <> ? OR o.status = 'failed')))
"""
_PAGE = 500


class Stale(NamedTuple):
    id: int
    sha256: str


def reprocess(records: Records, pipeline: Pipeline, pool: Pool[Stale], *, patient: str | None = None) -> Counter[str]:
    """Bring up to date every capture that has this pipeline, or whose folder names it. Returns counts by status.

    A capture whose new analysis fails, or whose original is `missing`, keeps the outcome that it had.
    """
    named = [printable(str(folder.path)) for folder in records.config.folders if pipeline.name in folder.pipeline]
    source = f"{_STALE} AND (o.pipeline IS NOT NULL OR f.path IN ({', '.join('?' * len(named))}))"
    parameters = [pipeline.name, pipeline.fingerprint, *named]
    if patient is not None:
        source, parameters = f"{source} AND c.patient = ?", [*parameters, patient]
    (counted,) = records.query(f"SELECT count(*) AS total {source}", parameters)
    analysed = _analysed(records, pipeline, _in_pages(records, source, parameters), pool)
    return Counter(_record(records, pipeline, *ended) for ended in track(analysed, "Reprocessing", counted["total"]))


def _in_pages(records: Records, source: str, parameters: list[str]) -> Iterator[Stale]:
    """A query left open for a day would keep SQLite from ever trimming its log."""
    sql, last = f"SELECT c.id, c.sha256 {source} AND c.id > ? ORDER BY c.id LIMIT {_PAGE}", 0
    while page := [Stale(**row) for row in records.query(sql, [*parameters, last])]:
        yield from page
        last = page[-1].id


def _analysed(
    records: Records, pipeline: Pipeline, stale: Iterator[Stale], pool: Pool[Stale]
) -> Iterator[tuple[Stale, Outcome | None]]:
    """Each capture with its image's new outcome, or with None if that needs no analysis or can have none."""
    for capture in stale:
        while pool.room <= 0:
            yield from pool.collect(0.5)
        with records.database.reading() as connection:
            known = find_analysis(connection, capture.sha256, pipeline.fingerprint)
        if known or (data := _original(records, capture)) is None:
            yield capture, None
        else:
            pool.submit(capture, Job(data, pipeline.name, draw=True))
    while pool.unfinished:
        yield from pool.collect(0.5)


def _original(records: Records, capture: Stale) -> bytes | None:
    with suppress(FileNotFoundError):
        return records.vault.read(capture.sha256)
    places = "SELECT f.path AS folder, c.path FROM captures c JOIN folders f ON f.id = c.folder_id WHERE sha256 = ?"
    for place in list(records.query(places, [capture.sha256])):
        with suppress(OSError):
            data = Path(place["folder"], place["path"]).read_bytes()
            if hashlib.sha256(data).hexdigest() == capture.sha256:
                return data
    return None


def _record(records: Records, pipeline: Pipeline, capture: Stale, outcome: Outcome | None) -> str:
    if outcome and outcome.status not in ("measured", "ungradable"):
        return outcome.status
    with records.database.writing() as connection:
        if not connection.scalar(select(exists().where(captures.c.id == capture.id))):
            return "missing"  # forgotten meanwhile
        add_fingerprint(connection, pipeline)
        if outcome:
            add_analysis(connection, records.vault, capture.sha256, pipeline.fingerprint, outcome)
        if not (analysis := find_analysis(connection, capture.sha256, pipeline.fingerprint)):
            return "missing"
        under = {"capture_id": capture.id, "pipeline": pipeline.name, "fingerprint": pipeline.fingerprint}
        ending = {"status": analysis.status, "reason": analysis.reason, "analysis_id": analysis.id}
        connection.execute(insert(outcomes).prefix_with("OR REPLACE"), under | ending | {"tries": 0, "priority": 0})
        standings.refresh(connection, capture.id)
    return str(analysis.status)
