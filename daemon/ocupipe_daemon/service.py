"""The daemon as a process: its checks before starting, its signals and its exit status."""

from __future__ import annotations

import signal

from sqlalchemy.exc import OperationalError

from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Catalogue
from ocupipe.pool import Pool
from ocupipe.store.database import check_place
from ocupipe.store.ledger import Ledger, Task
from ocupipe.store.standings import open_database
from ocupipe_daemon.lock import sole_daemon
from ocupipe_daemon.logs import log, log_crash, start_log
from ocupipe_daemon.loop import Loop


def run_daemon(config: Config, *, once: bool, workers: int | None) -> int:
    if not config.folders:
        raise UsageError(f"{config.source.file} lists no folders to watch")
    catalogue = Catalogue(config)
    pipelines = {name: catalogue.ready(name) for folder in config.folders for name in folder.pipeline}
    check_place(config.database)
    start_log()
    for problem in catalogue.registry.problems:
        log.warning("%s", problem)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    with (
        sole_daemon(config.database),
        open_database(config, create=True) as database,
        Pool[Task](config, pipelines.values(), workers) as pool,
    ):
        try:
            loop = Loop(config, Ledger(config, database, pipelines), pool)
            log.info("watching %d folder(s)", len(config.folders))
            finished = loop.run(lambda: bool(signals), once=once)
        except UsageError:
            raise
        except (OperationalError, OSError) as error:
            log.error("cannot start: %s", error.strerror if isinstance(error, OSError) else error.orig)
            return 1
        except Exception as error:
            log_crash(error)
            return 1
    log.info("stopped" if finished else "stopped before all was recorded")
    return 0 if finished else 1
