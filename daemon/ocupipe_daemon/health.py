"""What `ocupipe status` shows."""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, get_args

from sqlalchemy import Connection, exists, func, select

from ocupipe.config import Config, Folder
from ocupipe.console import say, say_json
from ocupipe.files import within_seconds
from ocupipe.model.findings import Status
from ocupipe.model.identity import printable
from ocupipe.store.daemon_lock import daemon_is_alive
from ocupipe.store.opening import open_database
from ocupipe.store.schema import PENDING, captures, daemon, outcomes, sources
from ocupipe.store.vault import Vault
from ocupipe_daemon.connections import in_brief, read_connections
from ocupipe_daemon.sources.mounts import DROPPED, has_dropped

STOPPED = "the daemon is not running"
_SILENT_SECONDS = 30
_UNSCANNED_SECONDS = 900
_LEAST_FREE_BYTES = 1e9
_SECONDS_FOR_A_LOOK = 3
_SOURCES_IN_USE = select(sources).where(sources.c.retired_after.is_(None))
_being_looked_at: dict[Path, float] = {}
_one_at_a_time = threading.Lock()


@dataclass
class Health:
    free_bytes: int
    alive: bool = False
    heartbeat_at: str | None = None
    backlog: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    folders: list[dict[str, Any]] = field(default_factory=list)
    callers: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_health(config: Config, most_counted: int | None = None) -> Health:
    """Counting takes as long as there are outcomes, so it may stop at `most_counted` of each status."""
    health, rows = Health(min(map(_free_bytes, (config.database, config.store_folder)))), {}
    if config.database.exists():
        health.alive = is_running(config)
        with open_database(config) as database, database.reading() as connection:
            health.counts = _count_outcomes(connection, most_counted)
            health.backlog = health.counts.pop(PENDING, 0)
            if beat := connection.execute(select(daemon)).first():
                health.heartbeat_at = beat.heartbeat_at
                health.backlog += beat.unread_files
            rows = {row.path: row for row in connection.execute(_SOURCES_IN_USE)}
            health.callers, health.outputs, health.problems = read_connections(connection, config)
    if not health.alive:
        health.problems.append(STOPPED)
    elif _age(health.heartbeat_at) > _SILENT_SECONDS:
        health.problems.append("the daemon is running but records nothing; see its log")
    if "measured" in health.counts and Vault(config.store_folder).away:
        health.problems.append(f"the store {config.store_folder} is missing or empty")
    with ThreadPoolExecutor() as threads:
        health.folders = list(threads.map(partial(_state_of, config, rows), config.folders))
    for folder in health.folders:
        if folder["problem"]:
            health.problems.append(f"folder {folder['path']}: {folder['problem']}")
        elif health.alive and _age(folder["last_scan_at"]) > _UNSCANNED_SECONDS + config.scan_seconds:
            health.problems.append(f"folder {folder['path']} has not been scanned lately")
    if health.free_bytes < _LEAST_FREE_BYTES:
        health.problems.append("less than 1 GB of disk is free")
    return health


def read_problems(config: Config) -> list[str]:
    return read_health(config, most_counted=1).problems


def _count_outcomes(connection: Connection, most: int | None) -> dict[str, int]:
    counts = {}
    for status in (PENDING, *get_args(Status)):
        some = select(outcomes.c.status).where(outcomes.c.status == status).limit(most).subquery()
        if count := connection.scalar(select(func.count()).select_from(some)):
            counts[status] = count
    return counts


def _state_of(config: Config, rows: Mapping[str, Any], folder: Folder) -> dict[str, Any]:
    path = printable(str(folder.path))
    row = rows.get(path)
    state = {name: getattr(row, name, None) for name in ("last_scan_at", "last_arrival_at", "problem")}
    state["problem"] = state["problem"] or _look_at(config, folder.path, row)
    return {"path": path, "camera": row.camera if row else folder.camera or path, **state}


def is_running(config: Config) -> bool:
    with _one_at_a_time:  # asking takes the daemon's lock for an instant, so two askers would each see a daemon
        return daemon_is_alive(config.database)


def _look_at(config: Config, root: Path, row: Any) -> str | None:
    """What is wrong with a folder just now, whatever the daemon last said."""
    unanswered = f"it has not answered for {_SECONDS_FOR_A_LOOK} seconds"
    if root in _being_looked_at:  # a page that asks again and again must not pile up threads
        return unanswered if time.monotonic() - _being_looked_at.get(root, math.inf) > _SECONDS_FOR_A_LOOK else None

    def look() -> list[bool]:
        try:
            return [has_dropped(root, row and row.root_mark, had_files=had_files) for had_files in (False, True)]
        finally:
            _being_looked_at.pop(root, None)

    _being_looked_at[root] = time.monotonic()
    try:
        surely, if_it_had_files = within_seconds(_SECONDS_FOR_A_LOOK, look)
    except OSError as error:
        return f"it cannot be read ({error.strerror})" if error.errno else unanswered
    return DROPPED if surely or (if_it_had_files and _had_files(config, row.id)) else None


def _had_files(config: Config, source_id: int) -> bool:
    """Asked only when it decides: for a folder that staff keep empty, it reads every capture."""
    present = exists().where(captures.c.source_id == source_id, captures.c.signature.is_not(None))
    with open_database(config) as database, database.reading() as connection:
        return bool(connection.scalar(select(present)))


def show_health(health: Health, *, as_json: bool) -> None:
    if as_json:
        say_json(asdict(health))
        return
    say(f"daemon: {'alive' if health.alive else 'not running'}, last heard from {local_time(health.heartbeat_at)}")
    for folder in health.folders:
        say(f"folder {folder['path']}")
        say(f"  last good scan: {local_time(folder['last_scan_at'])}")
        say(f"  last arrival: {local_time(folder['last_arrival_at'])}")
    for caller in health.callers:
        say(f"caller {caller['ae_title']} ({caller['camera']})")
        say(f"  last arrival: {local_time(caller['last_arrival_at'])}")
    for output in health.outputs:
        say(f"output {output['name']}: {in_brief(output)}")
    say(f"backlog: {health.backlog}")
    say("outcomes: " + (", ".join(f"{count} {status}" for status, count in health.counts.items()) or "none"))
    say(f"free disk: {health.free_bytes / 1e9:.1f} GB")
    for line in [f"UNHEALTHY: {problem}" for problem in health.problems] or ["healthy"]:
        say(line)


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.is_dir())).free


def _age(moment: str | None) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds() if moment else float("inf")


def local_time(moment: str | None) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}" if moment else "never"
