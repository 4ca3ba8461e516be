"""What `ocupipe status` shows."""

from __future__ import annotations

import shutil
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from ocupipe.config import Config
from ocupipe.console import say, say_json
from ocupipe.identity import printable
from ocupipe.store.database import Database
from ocupipe.store.schema import PENDING, daemon, folders, outcomes
from ocupipe_daemon.lock import daemon_is_alive

_SILENT_SECONDS = 30
_UNSCANNED_SECONDS = 900
_LEAST_FREE_BYTES = 1e9


@dataclass
class Health:
    free_bytes: int
    alive: bool = False
    heartbeat_at: str | None = None
    backlog: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    folders: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_health(config: Config) -> Health:
    health, rows = Health(min(map(_free_bytes, (config.database, config.store_folder)))), {}
    if config.database.exists():
        health.alive = daemon_is_alive(config.database)
        with Database(config.database) as database, database.reading() as connection:
            counted = connection.execute(select(outcomes.c.status, func.count()).group_by(outcomes.c.status))
            health.counts = dict(counted.all())
            health.backlog = health.counts.pop(PENDING, 0)
            if beat := connection.execute(select(daemon)).first():
                health.heartbeat_at = beat.heartbeat_at
                health.backlog += beat.unread_files
            rows = {row.path: row for row in connection.execute(select(folders))}
    if not health.alive:
        health.problems.append("the daemon is not running")
    elif _age(health.heartbeat_at) > _SILENT_SECONDS:
        health.problems.append("the daemon is running but records nothing; see its log")
    for path in (printable(str(folder.path)) for folder in config.folders):
        state = {name: getattr(rows.get(path), name, None) for name in ("last_scan_at", "last_arrival_at", "problem")}
        health.folders.append({"path": path, **state})
        if state["problem"]:
            health.problems.append(f"folder {path}: {state['problem']}")
        elif health.alive and _age(state["last_scan_at"]) > _UNSCANNED_SECONDS + config.scan_seconds:
            health.problems.append(f"folder {path} has not been scanned lately")
    if health.free_bytes < _LEAST_FREE_BYTES:
        health.problems.append("less than 1 GB of disk is free")
    return health


def show_health(health: Health, *, as_json: bool) -> None:
    if as_json:
        say_json(asdict(health))
        return
    say(f"daemon: {'alive' if health.alive else 'not running'}, last heard from {local_time(health.heartbeat_at)}")
    for folder in health.folders:
        say(f"folder {folder['path']}")
        say(f"  last good scan: {local_time(folder['last_scan_at'])}")
        say(f"  last arrival: {local_time(folder['last_arrival_at'])}")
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
