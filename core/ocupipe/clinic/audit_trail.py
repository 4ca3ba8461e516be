"""Reading the audit trail."""

from __future__ import annotations

from ocupipe.clinic.session import Clinic
from ocupipe.model.audit import AuditEntry, AuditFilter
from ocupipe.store.audit import find_entries


def read_audit_trail(
    clinic: Clinic, wanted: AuditFilter, reader: str, before: int | None, limit: int
) -> list[AuditEntry]:
    """Return at most `limit` entries, the newest first, of those that `reader` may see. `before` is an ID."""
    with clinic.database.reading() as transaction:
        return find_entries(transaction, wanted, reader, before, limit)
