"""The tables as they are now. The migrations build them, and the views. docs/database.md describes both."""

from __future__ import annotations

from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text, UniqueConstraint

REVISION = "0001"
PENDING = "pending"
metadata = MetaData()

folders = Table(
    "folders",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("path", Text, nullable=False, unique=True),
    Column("camera", Text, nullable=False),
    Column("mm_per_pixel", Float),
    Column("naming", Text),  # the settings by which its captures' names were read
    Column("last_scan_at", Text),
    Column("last_arrival_at", Text),
    Column("problem", Text),
)

images = Table(
    "images",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("picture", Text, nullable=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    Column("header_claims", JSON, nullable=False),
    Column("original", Text),
    Column("preview", Text),
)

captures = Table(
    "captures",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("folder_id", ForeignKey("folders.id"), nullable=False),
    Column("path", Text, nullable=False),
    Column("sha256", Text),  # null for a file that was not read
    Column("picture", Text),
    Column("signature", Text),  # size and times while the file is there, then null
    Column("inode", Text),
    Column("written_bytes", Integer),  # the content less trailing zeros, by which its completion is recognised
    Column("written_sha256", Text),
    Column("name_claims", JSON, nullable=False),
    Column("patient", Text),
    Column("patient_source", Text),
    Column("eye", Text),
    Column("eye_source", Text),
    Column("captured_at", Text),
    Column("captured_at_source", Text),
    Column("conflict", Text),
    Column("arrived_at", Text, nullable=False),
    Index("captures_by_path", "folder_id", "path"),
    Index("captures_by_content", "sha256", "folder_id", "signature"),
    Index("captures_by_inode", "inode", "folder_id"),
    Index("captures_by_picture", "picture", "patient", "eye"),
    Index("captures_by_patient", "patient"),
    sqlite_autoincrement=True,
)

fingerprints = Table(
    "fingerprints",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("recipe", Text, nullable=False),
)

analyses = Table(
    "analyses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sha256", ForeignKey("images.sha256"), nullable=False),
    Column("fingerprint", ForeignKey("fingerprints.fingerprint")),  # null for a reviewer's correction
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("subject", Text),
    Column("shapes", JSON, nullable=False),
    Column("confidence", Float),
    Column("apparent_eye", Text),
    Column("artifacts", JSON, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("analysed_at", Text, nullable=False),
    UniqueConstraint("sha256", "fingerprint"),
)

measurements = Table(
    "measurements",
    metadata,
    Column("analysis_id", ForeignKey("analyses.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Float),
    sqlite_with_rowid=False,
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("capture_id", ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("analysis_id", ForeignKey("analyses.id")),
    Column("fingerprint", ForeignKey("fingerprints.fingerprint")),
    Column("limits", Text),
    Column("tries", Integer, nullable=False),
    Column("priority", Float, nullable=False),
    Index("outcomes_by_status", "status", "priority"),
    sqlite_with_rowid=False,
)

reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("capture_id", ForeignKey("captures.id", ondelete="CASCADE"), nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("reviewed_at", Text, nullable=False),
    Column("action", Text, nullable=False),  # accepted, corrected, rejected, or mended for patient and eye
    Column("pipeline", Text),
    Column("analysis_id", ForeignKey("analyses.id")),  # what was accepted, or the corrected outlines
    Column("patient", Text),
    Column("eye", Text),
    Column("note", Text),
    Index("reviews_by_capture", "capture_id"),
)

# Derived from the tables above by `standings.refresh`, so that lists of any length come from an index.
standings = Table(
    "standings",
    metadata,
    Column("capture_id", ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("analysis_id", Integer),
    Column("review_id", Integer),
    Column("patient", Text),
    Column("eye", Text),
    Column("subject", Text),
    Column("time", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("merit", Float),
    Column("chosen", Integer, nullable=False),
    Column("vcdr", Float),
    Column("rim", Float),
    Column("asymmetry", Float),
    Column("urgency", Integer, nullable=False),
    Index("standings_by_merit", "patient", "day", "pipeline", "subject", "eye", "merit"),
    Index("standings_chosen", "patient", "day", "pipeline", "chosen"),
    Index("standings_by_urgency", "urgency"),
    sqlite_with_rowid=False,
)

thresholds = Table(
    "thresholds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("vcdr", Float, nullable=False),
    Column("asymmetry", Float, nullable=False),
    Column("rim", Float),
    Column("rise", Float, nullable=False),
)

forgotten = Table(
    "forgotten",
    metadata,
    Column("sha256", Text, primary_key=True),
    sqlite_with_rowid=False,
)

daemon = Table(
    "daemon",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("heartbeat_at", Text, nullable=False),
    Column("unread_files", Integer, nullable=False),
)
