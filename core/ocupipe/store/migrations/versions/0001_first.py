"""The first tables and views."""

from importlib.resources import files

from alembic import op
from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, Text, UniqueConstraint

revision = "0001"
down_revision = None

_RATIOS = (
    "vcdr", "hcdr", "area_cdr", "narrowest_rim_ratio", "narrowest_rim_hour", "narrowest_vertical_rim_ratio",
    "pupil_iris_ratio", "iris_visible_share",
)  # fmt: skip
_LENGTHS = (
    "disc_height", "disc_width", "cup_height", "cup_width", *(f"rim_{hour:02}" for hour in range(1, 13)),
    "pupil_diameter", "iris_diameter", "pupil_decentration", "fissure_height", "mrd1_from_pupil", "mrd2_from_pupil",
)  # fmt: skip


def _value(name: str) -> str:
    return f"(SELECT value FROM measurements m WHERE m.analysis_id = a.id AND m.name = '{name}')"


def upgrade() -> None:
    op.create_table(
        "folders",
        Column("id", Integer, primary_key=True),
        Column("path", Text, nullable=False, unique=True),
        Column("camera", Text, nullable=False),
        Column("mm_per_pixel", Float),
        Column("naming", Text),
        Column("last_scan_at", Text),
        Column("last_arrival_at", Text),
        Column("problem", Text),
    )
    op.create_table(
        "images",
        Column("sha256", Text, primary_key=True),
        Column("picture", Text, nullable=False),
        Column("width", Integer, nullable=False),
        Column("height", Integer, nullable=False),
        Column("header_claims", JSON, nullable=False),
        Column("original", Text),
        Column("preview", Text),
    )
    op.create_table(
        "captures",
        Column("id", Integer, primary_key=True),
        Column("folder_id", Integer, ForeignKey("folders.id"), nullable=False),
        Column("path", Text, nullable=False),
        Column("sha256", Text),
        Column("picture", Text),
        Column("signature", Text),
        Column("inode", Text),
        Column("written_bytes", Integer),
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
    op.create_table(
        "fingerprints",
        Column("fingerprint", Text, primary_key=True),
        Column("recipe", Text, nullable=False),
    )
    op.create_table(
        "analyses",
        Column("id", Integer, primary_key=True),
        Column("sha256", Text, ForeignKey("images.sha256"), nullable=False),
        Column("fingerprint", Text, ForeignKey("fingerprints.fingerprint")),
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
    op.create_table(
        "measurements",
        Column("analysis_id", Integer, ForeignKey("analyses.id", ondelete="CASCADE"), primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Float),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outcomes",
        Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
        Column("pipeline", Text, primary_key=True),
        Column("status", Text, nullable=False),
        Column("reason", Text),
        Column("analysis_id", Integer, ForeignKey("analyses.id")),
        Column("fingerprint", Text, ForeignKey("fingerprints.fingerprint")),
        Column("limits", Text),
        Column("tries", Integer, nullable=False),
        Column("priority", Float, nullable=False),
        Index("outcomes_by_status", "status", "priority"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "daemon",
        Column("id", Integer, primary_key=True),
        Column("heartbeat_at", Text, nullable=False),
        Column("unread_files", Integer, nullable=False),
    )
    op.create_table(
        "reviews",
        Column("id", Integer, primary_key=True),
        Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), nullable=False),
        Column("reviewer", Text, nullable=False),
        Column("reviewed_at", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("pipeline", Text),
        Column("analysis_id", Integer, ForeignKey("analyses.id")),
        Column("patient", Text),
        Column("eye", Text),
        Column("note", Text),
        Index("reviews_by_capture", "capture_id"),
    )
    op.create_table(
        "standings",
        Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE"), primary_key=True),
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
    op.create_table(
        "thresholds",
        Column("id", Integer, primary_key=True),
        Column("vcdr", Float, nullable=False),
        Column("asymmetry", Float, nullable=False),
        Column("rim", Float),
        Column("rise", Float, nullable=False),
    )
    op.create_table(
        "forgotten",
        Column("sha256", Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    columns = [f"{_value(name)} AS {name}" for name in (*_RATIOS, *(f"{length}_px" for length in _LENGTHS))]
    columns += [f"{_value(f'{length}_px')} * f.mm_per_pixel AS {length}_mm" for length in _LENGTHS]
    views = files("ocupipe.store").joinpath("migrations/versions/0001_views.sql").read_text(encoding="utf-8")
    for view in views.replace("{measurements}", ",\n    ".join(columns)).split(";\n\n"):
        op.get_bind().exec_driver_sql(view)
