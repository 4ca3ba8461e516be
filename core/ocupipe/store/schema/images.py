"""The tables for the clinic's settings, its sources, and the images with their claims, analyses and reviews."""

from __future__ import annotations

from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text, UniqueConstraint, text

metadata = MetaData()


clinic = Table(
    "clinic",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("config_file", Text),  # the config whose settings are in force, relative to the database's folder
    Column("settings", Text, nullable=False),  # ClinicSettings as JSON
    Column("salt", Text, nullable=False),
    Column("rederive_after", Integer),  # if not null, the captures after this one must still be derived again
    Column("unscrubbed", Integer, nullable=False),  # whether erased rows may remain in the database's files
    Column("rescans", Integer, nullable=False),  # raised to make the daemon look at every file again
    Column("config_problem", Text),  # why the config file was refused
    Column("problem_after_capture", Integer),  # the last capture and signature from before that refusal
    Column("problem_after_signature", Integer),
    Column("restored_on", Text),  # the last restore that may have lost work; an output that is added takes this day
)

sources = Table(
    "sources",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, unique=True),
    Column("path", Text),  # null for a DICOM caller
    Column("own_camera", Text, nullable=False),
    Column("camera", Text, nullable=False),  # its main name
    Column("mm_per_pixel", Float),
    Column("left_of_frame", Text),
    Column("namings", JSON, nullable=False),  # each setting that file names were read with, the current one last
    Column("retired_after", Integer),  # once removed from the config: the newest source at that time
    Column("root_mark", Text),  # tells the folder from an empty mount point in its place
    Column("last_scan_at", Text),
    Column("last_arrival_at", Text),
    Column("problem", Text),
    sqlite_autoincrement=True,
)

images = Table(
    "images",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("pixel_hash", Text, nullable=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    Column("original", Text),
    Column("preview", Text),
)

captures = Table(
    "captures",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("source_id", Integer, ForeignKey("sources.id"), nullable=False),
    Column("path", Text, nullable=False),
    Column("sha256", Text),  # null for a file that was not read
    Column("signature", Text),  # size and times while the file is there, then null
    Column("inode", Text),
    Column("written_bytes", Integer),  # the content less trailing zeros, by which its completion is recognised
    Column("written_sha256", Text),
    Column("naming", Integer, nullable=False),  # the source's naming when it arrived
    Column("batch", Text),  # equal for files that were saved together; null for one of an archive
    Column("arrived_at", Text, nullable=False),
    Column("arrived_local", Text, nullable=False),
    Column("left_of_frame", Text),  # the first such setting that its source had, so that its eyes never swap
    # The rest is derived.
    Column("pixel_hash", Text),
    Column("patient", Text),
    Column("patient_source", Text),
    Column("eye", Text),
    Column("eye_source", Text),
    Column("captured_at", Text),
    Column("captured_at_source", Text),
    Column("conflict", Text),
    Column("issuer", Text),
    Column("device", Text),
    Column("accession_number", Text),
    Column("study_uid", Text),
    Column("instant", Text),
    Column("operator", Text),
    Index("captures_by_path", "source_id", "path"),
    Index("captures_by_content", "sha256", "source_id", "signature"),
    Index("captures_by_inode", "inode", "source_id"),
    Index("captures_by_pixels", "pixel_hash", "patient", "eye"),
    Index("captures_by_patient", "patient"),
    sqlite_autoincrement=True,
)

# A row for each finding, so that an id never stands for two eyes.
analyses = Table(
    "analyses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sha256", Text, ForeignKey("images.sha256"), nullable=False),
    Column("fingerprint", Text, ForeignKey("fingerprints.fingerprint")),  # null for a grader's correction
    Column("corrected_under", Text, ForeignKey("fingerprints.fingerprint")),
    Column("position", Text, nullable=False),  # empty, unless the image shows two eyes
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("subject", Text),
    Column("shapes", JSON, nullable=False),
    Column("confidence", Float),
    Column("apparent_eye", Text),
    Column("artifacts", JSON, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("analysed_at", Text, nullable=False),
    Column("corrected", Text),  # what a grader determined: outlines or categories
    Column("refusal_cause", Text),
    Column("quality", Float),
    UniqueConstraint("sha256", "fingerprint", "position"),
    sqlite_autoincrement=True,
)

# An action has a row for each copy of the image. Its rows share one number in `act`.
reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("act", Integer, nullable=False),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("reviewed_at", Text, nullable=False),
    Column("action", Text, nullable=False),  # accepted, corrected, rejected, chosen, mended or undone
    Column("pipeline", Text),  # null if the action applies to every pipeline
    Column("position", Text, nullable=False),
    Column("analysis_id", Integer, ForeignKey("analyses.id", ondelete="CASCADE")),  # what was judged, or drawn
    Column("among", JSON(none_as_null=True)),  # for a choice: the analyses that it was made among
    Column("undoes", Integer),
    Column("revision", Text),
    Column("patient", Text),
    Column("eye", Text),
    Column("note", Text),
    Column("account_id", Integer),  # null for a name that was only typed
    Index("reviews_by_capture", "capture_id"),
    Index("reviews_by_analysis", "analysis_id"),
    sqlite_autoincrement=True,
)

claims = Table(
    "claims",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), nullable=False),
    Column("field", Text, nullable=False),
    Column("value", Text),
    Column("origin", Text, nullable=False),
    Column("position", Text),
    Column("path", Text),  # for a claim from a file name: that name, and the naming that read it
    Column("naming", Integer),
    Column("act", Integer),  # for a grader's claim: the number of the review
    Index("claims_by_capture", "capture_id"),
    Index("claims_of_patients", "value", sqlite_where=text("field = 'patient'")),
)

# Derived, so that lists of any length can be read from an index.
current_results = Table(
    "current_results",
    metadata,
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("position", Text, primary_key=True),
    Column("shadow", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("analysis_id", Integer),
    Column("fingerprint", Text),
    Column("subject", Text),
    Column("machine_status", Text, nullable=False),
    Column("machine_analysis_id", Integer),
    Column("patient", Text),
    Column("eye", Text),
    Column("eye_source", Text),
    Column("time", Text, nullable=False),
    Column("time_source", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("mm_per_pixel", Float),
    Column("own_conflict", Text),
    Column("duplicate_of", Integer),
    Column("review", Text),
    Column("review_act", Integer),
    Column("reviewer", Text),
    Column("reviewed_at", Text),
    Column("accepted_by", Text),
    Column("note", Text),
    Column("review_notes", Text),
    Column("choice", Text),
    Column("revision", Text, nullable=False),
    # These depend on the patient's other captures.
    Column("conflict", Text),
    Column("visit_id", Integer),
    Column("in_visit", Integer, nullable=False, server_default="0"),
    Column("chosen", Integer, nullable=False, server_default="0"),
    Column("disagreement", Text),
    Column("flags", Text),  # the labels, joined for people to read; programs use the table `flags`
    Column("urgency", Integer, nullable=False, server_default="0"),
    Column("unusable", Integer, nullable=False, server_default="0"),
    Index("current_by_patient", "patient", "day"),
    Index("current_by_urgency", "urgency"),
    Index("current_by_time", "time"),
    sqlite_with_rowid=False,
)

# A flag with an obstacle cannot be derived again. It is kept until its rule can be checked.
flags = Table(
    "flags",
    metadata,
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("position", Text, primary_key=True),
    Column("place", Integer, primary_key=True),
    Column("rule", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("eye", Text),
    Column("quantity", Text, nullable=False),
    Column("value", Float),
    Column("analysis_id", Integer),
    Column("urgent", Integer, nullable=False),
    Column("excess", Float, nullable=False),
    Column("other_capture_id", Integer),
    Column("other_pipeline", Text),
    Column("other_position", Text),
    Column("other_day", Text),
    Column("other_eye", Text),
    Column("other_value", Float),
    Column("other_analysis_id", Integer),
    Column("obstacle", Text),
    sqlite_with_rowid=False,
)

# Derived.
comparisons = Table(
    "comparisons",
    metadata,
    Column("patient", Text, nullable=False),
    Column("test", Text, nullable=False),  # asymmetry: OD against OS; rise: a later visit against an earlier
    Column("quantity", Text, nullable=False),
    Column("pipeline", Text, nullable=False),
    Column("camera", Text, nullable=False),
    Column("eye", Text),
    Column("day", Text, nullable=False),
    Column("value", Float, nullable=False),
    Column("other_day", Text, nullable=False),
    Column("other_value", Float, nullable=False),
    Column("obstacle", Text),
    Column("remedy", Text),
    Column("flagged", Integer, nullable=False),
    Index("comparisons_by_patient", "patient"),
)

fingerprints = Table(
    "fingerprints",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("recipe", Text, nullable=False),
    Column("modality", Text),  # null if the pipeline measures several, or does not say
)

measurements = Table(
    "measurements",
    metadata,
    Column("analysis_id", ForeignKey("analyses.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Float),
    Column("category", Text),
    sqlite_with_rowid=False,
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("capture_id", ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("analysis_id", ForeignKey("analyses.id")),  # its first finding
    Column("fingerprint", ForeignKey("fingerprints.fingerprint")),
    Column("limits", Text),  # the limits and the version of ocupipe under which the file was read
    Column("tries", Integer, nullable=False),
    Column("priority", Float, nullable=False),
    Column("shadow", Integer, nullable=False, server_default="0"),
    Index("outcomes_by_status", "status", "priority"),
    sqlite_with_rowid=False,
)

# Pipelines share analyses, so only this tells which of an image's older analyses were made for which pipeline.
earlier_fingerprints = Table(
    "earlier_fingerprints",
    metadata,
    Column("capture_id", ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    sqlite_with_rowid=False,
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
