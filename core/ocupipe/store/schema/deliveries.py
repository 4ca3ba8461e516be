"""The tables for sending: the outputs, the visits that each output follows, and the deliveries."""

from __future__ import annotations

from sqlalchemy import JSON, Column, Float, ForeignKey, Index, Integer, Table, Text, UniqueConstraint, text

from ocupipe.store.schema.images import metadata

outputs = Table(
    "outputs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("named", Integer, nullable=False),  # whether the config gave that name
    Column("plugin", Text, nullable=False),
    Column("settings", Text, nullable=False),  # a hash, by which one without a name is known again
    Column("place", Integer),  # in the config's list; null once it is removed from there
    Column("hears", Text, nullable=False),  # signed, measured or alerts
    Column("after_capture", Integer, nullable=False),  # with the next: the output gets only what is newer
    Column("after_signature", Integer, nullable=False),
    Column("restored_on", Text),
    Column("outages", Integer, nullable=False, server_default="0"),  # how many tries in a row have not reached it
    Column("due_at", Float, nullable=False, server_default="0"),
    Column("problem", Text),
    Column("decisions", JSON(none_as_null=True)),  # null if it gets every decision
    sqlite_autoincrement=True,
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("output_id", Integer, ForeignKey("outputs.id"), nullable=False),
    Column("visit_id", Integer, ForeignKey("visit_index.id", ondelete="CASCADE"), nullable=False),
    Column("changes", Integer, nullable=False),  # since the visit was last compared with what was sent
    Column("changed_at", Float, nullable=False),
    Column("held", Text),  # why the visit cannot be sent as it is
    Column("blocked", Integer, nullable=False, server_default="0"),  # whether a report is due but cannot be sent
    UniqueConstraint("visit_id", "output_id"),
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
    Column("capture_id", Integer, ForeignKey("captures.id", ondelete="CASCADE")),  # for an alert about a flag
    Column("kind", Text, nullable=False),
    Column("identifier", Text),
    Column("contents", JSON(none_as_null=True)),  # ReportContents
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
