"""Tells what a camera sends again over the network from what is new."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from ocupipe.model.identity import MAIN_FIELDS, Claim
from ocupipe.store.database import Row, fetch_for

_UNDER_ONE_UID = """
SELECT id, source_id, path, sha256, signature,
    EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.status IN ('rejected', 'failed')) AS unread
FROM captures c WHERE source_id IN KEYS AND path >= ? AND path < ? AND signature IS NOT NULL ORDER BY id
"""


@dataclass(frozen=True)
class Instance:
    """A DICOM object as it was received. `content` is the whole of it, as a file."""

    uid: str
    syntax: str
    pixel_digest: str
    content: bytes = field(repr=False)


def place_for(
    connection: Connection, source_ids: Collection[int], instance: Instance, claims: Sequence[Claim]
) -> tuple[str, str, Row | None]:
    """An instance's path and signature, and its capture if it has come before.

    A router may send it in another syntax, or add to its header. But a faulty camera gives two pictures one UID, and
    one whose patient or eye has been changed is sent again under the old: neither of those may be dropped.
    """
    stem = re.sub(r"[^0-9.]", "_", instance.uid).lstrip(".")[:64] + "-"
    identity = _short(repr(sorted((claim.field, claim.value) for claim in claims if claim.field in MAIN_FIELDS)))
    sha256 = hashlib.sha256(instance.content).hexdigest()
    for row in fetch_for(connection, _UNDER_ONE_UID, source_ids, stem, stem + "g"):
        said, syntax, pixel_digest = row.signature.split()
        same_picture = syntax != instance.syntax or pixel_digest == instance.pixel_digest
        if row.sha256 == sha256 or (said == identity and same_picture and not row.unread):
            return row.path, row.signature, row
    return f"{stem}{sha256[:8]}.dcm", f"{identity} {instance.syntax} {instance.pixel_digest}", None


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
