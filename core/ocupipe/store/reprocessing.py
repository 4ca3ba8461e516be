"""Finds the captures whose outcome under a pipeline is out of date."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from ocupipe.store.database import fetch, fetch_value

Role = Literal["pipeline", "shadow"]

# A shadow outcome is promoted if its source now lists the pipeline under `pipeline`. A clinical outcome is left alone
# if its source now lists the pipeline under `shadow`, because a pipeline on trial must not change what graders see.
_OUTDATED = """
FROM captures c
JOIN sources s ON s.id = c.source_id
LEFT JOIN json_each(?1) fingerprint ON fingerprint.key = s.name
LEFT JOIN json_each(?2) role ON role.key = s.name
LEFT JOIN outcomes o ON o.capture_id = c.id AND o.pipeline = ?3
WHERE CASE
    WHEN o.pipeline IS NULL THEN c.pixel_hash IS NOT NULL AND role.value IS NOT NULL
    WHEN o.status = 'pending' OR (role.value IS 'shadow' AND NOT o.shadow) THEN 0
    WHEN o.status = 'failed' THEN 1
    ELSE c.pixel_hash IS NOT NULL
        AND (o.fingerprint <> coalesce(fingerprint.value, ?4) OR (role.value IS 'pipeline' AND o.shadow))
END
"""


@dataclass(frozen=True)
class Selection:
    """A pipeline as the config now defines it. The mappings are by the name of the source."""

    pipeline: str
    default_fingerprint: str
    fingerprints: Mapping[str, str]
    roles: Mapping[str, Role]
    patient: str | None


class OutdatedCapture(NamedTuple):
    id: int
    sha256: str
    source: str | None
    fingerprint: str | None
    """The fingerprint of its present outcome."""
    shadow: bool
    """Whether its new outcome is a shadow."""


def count_outdated(connection: Connection, selection: Selection) -> int:
    sql = f"SELECT count(*) {_OUTDATED} AND {_of_patient(selection)}"
    return int(fetch_value(connection, sql, *_parameters(selection)))


def outdated_after(connection: Connection, selection: Selection, last_id: int, most: int) -> list[OutdatedCapture]:
    sql = f"""
        SELECT c.id, c.sha256, s.name, o.fingerprint, coalesce(role.value = 'shadow', o.shadow)
        {_OUTDATED} AND {_of_patient(selection)} AND c.id > ?6 ORDER BY c.id LIMIT ?7
    """
    return [OutdatedCapture(*row) for row in fetch(connection, sql, *_parameters(selection), last_id, most)]


def _of_patient(selection: Selection) -> str:
    return "?5 IS NULL" if selection.patient is None else "c.patient = ?5"


def _parameters(selection: Selection) -> tuple[object, ...]:
    by_source = json.dumps(selection.fingerprints), json.dumps(selection.roles)
    return *by_source, selection.pipeline, selection.default_fingerprint, selection.patient
