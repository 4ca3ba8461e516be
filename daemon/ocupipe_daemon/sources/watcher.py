"""Nominates the paths in one folder that may have changed. Events are hints; the scans are what is relied on."""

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
from ocupipe_daemon.sources.mounts import DROPPED, Pulse, has_dropped, root_mark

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
        self.mark, self.pulse = mark, Pulse()
        self.scanned = threading.Event()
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
            mark = root_mark(self.root)  # before the walk, in which the share may drop
        errors: dict[str, OSError] = {}
        for path, facts in walk(self.root, errors.__setitem__):
            self.pulse.beat()
            if missing.pop(path if path.isascii() else printable(path), None) != signature(facts):
                self.nominated.put((path, first))
        # What could not be listed has not thereby gone.
        dropped = not errors and self.dropped()
        unlisted = ("",) if dropped else tuple(map(printable, errors))
        for path in missing:
            if not path.startswith(unlisted):
                self.nominated.put((path, first))
        problem = DROPPED if dropped else None
        if errors:
            part = "it" if "" in errors else f"{len(errors)} of the things in it"
            problem = f"{part} cannot be read ({next(iter(errors.values())).strerror})"
        elif not dropped:
            self.last_scan_at, self.mark = now(), mark
        if problem != self.problem:
            log.warning("folder %s: %s", self.root, problem or "readable again")
        self.problem = problem
        self.scanned.set()

    def dropped(self) -> bool:
        """Whether the folder itself is away, so that nothing can be said of its files."""
        try:
            return has_dropped(self.root, self.mark, had_files=bool(self.known))
        except OSError:
            return True

    def _run(self, once: bool) -> None:
        while not self._stopping.is_set():
            with self.pulse.working():
                if not once:
                    self._observe()
                started = time.monotonic()
                self.scan()
            if once:
                return
            self._stopping.wait(max(self._scan_seconds, _REST_PER_SCAN * (time.monotonic() - started)))
        self._stop_observing()

    def _observe(self) -> None:
        """Follow the root when it is replaced, remounted or linked elsewhere: an observer would just fall silent."""
        try:
            real = os.path.realpath(self.root)
            facts = os.stat(real)
        except OSError:
            self._stop_observing()
            return
        alive = self._observer is None or all(emitter.is_alive() for emitter in self._observer.emitters)
        if alive and self._observed == (real, facts.st_dev, facts.st_ino):
            return
        self._stop_observing()
        self._observed, observer = (real, facts.st_dev, facts.st_ino), Observer()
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
