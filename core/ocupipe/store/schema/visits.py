"""The tables for patients, visits, gradings and follow-ups."""

from __future__ import annotations

from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, Table, Text, UniqueConstraint, text

from ocupipe.store.schema.images import metadata

patient_index = Table(
    "patient_index",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("patient", Text, nullable=False, unique=True),
    # The rest is stored only if the clinic imports it.
    Column("issuer", Text),
    Column("name", Text),
    Column("birth_date", Text),
    Column("imported_at", Text),
    sqlite_autoincrement=True,
)

patient_fields = Table(
    "patient_fields",
    metadata,
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), primary_key=True),
    Column("day", Text, primary_key=True),  # empty for a field that belongs to no particular day
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    sqlite_with_rowid=False,
)

# Each value that a header may claim for an imported patient, in the form in which `claims` holds it.
registered_claims = Table(
    "registered_claims",
    metadata,
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), primary_key=True),
    Column("field", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# The words of each imported patient's details, without case or accents, for the search.
patient_words = Table(
    "patient_words",
    metadata,
    Column("word", Text, primary_key=True),
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), primary_key=True),
    Index("words_by_patient", "patient_id"),
    sqlite_with_rowid=False,
)

# Triggers keep this table: the registered patients who may have no visit.
unseen_patients = Table(
    "unseen_patients",
    metadata,
    Column("patient", Text, ForeignKey("patient_index.patient", ondelete="CASCADE"), primary_key=True),
    sqlite_with_rowid=False,
)

visit_index = Table(
    "visit_index",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), nullable=False),
    Column("day", Text, nullable=False),
    UniqueConstraint("patient_id", "day"),
    sqlite_autoincrement=True,
)

# Where a capture belongs while it has this patient and day. Rows are only added, so an undo restores the visit.
placements = Table(
    "placements",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), nullable=False),
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), nullable=False),
    Column("captured_on", Text, nullable=False),  # empty for an undated capture
    Column("visit_id", Integer, ForeignKey("visit_index.id", ondelete="CASCADE")),  # null if it joined no visit
    UniqueConstraint("capture_id", "patient_id", "captured_on"),
    Index("placements_by_patient", "patient_id"),
    Index("placements_by_visit", "visit_id"),
    sqlite_autoincrement=True,
)

# The gradings. Rows are only added: an undo is a row too.
signatures = Table(
    "signatures",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("visit_id", Integer, ForeignKey("visit_index.id", ondelete="CASCADE"), nullable=False),
    Column("signed_by", Text, nullable=False),
    Column("account_id", Integer),
    Column("signed_at", Text, nullable=False),
    Column("note", Text),
    Column("undoes", Integer),
    Column("decision", Text),  # null for an undo, which has the defaults of the remaining columns
    Column("role", Text, nullable=False, server_default="first"),
    Column("needs_second_reading", Integer, nullable=False, server_default="0"),
    Column("refers", Integer, nullable=False, server_default="0"),
    Column("urgent", Integer, nullable=False, server_default="0"),
    Column("retakes", JSON, nullable=False, server_default="[]"),
    Column("recall_on", Text),
    Column("results", Integer, nullable=False, server_default="0"),  # how many were signed
    Index("signatures_by_visit", "visit_id"),
    sqlite_autoincrement=True,
)

signed_findings = Table(
    "signed_findings",
    metadata,
    Column("signature_id", Integer, ForeignKey("signatures.id", ondelete="CASCADE"), primary_key=True),
    Column("eye", Text, primary_key=True),
    Column("finding", Text, primary_key=True),
    sqlite_with_rowid=False,
)

signed_results = Table(
    "signed_results",
    metadata,
    Column("signature_id", Integer, ForeignKey("signatures.id", ondelete="CASCADE"), primary_key=True),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("position", Text, primary_key=True),
    Column("eye", Text),
    Column("status", Text, nullable=False),
    Column("analysis_id", Integer),
    Column("fingerprint", Text),
    Column("subject", Text),
    Column("mm_per_pixel", Float),
    Column("chosen", Integer, nullable=False),
    Column("flags", JSON, nullable=False),
    Column("conflict", Text),
    Column("review", Text),
    Column("reviewer", Text),
    Column("measurements", JSON, nullable=False),
    Index("signed_by_capture", "capture_id"),
    sqlite_with_rowid=False,
)

follow_up_index = Table(
    "follow_up_index",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("patient_id", Integer, ForeignKey("patient_index.id", ondelete="CASCADE"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("eye", Text, nullable=False),  # this and the next are empty unless it is a retake
    Column("examination", Text, nullable=False),
    Column("opened_at", Text, nullable=False),
    UniqueConstraint("patient_id", "kind", "day", "eye", "examination"),
    sqlite_autoincrement=True,
)

follow_up_closures = Table(
    "follow_up_closures",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("follow_up_id", Integer, ForeignKey("follow_up_index.id", ondelete="CASCADE"), nullable=False),
    Column("closed_by", Text, nullable=False),
    Column("account_id", Integer),
    Column("closed_at", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("causes", JSON, nullable=False),
    Column("undone_by", Text),
    Column("undone_at", Text),
    Index("closures_by_follow_up", "follow_up_id"),
    sqlite_autoincrement=True,
)

# The remaining tables are derived.
current_visits = Table(
    "current_visits",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("visit_id", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("time", Text, nullable=False),
    Column("flags", Text),
    Column("remarks", Text),
    Column("reopened", Text),
    Column("pictures", Integer, nullable=False),
    Column("signature_id", Integer),
    Column("decision", Text),
    Column("decision_note", Text),
    Column("findings", Text),
    Column("signed_by", Text),
    Column("signed_at", Text),
    Column("readers", Text, nullable=False),  # JSON
    Column("capture_id", Integer),  # with the next two: the result that stands for the visit in a list
    Column("pipeline", Text),
    Column("position", Text),
    Column("revision", Text, nullable=False),
    Index("visits_by_id", "visit_id"),
    Index("visits_in_queue", "rank", "time", "patient", sqlite_where=text("state <> 'signed'")),
    Index("visits_by_state", "state", "signature_id"),
    Index("visits_by_decision", "decision", "state", "signature_id", sqlite_where=text("decision IS NOT NULL")),
    Index("visits_by_readers", "readers", "time", "patient", sqlite_where=text("readers <> '[]'")),
    Index("visits_by_day", "day"),
    sqlite_with_rowid=False,
)

current_follow_ups = Table(
    "current_follow_ups",
    metadata,
    Column("follow_up_id", Integer, primary_key=True),
    Column("patient", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("wanted_on", Text, nullable=False),  # the due date, or else the day of the visit: the order of the list
    Column("causes", Text, nullable=False),  # JSON
    Column("resolution", Text),
    Column("reason", Text),
    Column("note", Text),
    Column("decision", Text),
    Column("urgent", Integer, nullable=False),
    Column("due", Text),
    Column("modality", Text),
    Column("capture_id", Integer),
    Column("pipeline", Text),
    Column("position", Text),
    Index("follow_ups_by_patient", "patient"),
    Index("follow_ups_in_order", "state", "wanted_on", "follow_up_id"),
    Index("follow_ups_by_kind", "state", "kind", "wanted_on", "follow_up_id"),
    Index("urgent_follow_ups", "state", "kind", "wanted_on", "follow_up_id", sqlite_where=text("urgent")),
)

listed_results = Table(
    "listed_results",
    metadata,
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("position", Text, primary_key=True),
    Column("list", Text, primary_key=True),  # identities, or unplaced: it needs a grader, but is in no visit
    Column("urgency", Integer, nullable=False),
    Column("time", Text, nullable=False),
    Column("reason", Text),
    Index("listed_in_order", "list", "urgency", "time"),
    sqlite_with_rowid=False,
)
