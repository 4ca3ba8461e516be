"""Decides which image a sidecar belongs to, when a camera reuses the same two file names for every patient.

Either file may be written first, so for a while one of the two on the disk is the previous patient's. Therefore each
version of a sidecar counts for at most one image, and an image keeps the first sidecar that it gets. If the pairing is
uncertain, that is a conflict.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.identity import AMBIGUITY, SIDECAR, Claim
from ocupipe.plugin.identity import SidecarReading
from ocupipe.store.claims import add_claims
from ocupipe.store.database import fetch
from ocupipe.store.derived import refresh

# These two are kept among a capture's claims, and say nothing of its identity.
_OWN, _LATER = "sidecar taken", "sidecar seen later"
_CHANGED = "the sidecar has been rewritten since, and now says otherwise"
_STALE = "the sidecar is that of the image which was saved under this name before"
_CONTESTED = "the sidecar may be that of another image which was saved under this name"
_PROMPT_SECONDS, _EXAMINATION_SECONDS = 60, 600
_EARLIER = """
SELECT k.capture_id, k.value FROM claims k JOIN captures c ON c.id = k.capture_id
WHERE k.capture_id IN (
    SELECT id FROM captures WHERE source_id = ?1 AND path = ?2
    UNION SELECT capture_id FROM claims WHERE field = 'patient' AND value = ?3
) AND +c.source_id = ?1 AND k.field = ?4 AND substr(k.value, -length(?2) - 1) = ' ' || ?2
ORDER BY k.capture_id DESC LIMIT 1
"""
"""The last pairing at a path. An image that has been renamed since is found by the patient whom the sidecar names."""


class _Pairing(NamedTuple):
    digest: str
    sidecar_at: float
    image_at: float
    path: str

    @classmethod
    def read(cls, text: str) -> _Pairing:
        digest, sidecar_at, image_at, path = text.split(" ", 3)
        return cls(digest, float(sidecar_at), float(image_at), path)

    @property
    def version(self) -> str:
        return f"{self.digest} {self.sidecar_at}"

    @property
    def claim(self) -> Claim:
        return Claim(_OWN, f"{self.version} {self.image_at} {self.path}", SIDECAR)


def pair_sidecar(
    connection: Connection, source_id: int, capture_id: int, path: str, saved_at: float, sidecar: SidecarReading
) -> None:
    """Record the sidecar beside a capture's file, which was saved at `saved_at`. The caller derives that capture."""
    stored, present = _stored_claims(connection, capture_id), _Pairing(sidecar.digest, sidecar.saved_at, saved_at, path)
    if own := next((_Pairing.read(claim.value or "") for claim in stored if claim.field == _OWN), None):
        _store_claims(connection, capture_id, _after_reading_again(stored, own, present, sidecar))
    elif sidecar.says_something:
        patient = next((claim.value for claim in sidecar.claims if claim.field == "patient"), None)
        claims = None
        for earlier in fetch(connection, _EARLIER, source_id, path, patient, _OWN):
            claims = _assign(connection, earlier.capture_id, _Pairing.read(earlier.value), present)
        _store_claims(connection, capture_id, claims or [present.claim, *sidecar.claims])
    else:
        _store_claims(connection, capture_id, sidecar.claims)


def _after_reading_again(stored: list[Claim], own: _Pairing, present: _Pairing, sidecar: SidecarReading) -> list[Claim]:
    kept = [own._replace(image_at=present.image_at).claim, *(claim for claim in stored if claim.field != _OWN)]
    stated = [claim for claim in kept[1:] if claim.field != _LATER and claim.value != _CHANGED]
    if present.digest == own.digest:  # read again, as the settings may have changed
        if any(claim.value == _CONTESTED for claim in stored):
            return kept
        return [own._replace(image_at=present.image_at, path=present.path).claim, *sidecar.claims]
    if not sidecar.says_something:
        return kept
    if set(sidecar.claims) == set(stated):
        return [kept[0], *stated]
    values = {claim for claim in stated if claim.field != AMBIGUITY}
    if values and len(values) < len(stated) and values < set(sidecar.claims):  # what it lacked has been filled in
        return [present.claim, *sidecar.claims]
    # It is a correction, or is for an image that is yet to come. If one does come, it removes this conflict.
    return [*kept, Claim(_LATER, present.version, SIDECAR), Claim(AMBIGUITY, _CHANGED, SIDECAR)]


def _assign(connection: Connection, earlier_id: int, earlier: _Pairing, present: _Pairing) -> list[Claim] | None:
    """The new image's claims, or None if they are simply the sidecar's."""
    stored = _stored_claims(connection, earlier_id)
    to_earlier, to_new = abs(present.sidecar_at - earlier.image_at), abs(present.sidecar_at - present.image_at)
    claims = None
    if present.version == earlier.version:
        if to_earlier < max(_PROMPT_SECONDS, 10 * to_new):
            return [Claim(AMBIGUITY, _STALE, SIDECAR)]
        # The earlier image probably had no sidecar, and was paired with this image's.
        stored = [earlier.claim, Claim(AMBIGUITY, _CONTESTED, SIDECAR)]
        claims = [present.claim, Claim(AMBIGUITY, _CONTESTED, SIDECAR)]
    elif to_new > max(_EXAMINATION_SECONDS, to_earlier):
        return [Claim(AMBIGUITY, _STALE, SIDECAR)]
    else:
        stored = [claim for claim in stored if (claim.field, claim.value) != (_LATER, present.version)]
        if not any(claim.field == _LATER for claim in stored):
            stored = [claim for claim in stored if claim.value != _CHANGED]
    _store_claims(connection, earlier_id, stored)
    refresh(connection, [earlier_id])
    return claims


def _stored_claims(connection: Connection, capture_id: int) -> list[Claim]:
    sql = "SELECT field, value, origin FROM claims WHERE capture_id = ? AND origin = ? ORDER BY id"
    return [Claim(*row) for row in fetch(connection, sql, capture_id, SIDECAR)]


def _store_claims(connection: Connection, capture_id: int, claims: Sequence[Claim]) -> None:
    fetch(connection, "DELETE FROM claims WHERE capture_id = ? AND origin = ?", capture_id, SIDECAR)
    add_claims(connection, capture_id, list(dict.fromkeys(claims)))


def read_sidecars_again(connection: Connection, source_id: int) -> None:
    """Call this when the setting changes. A capture whose file has gone keeps its sidecar's claims."""
    ours = "SELECT id FROM captures WHERE source_id = ?"
    paired = "SELECT 1 FROM claims own WHERE own.capture_id = claims.capture_id AND own.field = ?"
    sql = f"DELETE FROM claims WHERE origin = ? AND capture_id IN ({ours}) AND NOT EXISTS ({paired})"
    fetch(connection, sql, SIDECAR, source_id, _OWN)
    fetch(connection, "UPDATE captures SET signature = '' WHERE source_id = ? AND signature IS NOT NULL", source_id)
