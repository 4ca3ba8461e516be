"""Waits for nominated files to stop changing, then reads them into the ledger, the newest first."""

from __future__ import annotations

import hashlib
import heapq
import os
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.analysis import Outcome
from ocupipe.config import Config
from ocupipe.errors import Rejected, Skipped
from ocupipe.files import read_file
from ocupipe.identity import printable
from ocupipe.store.captures import Arrival, record_departure
from ocupipe.store.database import now
from ocupipe.store.ledger import Ledger
from ocupipe_daemon.watcher import Watcher, signature

_SECONDS_PER_ROUND = 0.05
# Some shares show a file's new content before its new times, or never change the times.
_SECOND_LOOKS = (3, 15, 60, 600)


class _Candidate(NamedTuple):
    rank: float
    """The negated priority, for the heap."""
    folder_id: int
    path: str
    signature: str


class Intake:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger = config, ledger
        self.watchers = {
            folder_id: Watcher(folder.path, ledger.known_files(folder_id), config.scan_seconds)
            for folder_id, folder in ledger.folders.items()
        }
        self.last_arrival_at: dict[int, str] = {}
        self._started = time.time()
        self._settling: deque[tuple[float, _Candidate]] = deque()
        self._settled: list[_Candidate] = []
        self._departed: list[tuple[int, str]] = []
        self._second_looks: list[tuple[float, int, str]] = []

    @property
    def unread(self) -> int:
        return len(self._settling) + len(self._settled) + sum(w.nominated.qsize() for w in self.watchers.values())

    @property
    def idle(self) -> bool:
        return all(watcher.scanned.is_set() for watcher in self.watchers.values()) and not (
            self.unread or self._departed
        )

    def look_again_later(self, folder_id: int, path: str) -> None:
        for delay in _SECOND_LOOKS:
            heapq.heappush(self._second_looks, (time.monotonic() + delay, folder_id, path))

    def notice(self) -> None:
        """Check the nominations against the disk, and record the files that have gone."""
        moment = time.monotonic()
        while self._second_looks and self._second_looks[0][0] <= moment:
            _, folder_id, path = heapq.heappop(self._second_looks)
            if path in self.watchers[folder_id].known:
                self.watchers[folder_id].known[path] = ""
        for folder_id, watcher in self.watchers.items():
            for _ in range(min(watcher.nominated.qsize(), 5000)):
                self._examine(folder_id, *watcher.nominated.get())
        while self._settling and self._settling[0][0] <= moment:
            heapq.heappush(self._settled, self._settling.popleft()[1])
        if self._departed:
            with self._ledger.database.writing() as connection:
                for folder_id, path in self._departed:
                    record_departure(connection, folder_id, path)
            self._departed.clear()

    def read(self, most: int) -> int:
        """Record up to `most` settled files in one short transaction, and return how many."""
        if not self._settled or most <= 0:
            return 0
        taken: list[_Candidate] = []
        deadline = time.monotonic() + _SECONDS_PER_ROUND
        try:
            with self._ledger.database.writing() as connection:
                while self._settled and len(taken) < most and not (taken and time.monotonic() > deadline):
                    taken.append(heapq.heappop(self._settled))
                    self._read(connection, taken[-1])
        except BaseException:
            for candidate in taken:
                heapq.heappush(self._settled, candidate)
            raise
        return len(taken)

    def _examine(self, folder_id: int, path: str, from_first_scan: bool = False) -> None:
        watcher, key = self.watchers[folder_id], printable(path)
        try:
            facts = os.stat(watcher.root / path)
        except (FileNotFoundError, NotADirectoryError):
            facts = None
        except OSError:  # nothing can be said now; the next scan brings it up again
            if key in watcher.known:
                watcher.known[key] = ""
            return
        if facts is None or (os.path.isdir(watcher.root / path) and not os.path.islink(watcher.root / path)):
            if watcher.known.pop(key, None) is not None:
                self._departed.append((folder_id, key))
        elif watcher.known.get(key) != signature(facts):
            watcher.known[key] = signature(facts)
            priority = min(facts.st_mtime, self._started) if from_first_scan else time.time()
            candidate = _Candidate(-priority, folder_id, path, watcher.known[key])
            self._settling.append((time.monotonic() + self._config.settle_seconds, candidate))

    def _read(self, connection: Connection, candidate: _Candidate) -> None:
        rank, folder_id, path, expected = candidate
        watcher, key = self.watchers[folder_id], printable(path)

        def unchanged() -> bool:
            self._examine(folder_id, path)  # a change makes it a new candidate, which must settle again
            return watcher.known.get(key) == expected

        if not unchanged():
            return
        content, refusal = None, None
        try:
            content = read_file(watcher.root / path, path, self._config.limits)
        except (Rejected, Skipped) as error:
            refusal = Outcome.refusal(error)
        inode_at = partial(_inode_at, watcher)
        inode = inode_at(path)
        if not unchanged():
            return
        file = Arrival(
            key, expected, inode or "", content, None if content is None else hashlib.sha256(content).hexdigest()
        )
        if self._ledger.arrive(connection, folder_id, file, refusal, -rank, inode_at):
            self.last_arrival_at[folder_id] = now()
            if refusal and refusal.status == "rejected":  # on Windows, the camera may still hold it open
                self.look_again_later(folder_id, key)


def _inode_at(watcher: Watcher, path: str) -> str | None:
    try:
        return str(os.stat(watcher.root / path).st_ino)
    except OSError:
        return None
