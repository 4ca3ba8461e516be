"""Applies a changed pipeline to stored images. Earlier analyses stay, and an interrupted run loses nothing."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import exists, insert, select

from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.model.identity import plain_text
from ocupipe.model.setup import Setup
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.progress import track
from ocupipe.records.corrections import setup_under
from ocupipe.records.reading import Records
from ocupipe.records.stored_images import CameraFiles
from ocupipe.store.analyses import add_fingerprint, add_outcome, find_analysis
from ocupipe.store.derived import refresh_analysed
from ocupipe.store.opening import claim_store
from ocupipe.store.schema import captures, outcomes

_DUE = """
FROM captures c
JOIN sources s ON s.id = c.source_id
LEFT JOIN json_each(?) f ON f.key = s.name
LEFT JOIN outcomes o ON o.capture_id = c.id AND o.pipeline = ?
WHERE (o.status = 'failed' OR c.pixel_hash IS NOT NULL AND (o.pipeline IS NULL OR (o.status <> 'pending'
    AND o.fingerprint <> coalesce(f.value, ?))))
"""
_PAGE = 500


class Due(NamedTuple):
    id: int
    sha256: str
    setup: Setup


def reprocess(records: Records, pipeline: Pipeline, pool: Pool[Due], *, patient: str | None = None) -> Counter[str]:
    """Bring up to date every capture that has this pipeline, or whose source names it. Returns counts by status.

    A capture whose new analysis fails, or whose original is `missing`, keeps the outcome that it had.
    """
    claim_store(records.database, records.config)
    named = [name for name, each in records.config.sources.items() if pipeline.name in each.pipeline]
    source = f"{_DUE} AND (o.pipeline IS NOT NULL OR s.name IN ({', '.join('?' * len(named))}))"
    setups = {name: each.setup for name, each in records.config.sources.items()}
    fingerprints = {name: pipeline.under(setup).fingerprint for name, setup in setups.items()}
    parameters = [json.dumps(fingerprints), pipeline.name, pipeline.fingerprint, *named]
    if patient is not None:
        source, parameters = f"{source} AND c.patient = ?", [*parameters, plain_text(patient)]
    (counted,) = records.query(f"SELECT count(*) AS total {source}", parameters)
    analysed = _analysed(records, pipeline, _in_pages(records, source, parameters, setups), pool)
    return Counter(_record(records, pipeline, *ended) for ended in track(analysed, "Reprocessing", counted["total"]))


def _in_pages(records: Records, source: str, parameters: list[str], setups: Mapping[str, Setup]) -> Iterator[Due]:
    """A query left open for a day would keep SQLite from ever trimming its log."""
    sql, last = f"SELECT c.id, c.sha256, s.name, o.fingerprint {source} AND c.id > ? ORDER BY c.id LIMIT {_PAGE}", 0
    while page := list(records.query(sql, [*parameters, last])):
        for row in page:
            # A folder that has left the config keeps the setup that it had.
            yield Due(row["id"], row["sha256"], setups.get(row["name"]) or setup_under(records, row["fingerprint"]))
        last = page[-1]["id"]


def _analysed(
    records: Records, pipeline: Pipeline, due: Iterator[Due], pool: Pool[Due]
) -> Iterator[tuple[Due, Outcome | None]]:
    """Each capture with its image's new outcome, or with None if that needs no analysis or can have none."""
    cameras = CameraFiles(records)
    for capture in due:
        while pool.room <= 0:
            yield from pool.collect(0.5)
        with records.database.reading() as connection:
            known = find_analysis(connection, capture.sha256, pipeline.under(capture.setup).fingerprint)
        if known or (data := _original(records, cameras, capture.sha256)) is None:
            yield capture, None
        else:
            pool.submit(
                capture,
                Job(data, pipeline.name, draw=True, preview=not records.config.keep_originals, setup=capture.setup),
            )
    while pool.unfinished:
        yield from pool.collect(0.5)


def _original(records: Records, cameras: CameraFiles, sha256: str) -> bytes | None:
    """A copy in the store that has been damaged must not give a number."""
    file = records.vault.original(sha256)
    if file and hashlib.sha256(data := file.read_bytes()).hexdigest() == sha256:
        return data
    return cameras.read(sha256)


def _record(records: Records, pipeline: Pipeline, capture: Due, outcome: Outcome | None) -> str:
    if outcome and outcome.status not in ("measured", "ungradable"):
        return outcome.status
    pipeline = pipeline.under(capture.setup)
    with records.database.writing() as connection:
        if not connection.scalar(select(exists().where(captures.c.id == capture.id))):
            return "missing"  # forgotten meanwhile
        add_fingerprint(connection, pipeline)
        ending = find_analysis(connection, capture.sha256, pipeline.fingerprint)
        if outcome:
            original = records.vault.keep(capture.sha256) if records.config.keep_originals else None
            ending = add_outcome(connection, records.vault, capture.sha256, pipeline.fingerprint, outcome, original)
        if ending is None:
            return "missing"
        under = {"capture_id": capture.id, "pipeline": pipeline.name, "fingerprint": pipeline.fingerprint}
        connection.execute(
            insert(outcomes).prefix_with("OR REPLACE"), under | ending._asdict() | {"tries": 0, "priority": 0}
        )
        refresh_analysed(connection, capture.id, capture.sha256)
    return ending.status
