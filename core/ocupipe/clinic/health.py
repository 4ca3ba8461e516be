"""What the record knows about the daemon's health. None of it names a patient."""

from __future__ import annotations

from dataclasses import dataclass, field

from ocupipe.clinic.session import Clinic
from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.model.deliveries import OutputSummary
from ocupipe.store import health
from ocupipe.store.daemon_lock import daemon_is_alive, sole_daemon
from ocupipe.store.database import check_place
from ocupipe.store.deliveries import output_summaries
from ocupipe.store.file_store import FileStore
from ocupipe.store.opening import Declarations, belongs_to, open_database
from ocupipe.store.outputs import added_outputs, write_outputs
from ocupipe.store.settings import config_problem, note_refused_config
from ocupipe.store.sources import Source, stored_sources

__all__ = [
    "Source",
    "StoredHealth",
    "check_place",
    "config_file_problem",
    "daemon_is_alive",
    "had_files",
    "notice_changed_config",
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
            outputs=output_summaries(transaction, most_counted),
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


def config_file_problem(config: Config) -> str | None:
    """Return why the file that this config came from can no longer be read, or None if it can."""
    try:
        if config.source.file:
            load_config(config.source.file)
    except UsageError as error:
        return " ".join(str(error).split())
    return None


def notice_changed_config(clinic: Clinic) -> None:
    """Make sure that an output which was added to the config file since `clinic` was opened misses nothing from now.

    That holds even if the file cannot be used yet, and no daemon is running to notice it. Call this before signing.
    """
    try:
        latest = load_config(clinic.config.source.file) if clinic.config.source.file else clinic.config
        if latest.outputs == clinic.config.outputs or latest.database != clinic.config.database:
            return
        declared = Declarations(latest)
        problem = declared.unknown_output()
    except UsageError as error:
        refuse_config(clinic.config, str(error))
        return
    with clinic.writing() as transaction:
        if belongs_to(transaction, latest):
            write_outputs(transaction, added_outputs(transaction, latest, declared.registry))
            if problem:
                note_refused_config(transaction, problem)
