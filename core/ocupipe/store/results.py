"""Reads the view `results` back as the records that `ocupipe run` prints."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import select, text

from ocupipe.analysis import with_millimetres
from ocupipe.config import Config
from ocupipe.store.database import Database
from ocupipe.store.schema import measurements

_AS_STORED = (
    "sha256", "pipeline", "status", "reason", "patient", "eye", "captured_at", "conflict", "apparent_eye",
    "confidence", "fingerprint", "capture_id", "duplicate_of", "camera", "arrived_at",
)  # fmt: skip


def read_results(config: Config) -> Iterator[dict[str, Any]]:
    """A record for each capture and pipeline, oldest first."""
    columns = ", ".join((*_AS_STORED, "folder", "path", "analysis_id", "mm_per_pixel", "shapes", "artifacts"))
    with Database(config.database) as database, database.reading() as connection:
        for row in connection.execute(text(f"SELECT {columns} FROM results ORDER BY capture_id, pipeline")):
            query = select(measurements.c.name, measurements.c.value).where(
                measurements.c.analysis_id == row.analysis_id
            )
            values = dict(connection.execute(query).all()) if row.analysis_id else {}
            artifacts = json.loads(row.artifacts or "{}")
            yield {
                "file": str(Path(row.folder, row.path)),
                **{name: getattr(row, name) for name in _AS_STORED},
                "measurements": with_millimetres(values, row.mm_per_pixel),
                "shapes": json.loads(row.shapes or "{}"),
                "artifacts": {name: str(config.store_folder / stored) for name, stored in artifacts.items()},
            }
