"""Stores and loads images and their analyses. An analysis is never changed once it is written."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from ocupipe.engine.outcome import EyeOutcome, Outcome
from ocupipe.model.findings import Status
from ocupipe.model.results import Analysis, StoredImage
from ocupipe.model.setup import Setup
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.store.database import execute_many, fetch, fetch_for, fetch_value, insert_row, now
from ocupipe.store.file_store import FileStore

_INSERT_IMAGE = "INSERT INTO images (sha256, pixel_hash, width, height, original, preview) VALUES (?, ?, ?, ?, ?, ?)"
_INSERT_MEASUREMENT = "INSERT INTO measurements (analysis_id, name, value, category) VALUES (?, ?, ?, ?)"


class StoredOutcome(NamedTuple):
    """How an image ended under a pipeline. `analysis_id` is that of its first eye, if it was analysed."""

    analysis_id: int | None
    status: Status
    reason: str | None


def add_fingerprint(connection: Connection, pipeline: Pipeline) -> None:
    modalities = pipeline.method.declared_modalities()
    fetch(
        connection,
        "INSERT OR IGNORE INTO fingerprints (fingerprint, recipe, modality) VALUES (?, ?, ?)",
        pipeline.fingerprint,
        pipeline.recipe,
        modalities[0] if len(modalities) == 1 else None,
    )


def setup_under(connection: Connection, fingerprint: str | None) -> Setup:
    """Return what the source declared about its camera when the image was measured."""
    recipe = fetch_value(connection, "SELECT recipe FROM fingerprints WHERE fingerprint = ?", fingerprint)
    return Setup.in_recipe(recipe) if recipe else Setup()


def find_image(connection: Connection, sha256: str | None) -> StoredImage | None:
    rows = fetch(connection, "SELECT width, height, original, preview FROM images WHERE sha256 = ?", sha256)
    return StoredImage(*rows[0]) if rows else None


def find_outcome(connection: Connection, sha256: str, fingerprint: str) -> StoredOutcome | None:
    sql = (
        "SELECT id, status, reason FROM analyses WHERE sha256 = ? AND fingerprint = ? ORDER BY status <> 'measured', id"
    )
    rows = fetch(connection, sql, sha256, fingerprint)
    return StoredOutcome(*rows[0]) if rows else None


def add_outcome(
    connection: Connection, files: FileStore, sha256: str, fingerprint: str, outcome: Outcome, original: str | None
) -> StoredOutcome:
    """Store what a worker found, unless the image already has an analysis under this fingerprint."""
    image = outcome.image
    if image and find_image(connection, sha256) is None:
        preview = files.put(image.preview) if image.preview else None
        fetch(connection, _INSERT_IMAGE, sha256, image.pixel_hash, image.width, image.height, original, preview)
    if not image or outcome.status not in ("measured", "ungradable"):
        return StoredOutcome(None, outcome.status, outcome.reason)
    if earlier := find_outcome(connection, sha256, fingerprint):
        return earlier
    origin = {"fingerprint": fingerprint, "seconds": outcome.seconds}
    ids = [_add_analysis(connection, files, sha256, eye, origin) for eye in outcome.eyes]
    return StoredOutcome(ids[0], outcome.status, outcome.reason)


def add_correction(
    connection: Connection,
    files: FileStore,
    sha256: str,
    fingerprint: str,
    eye: EyeOutcome,
    corrected: Literal["outlines", "categories"],
) -> int:
    """`fingerprint` is that of the analysis which was corrected."""
    origin = {"corrected_under": fingerprint, "corrected": corrected, "seconds": 0}
    return _add_analysis(connection, files, sha256, eye, origin)


def _add_analysis(
    connection: Connection, files: FileStore, sha256: str, eye: EyeOutcome, origin: Mapping[str, object]
) -> int:
    row = {
        "sha256": sha256,
        "position": eye.position or "",
        "status": eye.status,
        "reason": eye.reason,
        "refusal_cause": eye.cause,
        "subject": eye.subject,
        "shapes": json.dumps(eye.shapes),
        "confidence": _number(eye.confidence),
        "quality": _number(eye.quality),
        "apparent_eye": eye.apparent_eye,
        "artifacts": json.dumps({name: files.put(artifact) for name, artifact in eye.artifacts.items()}),
        "analysed_at": now(),
    }
    analysis_id = insert_row(connection, "analyses", {**row, **origin})
    numbers = [(analysis_id, name, _number(value), None) for name, value in eye.measurements.items()]
    categories = [(analysis_id, name, None, label) for name, label in eye.categories.items()]
    execute_many(connection, _INSERT_MEASUREMENT, [*numbers, *categories])
    return analysis_id


def _number(value: float | None) -> float | None:
    """SQLite would store most of NumPy's numbers as blobs."""
    return None if value is None else float(value)


def load_analyses(connection: Connection, ids: Iterable[int | None]) -> dict[int, Analysis]:
    wanted = {each for each in ids if each}
    values: dict[int, dict[str, float | None]] = defaultdict(dict)
    categories: dict[int, dict[str, str]] = defaultdict(dict)
    for row in fetch_for(connection, "SELECT * FROM measurements WHERE analysis_id IN KEYS", wanted):
        if row.category is None:
            values[row.analysis_id][row.name] = row.value
        else:
            categories[row.analysis_id][row.name] = row.category
    return {
        row.id: Analysis(
            id=row.id,
            status=row.status,
            fingerprint=row.fingerprint or row.corrected_under,
            modality=row.subject,
            position=row.position,
            corrected=row.corrected,
            values=values[row.id],
            categories=categories[row.id],
            reason=row.reason,
            refusal_cause=row.refusal_cause,
            confidence=row.confidence,
            quality=row.quality,
            apparent_eye=row.apparent_eye,
            artifacts=json.loads(row.artifacts),
            shapes_json=row.shapes,
        )
        for row in fetch_for(connection, "SELECT * FROM analyses WHERE id IN KEYS", wanted)
    }


def analyses_of_images(
    connection: Connection, hashes: Collection[str | None], loaded: Mapping[int, Analysis] | None = None
) -> dict[str | None, list[Analysis]]:
    """Return every analysis of these images, the newest first. Those that are `loaded` already are not read again."""
    rows = fetch_for(connection, "SELECT id, sha256 FROM analyses WHERE sha256 IN KEYS ORDER BY id DESC", hashes)
    known = dict(loaded or {})
    known |= load_analyses(connection, (row.id for row in rows if row.id not in known))
    by_image: dict[str | None, list[Analysis]] = defaultdict(list)
    for row in rows:
        by_image[row.sha256].append(known[row.id])
    return by_image
