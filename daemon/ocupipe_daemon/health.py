"""What `ocupipe status` shows."""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ocupipe.clinic.health import Source, StoredHealth, config_file_problem, daemon_is_alive, had_files, stored_health
from ocupipe.config import Config, Folder, caller_name
from ocupipe.console import say, say_json
from ocupipe.files import within_seconds
from ocupipe.model.deliveries import OutputSummary
from ocupipe.model.identity import printable
from ocupipe_daemon.sources.mounts import UNMOUNTED, is_unmounted

STOPPED = "the daemon is not running"
_SILENT_SECONDS = 30
_UNSCANNED_SECONDS = 900
_LEAST_FREE_BYTES = 1e9
_SECONDS_FOR_A_CHECK = 3
_LONGEST_WAIT_MINUTES = 15
_checks_in_progress: dict[Path, float] = {}
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class FolderHealth:
    path: str
    camera: str
    last_scan_at: str | None
    last_arrival_at: str | None
    problem: str | None


@dataclass(frozen=True)
class CallerHealth:
    ae_title: str
    camera: str | None
    last_arrival_at: str | None
    problem: str | None


@dataclass(frozen=True)
class Health:
    free_bytes: int
    alive: bool
    heartbeat_at: str | None
    backlog: int
    counts: dict[str, int]
    folders: list[FolderHealth]
    callers: list[CallerHealth]
    outputs: list[OutputSummary]
    problems: list[str] = field(default_factory=list)


def read_health(config: Config, most_counted: int | None = None) -> Health:
    """Counting takes longer the more outcomes there are, so it may stop at `most_counted` of each status."""
    stored = stored_health(config, most_counted)
    sources = {source.path or source.name: source for source in stored.sources}
    with ThreadPoolExecutor() as threads:
        folders = list(threads.map(partial(_folder_health, config, sources), config.folders))
    callers = []
    for title, caller in config.callers.items():
        source = sources.get(caller_name(title), Source())
        callers.append(CallerHealth(title, caller.camera, source.last_arrival_at, source.problem))
    health = Health(
        free_bytes=min(map(_free_bytes, (config.database, config.store_folder))),
        alive=config.database.exists() and is_running(config),
        heartbeat_at=stored.heartbeat_at,
        backlog=stored.backlog,
        counts=stored.counts,
        folders=folders,
        callers=callers,
        outputs=stored.outputs,
    )
    return replace(health, problems=list(_problems(health, stored, config)))


def read_problems(config: Config) -> list[str]:
    return read_health(config, most_counted=1).problems


def _problems(health: Health, stored: StoredHealth, config: Config) -> Iterator[str]:
    if not health.alive:
        yield STOPPED
    elif _age(health.heartbeat_at) > _SILENT_SECONDS:
        yield "the daemon is running but records nothing; see its log"
    if refusal := stored.config_problem or (None if health.alive else config_file_problem(config)):
        yield f"the config was refused: {refusal}"
    if stored.store_is_missing:
        yield f"the store {config.store_folder} is missing or empty"
    for folder in health.folders:
        if folder.problem:
            yield f"folder {folder.path}: {folder.problem}"
        elif health.alive and _age(folder.last_scan_at) > _UNSCANNED_SECONDS + config.scan_seconds:
            yield f"folder {folder.path} has not been scanned lately"
    yield from (f"caller {caller.ae_title}: {caller.problem}" for caller in health.callers if caller.problem)
    yield from (f"output {output.name}: {problem}" for output in health.outputs for problem in _output_problems(output))
    if health.free_bytes < _LEAST_FREE_BYTES:
        yield "less than 1 GB of disk is free"


def _output_problems(output: OutputSummary) -> Iterator[str]:
    if output.misfiled:
        yield f"{output.misfiled} report(s) may be under the wrong patient; `ocupipe outbox` lists them"
    if output.failed:
        yield f"{output.failed} failed ({output.refusal}); retry or dismiss them with `ocupipe outbox`"
    if output.blocked:
        yield f"{output.blocked} visit(s) cannot be sent; `ocupipe outbox` says why"
    if output.waiting_since and (cause := output.problem or output.setback):
        yield f"{output.waiting} waiting ({cause})"
    elif output.waiting_since and _age(output.waiting_since) > 60 * _LONGEST_WAIT_MINUTES:
        yield f"{output.waiting} waiting, some for more than {_LONGEST_WAIT_MINUTES} minutes"


def _folder_health(config: Config, sources: Mapping[str | None, Source], folder: Folder) -> FolderHealth:
    path = printable(str(folder.path))
    source = sources.get(path, Source(camera=folder.camera or path))
    problem = source.problem or _check_folder(config, folder.path, source)
    return FolderHealth(path, source.camera, source.last_scan_at, source.last_arrival_at, problem)


def is_running(config: Config) -> bool:
    with _one_at_a_time:  # asking takes the daemon's lock for an instant, so two threads would each see a daemon
        return daemon_is_alive(config.database)


def _check_folder(config: Config, root: Path, source: Source) -> str | None:
    """Return what is wrong with a folder now, whatever the daemon last recorded."""
    unanswered = f"it has not answered for {_SECONDS_FOR_A_CHECK} seconds"
    if root in _checks_in_progress:  # a page that asks again and again must not pile up threads
        return unanswered if time.monotonic() - _checks_in_progress.get(root, math.inf) > _SECONDS_FOR_A_CHECK else None

    def check() -> list[bool]:
        try:
            return [is_unmounted(root, source.root_mark, had_files=assumed) for assumed in (False, True)]
        finally:
            _checks_in_progress.pop(root, None)

    _checks_in_progress[root] = time.monotonic()
    try:
        surely, if_it_had_files = within_seconds(_SECONDS_FOR_A_CHECK, check)
    except OSError as error:
        return f"it cannot be read ({error.strerror})" if error.errno else unanswered
    return UNMOUNTED if surely or (if_it_had_files and had_files(config, source)) else None


def show_health(health: Health, *, as_json: bool) -> None:
    if as_json:
        say_json(asdict(health))
        return
    say(f"daemon: {'alive' if health.alive else 'not running'}, last heard from {local_time(health.heartbeat_at)}")
    for folder in health.folders:
        say(f"folder {folder.path}")
        say(f"  last good scan: {local_time(folder.last_scan_at)}")
        say(f"  last arrival: {local_time(folder.last_arrival_at)}")
    for caller in health.callers:
        say(f"caller {caller.ae_title} ({caller.camera})")
        say(f"  last arrival: {local_time(caller.last_arrival_at)}")
    for output in health.outputs:
        counts = f"{output.sent} sent, {output.waiting} waiting, {output.held} held, {output.failed} failed"
        say(f"output {output.name}: {counts}")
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
