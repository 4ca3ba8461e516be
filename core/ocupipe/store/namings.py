"""Reads a source's file names again when its naming settings change.

A source keeps its earlier namings, so that a name which the present one cannot read keeps its claims. A naming that
proves to have been a mistake is undone.
"""

from __future__ import annotations

from sqlalchemy import Connection

from ocupipe.config import Folder
from ocupipe.plugin.identity import IdentityReaders
from ocupipe.store.claims import add_claims
from ocupipe.store.database import fetch
from ocupipe.store.derived import derive_all_later
from ocupipe.store.sidecars import read_sidecars_again
from ocupipe.store.sources import namings_of, set_namings

_NAMES = """
SELECT id, path FROM captures WHERE source_id = ?1
UNION SELECT k.capture_id, k.path FROM claims k JOIN captures c ON c.id = k.capture_id
    WHERE source_id = ?1 AND k.path <> ''
"""
_OF_SOURCE = "capture_id IN (SELECT id FROM captures WHERE source_id = ?)"


def apply_naming(connection: Connection, source_id: int, folder: Folder, readers: IdentityReaders) -> int:
    """Return the number of the folder's naming. If that is a change, every capture is to be derived again."""
    naming, namings = folder.naming(), namings_of(connection, source_id)
    if namings[-1:] == [naming]:
        return len(namings) - 1
    if "sidecar" in naming or (namings and "sidecar" in namings[-1]):
        read_sidecars_again(connection, source_id)
    # Going back to an earlier naming undoes all namings that came since.
    number = namings.index(naming) if naming in namings else len(namings)
    names = fetch(connection, _NAMES, source_id)
    fetch(connection, f"DELETE FROM claims WHERE naming >= ? AND {_OF_SOURCE}", number, source_id)
    fetch(connection, "UPDATE captures SET naming = ?1 WHERE naming > ?1 AND source_id = ?2", number, source_id)
    for capture_id, path in names:
        add_claims(connection, capture_id, readers.from_name(path, folder), path=path, naming=number)
    if _tightens(connection, source_id, number):
        older = "SELECT id FROM captures WHERE source_id = ?2 AND naming < ?1"
        fetch(connection, f"DELETE FROM claims WHERE naming = ?1 AND capture_id IN ({older})", number - 1, source_id)
    set_namings(connection, source_id, [*namings[:number], naming])
    if names:
        derive_all_later(connection)
    return number


def _tightens(connection: Connection, source_id: int, number: int) -> bool:
    """Whether this naming is a stricter form of the one before, whose extra matches were then mistakes."""
    sql = f"SELECT capture_id, path FROM claims WHERE naming = ? AND {_OF_SOURCE}"
    before, present = (set(fetch(connection, sql, each, source_id)) for each in (number - 1, number))
    return bool(present) and present <= before
