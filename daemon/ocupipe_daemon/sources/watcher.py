"""Nominates the paths in one folder that may have changed. Events are only hints, and scans are reliable."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from ocupipe.clinic import now
from ocupipe.files import signature, walk
from ocupipe.model.identity import printable
from ocupipe_daemon.logs import log
from ocupipe_daemon.sources.mounts import UNMOUNTED, Heartbeat, is_unmounted, root_mark

# Not opening or closing: our own reads would raise those.
_CHANGES: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
]
_REST_PER_SCAN = 4  # so that scans of a very large folder take a fifth of the time at most


class Watcher(events.FileSystemEventHandler):
    """Scans in a thread of its own, so that a slow share delays no other folder's scans.

    `known` maps each path that has been dealt with, or is being dealt with, to its signature. It is only read here.
    """

    def __init__(self, root: Path, known: dict[str, str], scan_seconds: float, mark: str | None = None) -> None:
        self.root, self.known, self._scan_seconds = root, known, scan_seconds
        self.nominated: SimpleQueue[tuple[str, bool]] = SimpleQueue()
        """Paths below the root, and whether the first scan found them."""
        self.mark, self.heartbeat = mark, Heartbeat()
        self.scanned = threading.Event()
        self.is_finding_files = False
        """Whether a scan is in progress that has found new files."""
        self.complete_as_of = float("-inf")
        """Every file that was there at this time of the monotonic clock has been nominated."""
        self.last_scan_at: str | None = None
        self.problem: str | None = None
        self._stopping = threading.Event()
        self._observer: BaseObserver | None = None
        self._observed: tuple[str, int, int] | None = None

    def start(self, *, once: bool) -> None:
        threading.Thread(target=self._run, args=(once,), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.is_directory or self._observed is None:
            return
        for path in filter(None, (event.src_path, event.dest_path)):
            with suppress(ValueError):  # an exception here would end the observer
                self.nominated.put((Path(os.fsdecode(path)).relative_to(self._observed[0]).as_posix(), False))

    def scan(self) -> None:
        """Compare the folder with `known`, reading no file."""
        first, missing, mark = not self.scanned.is_set(), self.known.copy(), self.mark
        with suppress(OSError):
            mark = root_mark(self.root)  # before the walk, in which the share may be unmounted
        errors: dict[str, OSError] = {}
        for path, status in walk(self.root, errors.__setitem__):
            self.heartbeat.beat()
            recorded = missing.pop(path if path.isascii() else printable(path), None)
            if recorded != signature(status):
                self.is_finding_files |= recorded is None
                self.nominated.put((path, first))
        self.is_finding_files = False
        # A file that could not be listed may still be there.
        unmounted = not errors and self.is_unmounted()
        unlisted = ("",) if unmounted else tuple(map(printable, errors))
        for path in missing:
            if not path.startswith(unlisted):
                self.nominated.put((path, first))
        problem = UNMOUNTED if unmounted else None
        if errors:
            part = "it" if "" in errors else f"{len(errors)} of its entries"
            problem = f"{part} cannot be read ({next(iter(errors.values())).strerror})"
        elif not unmounted:
            self.last_scan_at, self.mark = now(), mark
        if problem != self.problem:
            log.warning("folder %s: %s", self.root, problem or "readable again")
        self.problem = problem
        self.scanned.set()

    def is_unmounted(self) -> bool:
        """Return whether the folder itself is unavailable, so that nothing is known about its files."""
        try:
            return is_unmounted(self.root, self.mark, had_files=bool(self.known))
        except OSError:
            return True

    def _run(self, once: bool) -> None:
        while not self._stopping.is_set():
            with self.heartbeat.working():
                if not once:
                    self._observe()
                started = time.monotonic()
                self.scan()
            self.complete_as_of = float("inf") if once else started
            if once:
                return
            self._stopping.wait(max(self._scan_seconds, _REST_PER_SCAN * (time.monotonic() - started)))
        self._stop_observing()

    def _observe(self) -> None:
        """Follow the root when it is replaced, remounted or linked elsewhere: its observer would get no more events."""
        try:
            real = os.path.realpath(self.root)
            status = os.stat(real)
        except OSError:
            self._stop_observing()
            return
        alive = self._observer is None or all(emitter.is_alive() for emitter in self._observer.emitters)
        if alive and self._observed == (real, status.st_dev, status.st_ino):
            return
        self._stop_observing()
        self._observed, observer = (real, status.st_dev, status.st_ino), Observer()
        try:
            observer.schedule(self, real, recursive=True, event_filter=_CHANGES)
            observer.start()
            self._observer = observer
        except OSError as error:
            log.warning("folder %s gives no events (%s); scans will find its files", self.root, error.strerror)

    def _stop_observing(self) -> None:
        if self._observer:
            self._observer.stop()
        self._observer = self._observed = None
