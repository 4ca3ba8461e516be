"""Tells an image that a camera sends again over the network from a new one."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.config import Limits
from ocupipe.model.identity import HEADER, MAIN_FIELDS, Claim
from ocupipe.store.claims import add_claims, stored_value
from ocupipe.store.database import fetch, fetch_for
from ocupipe.store.derived import refresh
from ocupipe.store.erasure import delete_captures

# A received capture's path is its UID and the start of its hash. Its signature is "identity syntax pixel-digest".
_WITH_UID = """
SELECT id, source_id, path, sha256, signature, pixel_hash,
    EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.status IN ('rejected', 'failed')) AS unread,
    EXISTS (SELECT 1 FROM reviews WHERE capture_id = c.id)
        OR EXISTS (SELECT 1 FROM signed_results WHERE capture_id = c.id) AS graded
FROM captures c WHERE source_id IN KEYS AND path >= ?2 AND path < ?2 || 'g' AND signature IS NOT NULL ORDER BY id
"""
_ADD_HEADER_CLAIMS = """
INSERT INTO claims (capture_id, field, value, origin)
SELECT ?1, field, value, origin FROM claims k WHERE capture_id = ?2 AND origin = ?3 AND NOT EXISTS (
    SELECT 1 FROM claims WHERE capture_id = ?1 AND (field, value, origin) IS (k.field, k.value, k.origin)
) ORDER BY id
"""


@dataclass(frozen=True)
class Instance:
    """A DICOM object as it was received. `content` is the whole of it, as a file."""

    uid: str
    syntax: str
    pixel_digest: str
    """A hash of the pixel data as it is encoded."""
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, uid: str, syntax: str, content: bytes, limits: Limits) -> Instance:
        """A damaged object is taken too: its bytes are kept, and its outcome says what is wrong."""
        from ocupipe.imaging.dicom import open_dicom

        pixels = content
        with suppress(Exception):
            pixels = open_dicom(content, limits=limits).PixelData or content
        return cls(uid, syntax, _short_hash(pixels), content)

    @classmethod
    def in_file(cls, file: Path, limits: Limits) -> Instance | None:
        """Return the object in a stored file, or None if the receiver did not write that file."""
        from pydicom.filereader import read_file_meta_info

        try:
            meta = read_file_meta_info(file)
            uid, syntax, writer = (
                meta.MediaStorageSOPInstanceUID,
                meta.TransferSyntaxUID,
                meta.ImplementationVersionName,
            )
        except Exception:  # pydicom raises many kinds
            return None
        return cls.of(uid, syntax, file.read_bytes(), limits) if str(writer).startswith("PYNETDICOM") else None


class Received(NamedTuple):
    """Where an instance is recorded. `capture_id` and the rest are None unless it has come before."""

    path: str
    signature: str
    capture_id: int | None = None
    source_id: int | None = None
    sha256: str | None = None


def place_for(
    connection: Connection, source_ids: Collection[int], instance: Instance, sha256: str, claims: Sequence[Claim]
) -> Received:
    """Find the capture that an instance repeats, or a new path for it.

    A router may add to the header, and that is no new image. But a faulty camera gives two images one UID, and an image
    whose patient or eye was corrected is sent again with its old UID. Those are new captures.
    """
    stem = re.sub(r"[^0-9.]", "_", instance.uid).lstrip(".")[:64] + "-"
    main_claims = sorted((claim.field, claim.value) for claim in claims if claim.field in MAIN_FIELDS)
    identity = _short_hash(repr(main_claims).encode())
    for row in fetch_for(connection, _WITH_UID, source_ids, stem):
        its_identity, _, its_pixels = row.signature.split()
        if row.sha256 == sha256 or ((its_identity, its_pixels) == (identity, instance.pixel_digest) and not row.unread):
            return Received(row.path, row.signature, row.id, row.source_id, row.sha256)
    return Received(f"{stem}{sha256[:8]}.dcm", f"{identity} {instance.syntax} {instance.pixel_digest}")


def add_new_claims(connection: Connection, capture_id: int, claims: Sequence[Claim]) -> None:
    """Add what a resent header says for the first time. So sending the uncorrected header again undoes nothing."""
    known = set(fetch(connection, "SELECT field, value, origin FROM claims WHERE capture_id = ?", capture_id))
    if new := [each for each in claims if (each.field, stored_value(connection, each), each.origin) not in known]:
        add_claims(connection, capture_id, new)
        refresh(connection, [capture_id])


def merge_reencoded(connection: Connection, source_ids: Collection[int], capture_id: int, path: str) -> set[str]:
    """Once a capture is decoded, merge the captures that prove to be one instance in different transfer syntaxes.

    The first of them remains. Return the names of the stored files that nothing needs any longer.
    """
    rows = fetch_for(connection, _WITH_UID, source_ids, path[: path.rindex("-") + 1])
    keys = {row.id: (row.signature.split()[0], row.pixel_hash) for row in rows if row.pixel_hash}
    same = [row for row in rows if capture_id in keys and keys.get(row.id) == keys[capture_id]]
    repeats = [row.id for row in same[1:] if not row.graded]
    if not repeats:
        return set()
    for repeat in repeats:
        fetch(connection, _ADD_HEADER_CLAIMS, same[0].id, repeat, HEADER)
    unneeded = delete_captures(connection, repeats)
    refresh(connection, [same[0].id])
    return unneeded


def callers_using_device(connection: Connection, device: str | None) -> list[str]:
    """Return the source name of each caller that has sent an image whose header names this device."""
    sql = "SELECT name FROM sources WHERE path IS NULL AND id IN (SELECT source_id FROM captures WHERE device = ?)"
    return [row.name for row in fetch(connection, sql, device)]


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
