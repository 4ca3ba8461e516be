"""The daemon as a process: its checks before starting, its log, its signals and its exit status."""

from __future__ import annotations

import logging
import signal
import threading
import traceback

from sqlalchemy.exc import OperationalError

from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Catalogue
from ocupipe.pool import Pool
from ocupipe.store.database import Database, check_place
from ocupipe.store.ledger import Ledger, Task
from ocupipe_daemon.lock import sole_daemon
from ocupipe_daemon.loop import Loop

log = logging.getLogger("ocupipe_daemon")


def serve(config: Config, *, once: bool, workers: int | None) -> int:
    if not config.folders:
        raise UsageError(f"{config.source.file} lists no folders to watch")
    catalogue = Catalogue(config)
    pipelines = {name: catalogue.ready(name) for folder in config.folders for name in folder.pipeline}
    check_place(config.database)
    _start_log()
    for problem in catalogue.registry.problems:
        log.warning("%s", problem)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    with (
        sole_daemon(config.database),
        Database(config.database, create=True) as database,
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
            _log_crash(error)
            return 1
    log.info("stopped" if finished else "stopped before all was recorded")
    return 0 if finished else 1


def _start_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    logging.getLogger("watchdog").addHandler(logging.NullHandler())  # its messages hold paths
    threading.excepthook = lambda crash: _log_crash(crash.exc_value)


def _log_crash(error: BaseException | None) -> None:
    """Where it happened, but not its message, which may quote a path or a patient."""
    frames = traceback.format_tb(error.__traceback__) if error else []
    log.error("%s at:\n%s", type(error).__name__, "".join(frames))
