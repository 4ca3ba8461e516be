"""A log that names no patient and no file."""

from __future__ import annotations

import logging
import threading
import traceback

from ocupipe.clinic import DatabaseUnavailable

log = logging.getLogger("ocupipe_daemon")


def start_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for ours in (log, logging.getLogger("ocupipe")):
        ours.addHandler(handler)
        ours.setLevel(logging.INFO)
    # Libraries' messages and warnings quote paths, headers and addresses.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    threading.excepthook = lambda crash: log_crash(crash.exc_value)


def log_crash(error: BaseException | None) -> None:
    """Log where it happened, but not its message, which may quote a path or a patient."""
    frames = traceback.format_tb(error.__traceback__) if error else []
    log.error("%s at:\n%s", type(error).__name__, "".join(frames))


def log_retry(error: OSError | DatabaseUnavailable) -> None:
    log.error("cannot record (%s); nothing is lost, and it will be tried again", cause_of(error))


def cause_of(error: BaseException) -> object:
    """Return the cause of an error, without its path or its SQL statement."""
    return getattr(error, "strerror", None) or getattr(error, "orig", type(error).__name__)
