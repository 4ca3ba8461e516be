"""The tables of sending: the outputs, the visits that each follows, and what it has been sent or is yet to be."""

from __future__ import annotations

from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, Table, Text, UniqueConstraint, text

from ocupipe.store.schema import metadata

WAITING, SENT, FAILED, REPLACED, DISMISSED = "waiting", "sent", "failed", "replaced", "dismissed"
REPORT, WITHDRAWAL, FLAG, URGENT = "report", "withdrawal", "flag", "urgent"
ALERTS = "alerts"

outputs = Table(
    "outputs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("named", Integer, nullable=False),  # whether the config gave that name
    Column("plugin", Text, nullable=False),
    Column("settings", Text, nullable=False),  # a hash, by which one without a name is known again
    Column("place", Integer),  # in the config's list; null once it has left that
    Column("hears", Text, nullable=False),  # signed, measured or alerts
    Column("after_capture", Integer, nullable=False),  # with the next: where the past ends
    Column("after_signature", Integer, nullable=False),
    Column("restored_on", Text),
    Column("outages", Integer, nullable=False, server_default="0"),  # how many tries in a row have not reached it
    Column("due_at", Float, nullable=False, server_default="0"),
    Column("problem", Text),
    sqlite_autoincrement=True,
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("output_id", Integer, ForeignKey("outputs.id"), nullable=False),
    Column("patient", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("changes", Integer, nullable=False),  # since the visit was last compared with what was sent
    Column("changed_at", Float, nullable=False),
    Column("held", Text),  # why it may not go as it now is
    UniqueConstraint("patient", "day", "output_id"),
    Index("outbox_changed", "output_id", "changed_at", sqlite_where=text("changes > 0")),
    Index("outbox_held", "output_id", sqlite_where=text("held IS NOT NULL")),
    sqlite_autoincrement=True,
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("output_id", Integer, ForeignKey("outputs.id"), nullable=False),
    Column("outbox_id", Integer, ForeignKey("outbox.id", ondelete="CASCADE")),
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE")),  # for word of a flag
    Column("kind", Text, nullable=False),
    Column("identifier", Text),
    Column("contents", JSON(none_as_null=True)),  # what it speaks of, without the figures
    Column("state", Text, nullable=False),
    Column("may_have_arrived", Integer, nullable=False, server_default="0"),
    Column("tries", Integer, nullable=False, server_default="0"),
    Column("due_at", Float, nullable=False, server_default="0"),
    Column("problem", Text),
    Column("misfiled", Text),  # open, then dismissed
    Column("made_at", Text, nullable=False),
    Column("sent_at", Text),
    Index("deliveries_by_state", "output_id", "state", "due_at"),
    Index("deliveries_by_visit", "outbox_id"),
    Index("deliveries_by_capture", "capture_id"),
    Index("deliveries_misfiled", "output_id", sqlite_where=text("misfiled = 'open'")),
    sqlite_autoincrement=True,
)
