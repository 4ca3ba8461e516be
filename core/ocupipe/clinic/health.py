"""What the record knows about the daemon's health. None of it needs the plugins, and none of it names a patient."""

from __future__ import annotations

from dataclasses import dataclass, field

from ocupipe.config import Config
from ocupipe.model.deliveries import OutputSummary
from ocupipe.store import health
from ocupipe.store.daemon_lock import daemon_is_alive, sole_daemon
from ocupipe.store.database import check_place
from ocupipe.store.deliveries import output_summaries
from ocupipe.store.file_store import FileStore
from ocupipe.store.opening import belongs_to, open_database
from ocupipe.store.settings import config_problem, note_refused_config
from ocupipe.store.sources import Source, stored_sources

__all__ = [
    "Source",
    "StoredHealth",
    "check_place",
    "daemon_is_alive",
    "had_files",
    "refuse_config",
    "sole_daemon",
    "stored_health",
]


@dataclass(frozen=True)
class StoredHealth:
    heartbeat_at: str | None = None
    backlog: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    outputs: list[OutputSummary] = field(default_factory=list)
    config_problem: str | None = None
    store_is_missing: bool = False


def stored_health(config: Config, most_counted: int | None = None) -> StoredHealth:
    """Counting takes longer the more outcomes there are, so it may stop at `most_counted` of each status."""
    if not config.database.exists():
        return StoredHealth()
    with open_database(config) as database, database.reading() as transaction:
        counts, heartbeat = health.count_outcomes(transaction, most_counted), health.last_heartbeat(transaction)
        return StoredHealth(
            heartbeat_at=heartbeat.at if heartbeat else None,
            backlog=counts.pop("pending", 0) + (heartbeat.unread_files if heartbeat else 0),
            counts=counts,
            sources=[each for each in stored_sources(transaction) if each.retired_after is None],
            outputs=output_summaries(transaction),
            config_problem=config_problem(transaction),
            store_is_missing="measured" in counts and FileStore(config.store_folder).missing,
        )


def had_files(config: Config, source: Source) -> bool:
    """Whether a folder held any file when it was last scanned. For an emptied folder, this reads all its captures."""
    with open_database(config) as database, database.reading() as transaction:
        return health.has_present_files(transaction, source.id)


def refuse_config(config: Config, problem: str) -> None:
    """Record that the clinic's config file cannot be used. `config` is the last that could be read from it."""
    if config.database.exists():
        with open_database(config) as database, database.writing() as transaction:
            if belongs_to(transaction, config):
                note_refused_config(transaction, " ".join(problem.split()))
