"""What the editor needs to know about a result beside the result itself."""

from __future__ import annotations

from datetime import date
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.identity import reconcile
from ocupipe.model.results import ResultKey
from ocupipe.store.claims import claims_in_force
from ocupipe.store.database import fetch

_NEIGHBOURS = """
SELECT DISTINCT subject FROM current_results
WHERE capture_id BETWEEN ?1 - 100 AND ?1 + 100 AND pipeline = ?2 AND machine_status = 'measured'
"""


class GivenScales(NamedTuple):
    """Millimetres per pixel. The modality and the measured sizes decide which of them is used."""

    of_folder: float | None = None
    of_header: float | None = None


def given_scales(connection: Connection, capture_id: int) -> GivenScales:
    sql = "SELECT s.mm_per_pixel, c.arrived_local FROM captures c JOIN sources s ON s.id = c.source_id WHERE c.id = ?"
    for row in fetch(connection, sql, capture_id):
        claims = claims_in_force(connection, [capture_id])[capture_id]
        return GivenScales(row.mm_per_pixel, reconcile(claims, date.fromisoformat(row.arrived_local[:10])).mm_per_pixel)
    return GivenScales()


def modality_of_neighbours(connection: Connection, key: ResultKey) -> str | None:
    """Return the modality that a pipeline found in the images before and after this one, if it was always the same."""
    rows = fetch(connection, _NEIGHBOURS, key.capture_id, key.pipeline)
    return rows[0].subject if len(rows) == 1 else None
