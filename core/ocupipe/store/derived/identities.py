"""Derives each capture's patient, eye and time from its claims."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from sqlalchemy import Connection

from ocupipe.model.identity import Identity, in_words, reconcile
from ocupipe.store.claims import claims_in_force
from ocupipe.store.database import fetch, fetch_for

_FIELDS = ("patient", "patient_source", "eye", "eye_source", "captured_at", "captured_at_source", "instant")
_DETAILS = ("issuer", "device", "operator", "accession_number", "study_uid")
_STORED = """
SELECT c.*, i.pixel_hash AS image_pixel_hash FROM captures c LEFT JOIN images i USING (sha256) WHERE c.id IN KEYS
"""


def derive_identities(connection: Connection, capture_ids: Collection[int]) -> tuple[dict[int, Identity], set[int]]:
    """Return the identities, and the captures whose rows were changed."""
    claims, identities, changed = claims_in_force(connection, capture_ids), {}, set()
    for row in fetch_for(connection, _STORED, capture_ids):
        identity = reconcile(claims[row.id], date.fromisoformat(row.arrived_local[:10]))
        if identity.instant and identity.instant == row.instant:  # another time zone must not move it to another day
            identity = replace(identity, captured_at=row.captured_at)
        identities[row.id] = identity
        columns = {"pixel_hash": row.image_pixel_hash, "conflict": in_words(identity.conflicts)}
        columns |= {name: getattr(identity, name) for name in _FIELDS}
        columns |= {name: identity.details.get(name) for name in _DETAILS}
        if any(getattr(row, name) != value for name, value in columns.items()):
            assignments = ", ".join(f'"{name}" = ?' for name in columns)
            fetch(connection, f"UPDATE captures SET {assignments} WHERE id = ?", *columns.values(), row.id)
            changed.add(row.id)
    return identities, changed
