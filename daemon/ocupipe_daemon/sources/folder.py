"""A watched folder: waits for nominated files to stop changing, then reads them to be recorded, the newest first."""

from __future__ import annotations

import hashlib
import heapq
import os
import threading
import time
from collections import deque
from queue import SimpleQueue
from typing import NamedTuple

from ocupipe.clinic import DatabaseUnavailable
from ocupipe.clinic.ingest import Arrival, Ingest
from ocupipe.config import Config
from ocupipe.engine.outcome import Outcome
from ocupipe.errors import Skipped, Unreadable
from ocupipe.files import signature
from ocupipe.imaging.files import begins_picture, named_as_image, read_file
from ocupipe.imaging.sidecars import is_sidecar, stems
from ocupipe.model.identity import printable
from ocupipe_daemon.sources.mounts import Pulse
from ocupipe_daemon.sources.watcher import Watcher

# Some shares show a file's new content before its new times, or never change the times.
_SECOND_LOOKS = (3, 15, 60, 600)
_MOST_READY, _MOST_READY_BYTES = 32, 64e6
_SLOW_SECONDS = 4


class _Candidate(NamedTuple):
    rank: float
    """The negated priority, for the heap."""
    path: str
    signature: str


class FolderSource:
    """`ready` holds, in order, the files that have been read and the paths that have gone.

    The loop takes them from it.
    """

    def __init__(self, source_id: int, config: Config, ingest: Ingest) -> None:
        self.id, self.folder, self._config, self._ingest = source_id, ingest.folders[source_id], config, ingest
        self.watcher = Watcher(
            self.folder.path, ingest.known_files(source_id), config.scan_seconds, ingest.root_marks[source_id]
        )
        self.ready: deque[Arrival | str] = deque()
        self.last_arrival_at: str | None = None
        self.crash: BaseException | None = None
        self._pulse, self._stopping, self._drained, self._started = Pulse(), threading.Event(), False, time.time()
        self._settling: deque[tuple[float, _Candidate]] = deque()
        self._settled: list[_Candidate] = []
        self._doubted: SimpleQueue[str] = SimpleQueue()
        self._second_looks: list[tuple[float, str]] = []
        self._awaited: dict[str, str] = {}
        """The signature of each path that is yet to be read."""
        self._with_stem: dict[str, tuple[str, ...]] = {}
        for path in self.watcher.known:
            self._note_stems(path)

    def start(self, *, once: bool) -> None:
        self.watcher.start(once=once)
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self.watcher.stop()
        self._stopping.set()

    @property
    def unread(self) -> int:
        return len(self.ready) + len(self._settling) + len(self._settled) + self.watcher.nominated.qsize()

    @property
    def idle(self) -> bool:
        return self._drained and not self.ready

    @property
    def silent_seconds(self) -> float:
        return max(self._pulse.silent_seconds, self.watcher.pulse.silent_seconds)

    @property
    def problem(self) -> str | None:
        silent = self.silent_seconds
        return f"it has not answered for {silent:.0f} seconds" if silent > _SLOW_SECONDS else self.watcher.problem

    def look_again_later(self, path: str) -> None:
        self._doubted.put(path)

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                scanned = self.watcher.scanned.is_set()
                with self._pulse.working():
                    self._notice()
                    reading = bool(self._settled) and self._has_room()
                    if reading:
                        self._read(heapq.heappop(self._settled))
                self._drained = scanned and not (self._settling or self._settled or self.watcher.nominated.qsize())
                if not reading:
                    self._stopping.wait(0.05)
        except BaseException as error:
            self.crash = error

    def _has_room(self) -> bool:
        waiting = [each for each in self.ready.copy() if isinstance(each, Arrival)]
        return len(waiting) < _MOST_READY and sum(len(each.content or b"") for each in waiting) < _MOST_READY_BYTES

    def _notice(self) -> None:
        """Check the nominations against the disk."""
        moment, known = time.monotonic(), self.watcher.known
        for _ in range(self._doubted.qsize()):
            path = self._doubted.get()
            for delay in _SECOND_LOOKS:
                heapq.heappush(self._second_looks, (moment + delay, path))
        while self._second_looks and self._second_looks[0][0] <= moment:
            if (path := heapq.heappop(self._second_looks)[1]) in known:
                known[path] = ""
        for _ in range(min(self.watcher.nominated.qsize(), 5000)):
            self._examine(*self.watcher.nominated.get())
        while self._settling and self._settling[0][0] <= moment:
            heapq.heappush(self._settled, self._settling.popleft()[1])

    def _examine(self, path: str, from_first_scan: bool = False) -> os.stat_result | None:
        self._pulse.beat()
        known, key, file = self.watcher.known, printable(path), self.folder.path / path
        try:
            facts = os.stat(file)
        except (FileNotFoundError, NotADirectoryError):
            facts = None
        except OSError:  # nothing can be said now; the next scan brings it up again
            if key in known:
                known[key] = ""
            return None
        if facts is None or (os.path.isdir(file) and not os.path.islink(file)):
            if key in known and self.watcher.dropped():
                known[key] = ""
            elif known.pop(key, None) is not None:
                self.ready.append(key)
            return None
        if known.get(key) != signature(facts):
            known[key] = self._awaited[path] = signature(facts)
            priority = min(facts.st_mtime, self._started) if from_first_scan else time.time()
            self._settling.append(
                (time.monotonic() + self._config.settle_seconds, _Candidate(-priority, path, known[key]))
            )
        return facts

    def _read(self, candidate: _Candidate) -> None:
        rank, path, expected = candidate
        if self._awaited.get(path) == expected:
            del self._awaited[path]

        def unchanged() -> os.stat_result | None:
            facts = self._examine(path)  # a change makes it a new candidate, which must settle again
            return facts if facts and signature(facts) == expected else None

        if not unchanged():
            return
        content, refusal = None, None
        try:
            if self.folder.sidecar and is_sidecar(path, self.folder.sidecar.suffix):
                self._read_pictures_of(path[: -len(self.folder.sidecar.suffix)], rank)
                raise Skipped("The file is a sidecar.")
            content = read_file(self.folder.path / path, path, self._config.limits, self._pulse.beat)
        except (Unreadable, Skipped) as error:
            refusal = Outcome.refusal(error)
        readers, sidecar = self._ingest.readers, None
        skipped = refusal is not None and refusal.status == "skipped"
        if self.folder.sidecar and not skipped and (named_as_image(path) or begins_picture(content or b"")):
            sidecar = readers.from_sidecar(path, self.folder)
            self._note_stems(path)
        if not (facts := unchanged()):
            return
        try:
            left = self._paths_left_by(str(facts.st_ino), printable(path))
        except DatabaseUnavailable:
            self.watcher.known[printable(path)] = ""
            return
        self.ready.append(
            Arrival(
                printable(path),
                expected,
                str(facts.st_ino),
                content,
                None if content is None else hashlib.sha256(content).hexdigest(),
                refusal,
                readers.from_name(path, self.folder),
                readers.from_content(content) if content else (),
                facts.st_mtime,
                left,
                -rank,
                sidecar,
            )
        )

    def _note_stems(self, path: str) -> None:
        if not self.folder.sidecar or is_sidecar(path, self.folder.sidecar.suffix):
            return
        for stem in map(str.casefold, stems(path)):
            self._with_stem[stem] = tuple({path, *self._with_stem.get(stem, ())})

    def _read_pictures_of(self, stem: str, rank: float) -> None:
        """Again, and ahead of their sidecar: should the daemon stop in between, the sidecar is still news."""
        for path in self._with_stem.get(stem.casefold(), ()):
            # One that has changed is read in its turn.
            if os.path.exists(self.folder.path / path) and (facts := self._examine(path)) and path not in self._awaited:
                self._read(_Candidate(rank, path, signature(facts)))

    def _paths_left_by(self, inode: str, present: str) -> list[str]:
        paths = {each.path for each in self.ready.copy() if isinstance(each, Arrival) and each.inode == inode}
        paths.update(self._ingest.paths_with_inode(self.id, inode))
        return [path for path in paths - {present} if self._inode_at(path) != inode]

    def _inode_at(self, path: str) -> str | None:
        try:
            return str(os.stat(self.folder.path / path).st_ino)
        except OSError:
            return None
