"""A log that names no patient and no file."""

from __future__ import annotations

import logging
import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ocupipe.clinic import DatabaseUnavailable
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.files import make_private_folders, open_private

log = logging.getLogger("ocupipe_daemon")
_OUR_LOGGERS = (log, logging.getLogger("ocupipe"))
_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
_BYTES_PER_FILE, _OLD_FILES = 10_000_000, 5


class _LogFile(logging.Handler):
    """A rotating file that the daemon shares with its delivery process.

    `RotatingFileHandler` keeps its file open, so on Windows neither process could rename it.
    """

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file, self._file_lock = file, FileLock(f"{file}.lock", timeout=2, mode=0o600)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self._file_lock:  # a full disk must not stop the daemon
            with suppress(OSError):  # a viewer may have it open; then it grows until the viewer is closed
                if self.file.stat().st_size >= _BYTES_PER_FILE:
                    self._rotate()
            self.append(_FORMAT.format(record) + "\n")

    def append(self, text: str) -> None:
        with open(self.file, "a", encoding="utf-8", errors="backslashreplace", opener=open_private) as stream:
            stream.write(text)

    def _rotate(self) -> None:
        self.file.replace(f"{self.file}.0")  # first, so that no old file is dropped if this fails
        for number in range(_OLD_FILES, 0, -1):
            with suppress(FileNotFoundError):
                os.replace(f"{self.file}.{number - 1}", f"{self.file}.{number}")


@contextmanager
def logging_to(file: Path | None) -> Iterator[None]:
    """Also log to this file. An error that ends the command is logged too, because Windows discards its output."""
    if file is None:
        yield
        return
    handler = _LogFile(Path(os.path.abspath(file)))
    try:
        make_private_folders(handler.file.parent)
        handler.append("")
    except OSError as error:
        raise UsageError(f"the log file {file} cannot be written: {error.strerror}") from None
    for ours in _OUR_LOGGERS:
        ours.addHandler(handler)
    try:
        yield
    except Exception as error:
        text = str(error) if isinstance(error, UsageError) else f"{cause_of(error)} at:\n{_frames(error)}"
        handler.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": f"stopped: {text}"}))
        raise
    finally:
        for ours in _OUR_LOGGERS:
            ours.removeHandler(handler)


def log_file() -> Path | None:
    return next((handler.file for handler in log.handlers if isinstance(handler, _LogFile)), None)


def check_log_file(file: Path | None, config: Config) -> None:
    """In a watched folder, each line would be a change that causes another line."""
    if file and config.folder_of(file)[0]:
        raise UsageError(f"the log file {file} is in a watched folder; put it elsewhere")


def start_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMAT)
    for ours in _OUR_LOGGERS:
        ours.addHandler(handler)
        ours.setLevel(logging.INFO)
    # Libraries' messages and warnings quote paths, headers and addresses.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    threading.excepthook = lambda crash: log_crash(crash.exc_value)


def log_crash(error: BaseException | None) -> None:
    """Log where it happened, but not its message, which may quote a path or a patient."""
    log.error("%s at:\n%s", type(error).__name__, _frames(error))


def _frames(error: BaseException | None) -> str:
    return "".join(traceback.format_tb(error.__traceback__)) if error else ""


def log_retry(error: OSError | DatabaseUnavailable) -> None:
    log.error("cannot record (%s); nothing is lost, and it will be tried again", cause_of(error))


def cause_of(error: BaseException) -> object:
    """Return the cause of an error, without its path or its SQL statement."""
    return getattr(error, "strerror", None) or getattr(error, "orig", type(error).__name__)
