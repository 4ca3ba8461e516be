"""The daemon's one thread of work: take files in, hand them to workers, and record the answers."""

from __future__ import annotations

import heapq
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, repeat
from typing import TYPE_CHECKING

from ocupipe.clinic import DatabaseUnavailable, now
from ocupipe.clinic.ingest import Arrival, Ingest, Task, Transaction
from ocupipe.config import Config
from ocupipe.engine.outcome import Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.errors import UsageError
from ocupipe.model.identity import in_words
from ocupipe_daemon.logs import log, log_setback
from ocupipe_daemon.sources.folder import FolderSource

if TYPE_CHECKING:
    from ocupipe_daemon.sources.receiver import DicomReceiver

_HEARTBEAT_SECONDS = 2
_MOST_PENDING = 200  # files copied into the store ahead of their analysis
_ONCE_GIVES_UP_AFTER, _ONCE_LEAVES_A_FOLDER_AFTER = 60, 20
_SECONDS_PER_ROUND, _SECONDS_BETWEEN_ROUNDS = 0.05, 0.25
_SECONDS_BETWEEN_TALLIES = 20


class Loop:
    """`held_up` says, by name, why each pipeline that cannot run cannot."""

    def __init__(self, config: Config, ingest: Ingest, pool: Pool[Task], held_up: Mapping[str, str]) -> None:
        self._ingest, self._pool, self._held_up = ingest, pool, held_up
        self._sources = {source_id: FolderSource(source_id, config, ingest) for source_id in ingest.folders}
        self._config, self._received = config, threading.Event()
        self._receivers: list[DicomReceiver] = []
        self._backlog = ingest.backlog()
        self._in_hand: set[tuple[str, str]] = set()
        self._answers: deque[tuple[Task, Outcome]] = deque()
        self._last_heartbeat = self._stocked_until = float("-inf")
        self._last_tally = time.monotonic()
        self._busy = self._asked_to_rescan = False
        self._deriving = True

    def listen(self, *, insist: bool) -> None:
        """Open the receivers. Unless we `insist`, one whose port is taken keeps trying, and the rest goes on."""
        for settings in self._config.receivers:
            from ocupipe_daemon.sources.receiver import DicomReceiver

            self._receivers.append(DicomReceiver(settings, self._config.limits, self._ingest, self._received))
            try:
                self._receivers[-1].start()
            except UsageError as error:
                if insist:
                    raise
                log.error("%s; it will be tried again", error)

    def stop_listening(self) -> None:
        for receiver in self._receivers:
            receiver.stop()

    def run(self, stopping: Callable[[], bool], *, once: bool) -> bool:
        """Work until asked to stop or to start afresh or, if `once`, until all is recorded.

        False if `once` fell short.
        """
        for source in self._sources.values():
            source.start(once=once)
        stuck_since = None
        try:
            while not stopping() and (once or not self._asked_to_rescan):
                try:
                    self._step()
                    if once and self._has_done_all_it_can():
                        self._report_health()
                        return self._finished_everything()
                    if stuck_since:
                        log.info("recording again")
                    stuck_since = None
                except (OSError, DatabaseUnavailable) as error:
                    # A full disk or a locked database says nothing about any file: keep everything, and wait.
                    if not stuck_since:
                        log_setback(error)
                    stuck_since = stuck_since or time.monotonic()
                    if once and time.monotonic() - stuck_since > _ONCE_GIVES_UP_AFTER:
                        return False
                    time.sleep(0.5)
                self._answers += self._pool.collect(0 if self._busy and not stuck_since else 0.05)
            return not once
        finally:
            for source in self._sources.values():
                source.stop()

    def _has_done_all_it_can(self) -> bool:
        waiting = [each for each in self._sources.values() if not each.idle]
        hung = all(each.silent_seconds > _ONCE_LEAVES_A_FOLDER_AFTER and not each.ready for each in waiting)
        return hung and not self._in_hand and not self._ingest.backlog() and not self._ingest.derive_some()

    def _finished_everything(self) -> bool:
        left = [
            source
            for source in self._sources.values()
            if not source.idle or self._held_up.keys() & {*source.folder.pipeline}
        ]
        for source in left:
            log.error("folder %s: %s", source.folder.path, self._problem(source))
        stuck = {
            title: self._waits(self._ingest.cameras[each].pipeline) for title, each in self._ingest.callers.items()
        }
        for title in filter(stuck.get, stuck):
            log.error("caller %s: %s", title, stuck[title])
        return not left and not any(stuck.values())

    def _step(self) -> None:
        while self._answers:
            task, outcome = self._answers[0]
            self._note(task, self._ingest.settle(task, outcome))
            self._answers.popleft()
            self._in_hand.remove((task.sha256, task.pipeline))
        self._busy = time.monotonic() > self._stocked_until and self._restock()
        if self._backlog:
            self._dispatch()
        if self._deriving:
            self._deriving = self._ingest.derive_some()
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._report_health()
            self._deriving, self._backlog = True, self._ingest.backlog()
        if self._backlog and time.monotonic() - self._last_tally > _SECONDS_BETWEEN_TALLIES:
            log.info("%d still to do", self._backlog + sum(source.unread for source in self._sources.values()))
            self._last_tally = time.monotonic()

    def _restock(self) -> bool:
        """Returns whether anything came in. While the queue is long this is done seldom, so for many files at once."""
        if self._backlog or self._received.is_set():
            self._received.clear()
            self._backlog = self._ingest.backlog()
        room = _MOST_PENDING + len(self._in_hand) - self._backlog
        if room < _MOST_PENDING / 2:
            self._stocked_until = time.monotonic() + _SECONDS_BETWEEN_ROUNDS
        taken = self._take_in(max(room, 0))
        self._backlog += taken  # until it is next counted
        return taken > 0

    def _take_in(self, most: int) -> int:
        """Record up to `most` of what the sources have ready, in one short transaction. Returns how many."""
        for source in self._sources.values():
            if source.crash:
                raise source.crash
        # Each source's own order is kept, as a departure must come before the arrival that it explains.
        queues = [zip(repeat(source), source.ready.copy()) for source in self._sources.values()]
        offered = list(islice(heapq.merge(*queues, key=lambda each: -getattr(each[1], "priority", math.inf)), most))
        if not offered:
            return 0
        taken, deadline = [], time.monotonic() + _SECONDS_PER_ROUND
        with self._ingest.batch() as transaction:
            for source, item in offered:
                self._record(transaction, source, item)
                taken.append(source)
                if time.monotonic() > deadline:
                    break
        for source in taken:
            source.ready.popleft()
        return len(taken)

    def _record(self, transaction: Transaction, source: FolderSource, item: Arrival | str) -> None:
        if isinstance(item, str):
            self._ingest.depart(transaction, source.id, item)
            return
        capture_id, new = self._ingest.arrive(transaction, source.id, item)
        if capture_id is None:
            log.info("a file that was erased by `ocupipe forget` is left out")
        elif new:
            source.last_arrival_at = now()
            if item.refusal and item.refusal.status == "rejected":  # on Windows, the camera may still hold it open
                source.look_again_later(item.path)

    def _dispatch(self) -> None:
        if self._pool.room <= 0:
            return
        for task in self._ingest.next_tasks(2 * len(self._in_hand) + self._pool.room):
            # A copy waits for its twin's answer.
            if self._pool.room <= 0 or (task.sha256, task.pipeline) in self._in_hand:
                continue
            if status := self._ingest.settle_from_earlier(task):
                self._note(task, status)
                self._busy = True
                continue
            job = self._ingest.job_for(task)
            if isinstance(job, Outcome):
                self._answers.append((task, job))
            else:
                self._pool.submit(task, job)
            self._in_hand.add((task.sha256, task.pipeline))

    def _note(self, task: Task, status: str | None) -> None:
        # By number only: a path, a patient or a reason may identify someone.
        log.info("capture %d under %s: %s", task.capture_id, task.pipeline, status or "no outcome yet")
        if status == "rejected" and task.source_id in self._sources:
            self._sources[task.source_id].look_again_later(task.path)

    def _problem(self, source: FolderSource) -> str | None:
        return in_words([source.problem, self._waits(source.folder.pipeline)])

    def _waits(self, pipelines: Sequence[str]) -> str | None:
        return in_words(f"its files wait: {self._held_up[name]}" for name in pipelines if name in self._held_up)

    def _report_health(self) -> None:
        states: dict[int, dict[str, str | None]] = {}
        for source in self._sources.values():
            known = {
                "last_scan_at": source.watcher.last_scan_at,
                "last_arrival_at": source.last_arrival_at,
                "root_mark": source.watcher.mark,
            }
            states[source.id] = {"problem": self._problem(source)} | {
                name: value for name, value in known.items() if value
            }
        for receiver in self._receivers:
            receiver.keep_listening()
            for source_id, state in receiver.states().items():
                earlier = states.get(source_id, {})  # a camera may call at two ports
                waits = earlier.get("problem") or self._waits(self._ingest.cameras[source_id].pipeline)
                states[source_id] = earlier | state | {"problem": in_words([state["problem"], waits])}
        self._asked_to_rescan = self._ingest.report_health(sum(each.unread for each in self._sources.values()), states)
        self._last_heartbeat = time.monotonic()
