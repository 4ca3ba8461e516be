"""The tables that hold each day's statistics. They are derived, and count only for a day that is not stale."""

from __future__ import annotations

from sqlalchemy import Column, Float, Integer, Table, Text

from ocupipe.store.schema.images import metadata

# Triggers add a day when any of its results or visits changes.
stale_days = Table(
    "stale_days",
    metadata,
    Column("day", Text, primary_key=True),
    Column("changes", Integer, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

stored_counts = Table(
    "stored_counts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("day", "dimension", "name")),
    *(Column(name, Integer, nullable=False) for name in ("images", "ungradable", "checked", "corrected")),
    Column("vcdr_corrections", Integer, nullable=False),
    Column("vcdr_correction_sum", Float, nullable=False),
    Column("vcdr_count", Integer, nullable=False),
    Column("vcdr_sum", Float, nullable=False),
    Column("quality_count", Integer, nullable=False),
    Column("quality_sum", Float, nullable=False),
    *(Column(name, Integer, nullable=False) for name in ("visits", "signed_visits", "referrals")),
    Column("hours_sum", Float, nullable=False),
    sqlite_with_rowid=False,
)

stored_pairs = Table(
    "stored_pairs",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("day", "dimension", "name", "decision", "other_decision")),
    Column("pairs", Integer, nullable=False),
    sqlite_with_rowid=False,
)

stored_samples = Table(
    "stored_samples",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("day", "camera", "fingerprint", "measure")),
    Column("size", Integer, nullable=False),
    Column("total", Float, nullable=False),
    Column("squares", Float, nullable=False),
    sqlite_with_rowid=False,
)
