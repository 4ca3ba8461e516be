"""A watched folder. It waits until each changed file has settled, and then reads it for the main loop to record."""

from __future__ import annotations

import hashlib
import heapq
import os
import stat
import threading
import time
from collections import deque
from queue import SimpleQueue

from ocupipe.clinic import DatabaseUnavailable
from ocupipe.clinic.ingest import Arrival, Ingest
from ocupipe.config import Config
from ocupipe.engine.outcome import Outcome
from ocupipe.errors import Skipped, Unreadable
from ocupipe.files import signature
from ocupipe.imaging.files import begins_image, named_as_image
from ocupipe.imaging.sidecars import is_sidecar, stems
from ocupipe.model.identity import printable
from ocupipe_daemon.logs import cause_of
from ocupipe_daemon.sources.backlog import Backlog, Candidate
from ocupipe_daemon.sources.mounts import Heartbeat
from ocupipe_daemon.sources.watcher import Watcher

Change = Arrival | str
"""A file that has been read, or the path of one that has gone."""

# Some shares show a file's new content before its new times, or never change the times.
_SECONDS_UNTIL_RETRIES = (3, 15, 60, 600)
_MOST_READY = 32
_MOST_READY_BYTES = 64e6
_MOST_NOMINATIONS_PER_STEP = 5000
_SLOW_SECONDS = 4
_ARCHIVE_FILES = 20
"""This many new undated files in one scan are taken for an archive that may still be being copied."""


class FolderSource:
    """`ready` holds the changes in order. The main loop records each of its lists in one transaction."""

    def __init__(self, source_id: int, config: Config, ingest: Ingest) -> None:
        self.id, self.folder, self._config, self._ingest = source_id, ingest.folders[source_id], config, ingest
        self.watcher = Watcher(
            self.folder.path, ingest.known_files(source_id), config.scan_seconds, ingest.root_marks[source_id]
        )
        self.ready: deque[list[Change]] = deque()
        self.last_arrival_at: str | None = None
        self.crash: BaseException | None = None
        self._heartbeat, self._stopping, self._drained = Heartbeat(), threading.Event(), False
        self._started = time.time()
        self._changes: list[Change] = []
        self._settling: deque[tuple[float, Candidate]] = deque()
        self._backlog = Backlog()
        self._undated_at = deque([float("-inf")] * _ARCHIVE_FILES, _ARCHIVE_FILES)
        """When each of the last undated files appeared in a subfolder."""
        self._to_retry: SimpleQueue[str] = SimpleQueue()
        self._retries: list[tuple[float, str]] = []
        self._unread: dict[str, str] = {}
        """The signature of each path that is yet to be read."""
        self.store_problem: str | None = None
        self._paths_with_stem: dict[str, tuple[str, ...]] = {}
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
        return sum(map(len, self.ready.copy())) + len(self._unread) + self.watcher.nominated.qsize()

    @property
    def idle(self) -> bool:
        return self._drained and not self.ready

    @property
    def silent_seconds(self) -> float:
        return max(self._heartbeat.silent_seconds, self.watcher.heartbeat.silent_seconds)

    @property
    def problem(self) -> str | None:
        if (silent := self.silent_seconds) > _SLOW_SECONDS:
            return f"it has not answered for {silent:.0f} seconds"
        return self.watcher.problem or self.store_problem

    def read_again_later(self, path: str) -> None:
        self._to_retry.put(path)

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                scanned = self.watcher.scanned.is_set()
                with self._heartbeat.working():
                    self._examine_nominated()
                    self._pass_on_changes(together=False)
                    has_read = _has_room(self._arrivals()) and self._read_group()
                self._drained = scanned and not (self._settling or self._backlog or self.watcher.nominated.qsize())
                if not has_read:
                    self._stopping.wait(0.05)
        except BaseException as error:
            self.crash = error

    def _pass_on_changes(self, *, together: bool) -> None:
        if changes := self._changes:
            self.ready.extend([changes] if together else ([change] for change in changes))
            self._changes = []

    def _arrivals(self) -> list[Arrival]:
        """Those that have been read and are not recorded yet."""
        groups = (*self.ready.copy(), self._changes)
        return [change for group in groups for change in group if isinstance(change, Arrival)]

    def _examine_nominated(self) -> None:
        moment, known = time.monotonic(), self.watcher.known
        for _ in range(self._to_retry.qsize()):
            path = self._to_retry.get()
            for delay in _SECONDS_UNTIL_RETRIES:
                heapq.heappush(self._retries, (moment + delay, path))
        while self._retries and self._retries[0][0] <= moment:
            if (path := heapq.heappop(self._retries)[1]) in known:
                known[path] = ""
        for _ in range(min(self.watcher.nominated.qsize(), _MOST_NOMINATIONS_PER_STEP)):
            self._examine(*self.watcher.nominated.get())
        while self._settling and self._settling[0][0] <= moment:
            self._backlog.add(self._settling.popleft()[1])
        if self._all_undated_are_known(moment):
            self._backlog.release_postponed()

    def _all_undated_are_known(self, moment: float) -> bool:
        """Some shares send no events, so only a scan that finds few new files shows that an archive is complete."""
        if self.watcher.is_finding_files or self.watcher.nominated.qsize() > _MOST_NOMINATIONS_PER_STEP:
            return False
        if self._undated_at[0] > self.watcher.complete_as_of:
            return False
        return moment >= self._undated_at[-1] + self._config.settle_seconds

    def _examine(self, path: str, from_first_scan: bool = False) -> os.stat_result | None:
        """Compare a path with what is known of it. A changed file starts to settle."""
        self._heartbeat.beat()
        known, key, file = self.watcher.known, printable(path), self.folder.path / path
        try:
            status = os.stat(file)
        except (FileNotFoundError, NotADirectoryError):
            status = None
        except OSError:  # the next scan nominates it again
            if key in known:
                known[key] = ""
            return None
        if status is None or (stat.S_ISDIR(status.st_mode) and not os.path.islink(file)):
            if key in known and self.watcher.is_unmounted():
                known[key] = ""
            elif known.pop(key, None) is not None:
                self._changes.append(key)
            return None
        if known.get(key) != signature(status):
            priority = min(status.st_mtime, self._started) if from_first_scan else time.time()
            claims = self._ingest.readers.from_name(path, self.folder)
            candidate, moment = Candidate(-priority, path, signature(status), claims), time.monotonic()
            if key not in known and "/" in path and candidate.undated_patient:
                self._undated_at.append(moment)
            known[key] = self._unread[path] = candidate.signature
            self._settling.append((moment + self._config.settle_seconds, candidate))
        return status

    def _read_group(self) -> bool:
        """Read the next file, or as many of the next group as there is room for. Return whether there was any."""
        group = self._backlog.next_group()
        for count, candidate in enumerate(group):
            if count > 1 and not _has_room([each for each in self._changes if isinstance(each, Arrival)]):
                break
            self._backlog.done(candidate)
            self._read(candidate)
        self._pass_on_changes(together=True)
        return bool(group)

    def _read(self, candidate: Candidate) -> None:
        if self._unread.get(candidate.path) == candidate.signature:
            del self._unread[candidate.path]
        if not self._status_if_unchanged(candidate):
            return
        try:
            if arrival := self._arrival(candidate):
                self._changes.append(arrival)
        except (OSError, DatabaseUnavailable) as error:  # a full disk says nothing about the file
            self.store_problem = f"a file cannot be taken in ({cause_of(error)}), and will be read again"
            self.watcher.known[printable(candidate.path)] = ""
        else:
            self.store_problem = None

    def _status_if_unchanged(self, candidate: Candidate) -> os.stat_result | None:
        """A file that has changed becomes a new candidate, and must settle again."""
        status = self._examine(candidate.path)
        return status if status and signature(status) == candidate.signature else None

    def _arrival(self, candidate: Candidate) -> Arrival | None:
        path, readers, suffix = candidate.path, self._ingest.readers, self.folder.sidecar and self.folder.sidecar.suffix
        content, staged, sha256, refusal, sidecar = None, None, None, None, None
        try:
            if suffix and is_sidecar(path, suffix):
                self._read_images_of_sidecar(path[: -len(suffix)], candidate.rank)
                raise Skipped("The file is a sidecar.")
            content, staged = self._ingest.read(self.folder.path, path, self._heartbeat.beat)
            sha256 = staged.sha256 if staged else hashlib.sha256(content).hexdigest()
        except (Unreadable, Skipped) as error:
            refusal = Outcome.refusal(error)
        skipped = refusal is not None and refusal.status == "skipped"
        if suffix and not skipped and (named_as_image(path) or begins_image(content or b"")):
            sidecar = readers.from_sidecar(path, self.folder)
            self._note_stems(path)
        if not (status := self._status_if_unchanged(candidate)):
            if staged:
                staged.discard()
            return None
        return Arrival(
            path=printable(path),
            signature=candidate.signature,
            inode=str(status.st_ino),
            content=content,
            sha256=sha256,
            refusal=refusal,
            name_claims=candidate.name_claims,
            content_claims=readers.from_content(content) if content else (),
            saved_at=status.st_mtime,
            former_paths=self._former_paths(str(status.st_ino), printable(path)),
            priority=-candidate.rank,
            sidecar=sidecar,
            staged=staged,
        )

    def _note_stems(self, path: str) -> None:
        if not self.folder.sidecar or is_sidecar(path, self.folder.sidecar.suffix):
            return
        for stem in map(str.casefold, stems(path)):
            self._paths_with_stem[stem] = tuple({path, *self._paths_with_stem.get(stem, ())})

    def _read_images_of_sidecar(self, stem: str, rank: float) -> None:
        """They are read again before their sidecar, so that a daemon which stops in between still finds it changed."""
        for path in self._paths_with_stem.get(stem.casefold(), ()):
            status = self._examine(path) if os.path.exists(self.folder.path / path) else None
            if status and path not in self._unread:  # one that has changed is read in its turn
                self._read(Candidate(rank, path, signature(status), self._ingest.readers.from_name(path, self.folder)))

    def _former_paths(self, inode: str, present: str) -> list[str]:
        paths = {each.path for each in self._arrivals() if each.inode == inode}
        paths.update(self._ingest.paths_with_inode(self.id, inode))
        return [path for path in paths - {present} if self._inode_at(path) != inode]

    def _inode_at(self, path: str) -> str | None:
        try:
            return str(os.stat(self.folder.path / path).st_ino)
        except OSError:
            return None


def _has_room(waiting: list[Arrival]) -> bool:
    return len(waiting) < _MOST_READY and sum(len(each.content or b"") for each in waiting) < _MOST_READY_BYTES
