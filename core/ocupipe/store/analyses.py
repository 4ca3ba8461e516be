"""Writes images and analyses. An analysis is never changed once written."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select

from ocupipe.analysis import Outcome, Picture
from ocupipe.pipelines import Pipeline
from ocupipe.store.database import now
from ocupipe.store.schema import analyses, fingerprints, images, measurements
from ocupipe.store.vault import Vault

_INSERT_ANALYSIS = insert(analyses).returning(analyses.c.id)
_INSERT_MEASUREMENT = insert(measurements)
_INSERT_IMAGE = insert(images).prefix_with("OR IGNORE")
_FIND = select(analyses.c.id, analyses.c.status, analyses.c.reason).where(
    analyses.c.sha256 == bindparam("sha256"), analyses.c.fingerprint == bindparam("fingerprint")
)
_AS_THEY_ARE = ("status", "reason", "subject", "shapes", "confidence", "apparent_eye", "seconds")


def add_fingerprint(connection: Connection, pipeline: Pipeline) -> None:
    row = {"fingerprint": pipeline.fingerprint, "recipe": pipeline.recipe}
    connection.execute(insert(fingerprints).prefix_with("OR IGNORE"), row)


def add_image(connection: Connection, vault: Vault, sha256: str, picture: Picture, original: str | None) -> None:
    row = {
        "sha256": sha256,
        "picture": picture.digest,
        "width": picture.width,
        "height": picture.height,
        "header_claims": picture.claims,
        "original": original,
        "preview": picture.preview and vault.put(picture.preview),
    }
    connection.execute(_INSERT_IMAGE, row)


def find_analysis(connection: Connection, sha256: str, fingerprint: str | None) -> Row[*tuple[Any, ...]] | None:
    return connection.execute(_FIND, {"sha256": sha256, "fingerprint": fingerprint}).first()


def add_analysis(connection: Connection, vault: Vault, sha256: str, fingerprint: str | None, outcome: Outcome) -> int:
    """The id of the image's analysis under `fingerprint`. Without one it is a correction, and always new."""
    if earlier := find_analysis(connection, sha256, fingerprint):
        return int(earlier.id)
    artifacts = {name: vault.put(artifact) for name, artifact in outcome.artifacts.items()}
    row = {"sha256": sha256, "fingerprint": fingerprint, "artifacts": artifacts, "analysed_at": now()}
    inserted = connection.execute(_INSERT_ANALYSIS, row | {name: getattr(outcome, name) for name in _AS_THEY_ARE})
    analysis_id: int = inserted.scalar_one()
    if values := [{"analysis_id": analysis_id, "name": n, "value": v} for n, v in outcome.measurements.items()]:
        connection.execute(_INSERT_MEASUREMENT, values)
    return analysis_id
