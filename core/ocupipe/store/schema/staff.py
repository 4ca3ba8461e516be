"""The tables for accounts, logins and the audit trail."""

from __future__ import annotations

from sqlalchemy import Column, Float, ForeignKey, Index, Integer, Table, Text

from ocupipe.store.schema.images import metadata

# A removed account keeps its row, as reviews and signatures refer to it.
accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("folded_name", Text, unique=True),  # this and the hash are null once the account is removed
    Column("role", Text, nullable=False),
    Column("password_hash", Text),
    Column("made_at", Text, nullable=False),
    sqlite_autoincrement=True,
)

logins = Table(
    "logins",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("account_id", Integer, ForeignKey("accounts.id"), nullable=False),
    Column("active_at", Float, nullable=False),
    sqlite_with_rowid=False,
)

audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("account_id", Integer),
    Column("address", Text),  # null for a command
    Column("action", Text, nullable=False),
    Column("what", Text, nullable=False),  # never holds patient data
    Column("patient", Text),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="SET NULL")),
    Column("visit_day", Text),
    Index("audit_by_patient", "patient"),
    Index("audit_by_capture", "capture_id"),
    Index("audit_by_person", "who"),
    sqlite_autoincrement=True,
)
