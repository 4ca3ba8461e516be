"""A log that names no patient and no file."""

from __future__ import annotations

import logging
import threading
import traceback

log = logging.getLogger("ocupipe_daemon")


def start_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    logging.getLogger("watchdog").addHandler(logging.NullHandler())  # its messages hold paths
    threading.excepthook = lambda crash: log_crash(crash.exc_value)


def log_crash(error: BaseException | None) -> None:
    """Where it happened, but not its message, which may quote a path or a patient."""
    frames = traceback.format_tb(error.__traceback__) if error else []
    log.error("%s at:\n%s", type(error).__name__, "".join(frames))
