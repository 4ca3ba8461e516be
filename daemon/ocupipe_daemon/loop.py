"""The daemon's main loop: it records files, hands them to the workers, and records the outcomes."""

from __future__ import annotations

import heapq
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice, repeat
from typing import TYPE_CHECKING

from ocupipe.clinic import DatabaseUnavailable, now
from ocupipe.clinic.ingest import Arrival, Batch, Ingest, Task
from ocupipe.config import Camera, Config
from ocupipe.engine.outcome import Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.errors import UsageError
from ocupipe.model.identity import in_words
from ocupipe_daemon.logs import log, log_retry
from ocupipe_daemon.sources.folder import Change, FolderSource

if TYPE_CHECKING:
    from ocupipe_daemon.sources.receiver import DicomReceiver

_HEARTBEAT_SECONDS = 2
_MOST_PENDING = 200  # files that are copied into the store ahead of their analysis
_ONCE_GIVES_UP_AFTER = 60
_ONCE_LEAVES_A_FOLDER_AFTER = 20
_SECONDS_PER_INTAKE = 0.25
_SECONDS_BETWEEN_INTAKES = 0.25
# It is much cheaper to record several outcomes in one transaction. Their tasks stay in the queue until then.
_MOST_OUTCOMES_TOGETHER, _SECONDS_TO_GATHER_OUTCOMES = 50, 0.5
_SECONDS_BETWEEN_PROGRESS_LINES = 20


class _Lane:
    """The clinical pipelines or the shadow ones. Each kind has its own workers, so a shadow cannot delay the others."""

    def __init__(self, ingest: Ingest, pool: Pool[Task], *, shadow: bool) -> None:
        self._ingest, self.pool, self._shadow = ingest, pool, shadow
        self.in_progress: set[tuple[str, str]] = set()
        self.outcomes: list[tuple[Task, Outcome]] = []
        self._recorded_at = float("-inf")
        self.backlog = 0
        self.count_backlog()

    def count_backlog(self) -> None:
        self.backlog = self._ingest.backlog(shadow=self._shadow)

    @property
    def should_record(self) -> bool:
        """Outcomes are gathered only while more are on their way."""
        if not self.pool.unfinished or len(self.outcomes) >= _MOST_OUTCOMES_TOGETHER:
            return True
        return time.monotonic() - self._recorded_at > _SECONDS_TO_GATHER_OUTCOMES

    def record_outcomes(self, on_settled: Callable[[Task, str | None], None]) -> bool:
        """Return whether there were any."""
        had_outcomes = bool(self.outcomes)
        while together := self.outcomes[:_MOST_OUTCOMES_TOGETHER]:
            statuses = self._ingest.settle(together)
            del self.outcomes[: len(together)]
            self._recorded_at = time.monotonic()
            for task, _ in together:
                self.in_progress.remove((task.sha256, task.pipeline))
                on_settled(task, statuses.get(task))
        return had_outcomes

    def dispatch(self, on_settled: Callable[[Task, str | None], None]) -> bool:
        """Give the idle workers their tasks. Return whether any task was settled without a worker."""
        recording_is_behind = len(self.outcomes) >= _MOST_OUTCOMES_TOGETHER  # for example, because the disk is full
        if not self.backlog or self.pool.room <= 0 or recording_is_behind:
            return False
        tasks = self._next_tasks()
        settled = self._ingest.settle_from_earlier(tasks)
        for task in tasks:
            if task in settled:
                on_settled(task, settled[task])
            elif self.pool.room > 0:
                self._start(task)
        return bool(settled)

    def _start(self, task: Task) -> None:
        job = self._ingest.job_for(task)
        if isinstance(job, Outcome):
            self.outcomes.append((task, job))
        else:
            self.pool.submit(task, job)
        self.in_progress.add((task.sha256, task.pipeline))

    def _next_tasks(self) -> list[Task]:
        """Return no more tasks than the pool has room for. A copy of a file that is in progress waits for that file."""
        room, tasks = self.pool.room, dict[tuple[str, str], Task]()
        for task in self._ingest.next_tasks(2 * len(self.in_progress) + room, shadow=self._shadow):
            if (task.sha256, task.pipeline) not in self.in_progress:
                tasks.setdefault((task.sha256, task.pipeline), task)
        return list(tasks.values())[:room]

    def is_finished(self) -> bool:
        self.count_backlog()
        return not self.in_progress and not self.backlog


def _rank(group: list[Change]) -> float:
    """The lowest rank is recorded first: departures, and then the arrivals with the highest priority."""
    return -group[0].priority if isinstance(group[0], Arrival) else -math.inf


class Loop:
    """`blocked` gives the reason for each pipeline that cannot run. `shadow_pool` is None if no shadow can run."""

    def __init__(
        self,
        config: Config,
        ingest: Ingest,
        pool: Pool[Task],
        shadow_pool: Pool[Task] | None,
        blocked: Mapping[str, str],
    ) -> None:
        self._config, self._ingest, self._blocked = config, ingest, blocked
        self._clinical = _Lane(ingest, pool, shadow=False)
        self._shadow = _Lane(ingest, shadow_pool, shadow=True) if shadow_pool else None
        self._shadow_failure: str | None = None
        self._sources = {source_id: FolderSource(source_id, config, ingest) for source_id in ingest.folders}
        self._receivers: list[DicomReceiver] = []
        self._received = threading.Event()
        self._last_heartbeat = self._next_intake = float("-inf")
        self._last_progress_line = time.monotonic()
        self._busy = self._asked_to_rescan = False
        self._deriving = True

    @property
    def _lanes(self) -> list[_Lane]:
        return [self._clinical, self._shadow] if self._shadow else [self._clinical]

    def listen(self, *, insist: bool) -> None:
        """Open the receivers. Without `insist`, one whose port is in use keeps trying while the rest continues."""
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
        """Work until asked to stop or to rescan or, with `once`, until everything is recorded.

        Return False if `once` left work undone.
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
                    # A full disk or a locked database says nothing about any file, so keep everything and wait.
                    if not stuck_since:
                        log_retry(error)
                    stuck_since = stuck_since or time.monotonic()
                    if once and time.monotonic() - stuck_since > _ONCE_GIVES_UP_AFTER:
                        return False
                    time.sleep(0.5)
                self._collect(0 if self._busy and not stuck_since else 0.05)
            with suppress(OSError, DatabaseUnavailable):  # then they are analysed again after the next start
                for lane in self._lanes:
                    lane.record_outcomes(self._on_settled)
            return not once
        finally:
            for source in self._sources.values():
                source.stop()

    def _collect(self, timeout: float) -> None:
        only_shadows_run = self._shadow and self._shadow.in_progress and not self._clinical.in_progress
        self._clinical.outcomes += self._clinical.pool.collect(0 if only_shadows_run else timeout)
        if self._shadow and self._shadow.in_progress:
            try:
                self._shadow.outcomes += self._shadow.pool.collect(timeout if only_shadows_run else 0)
            except UsageError as error:  # its tasks stay in the queue until the config or a model changes
                log.warning("the shadow pipelines cannot run: %s", error)
                self._shadow, self._shadow_failure = None, str(error)

    def _has_done_all_it_can(self) -> bool:
        waiting = [each for each in self._sources.values() if not each.idle]
        hung = all(each.silent_seconds > _ONCE_LEAVES_A_FOLDER_AFTER and not each.ready for each in waiting)
        if not hung or any(lane.in_progress for lane in self._lanes):
            return False
        return all(lane.is_finished() for lane in self._lanes) and not self._ingest.derive_some()

    def _finished_everything(self) -> bool:
        finished = True
        for source in self._sources.values():
            if not source.idle or source.store_problem or self._blocked.keys() & source.folder.pipeline:
                log.error("folder %s: %s", source.folder.path, self._problem(source))
                finished = False
        for title, caller in self._config.callers.items():
            if self._blocked.keys() & caller.pipeline:
                log.error("caller %s: %s", title, self._why_files_wait(caller))
                finished = False
        return finished

    def _step(self) -> None:
        self._busy = self._clinical.dispatch(self._on_settled)
        if self._shadow and not self._clinical.in_progress:
            self._busy |= self._shadow.dispatch(self._on_settled)
        for lane in self._lanes:  # after dispatching, so that the workers are busy meanwhile
            if lane.should_record:
                self._busy |= lane.record_outcomes(self._on_settled)
        if time.monotonic() > self._next_intake:
            self._busy |= self._take_in()
        if self._deriving:
            self._deriving = self._ingest.derive_some()
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._report_health()
            self._deriving = True
            for lane in self._lanes:
                lane.count_backlog()
        backlog = sum(lane.backlog for lane in self._lanes)
        if backlog and time.monotonic() - self._last_progress_line > _SECONDS_BETWEEN_PROGRESS_LINES:
            log.info("%d still to do", backlog + sum(source.unread for source in self._sources.values()))
            self._last_progress_line = time.monotonic()

    def _take_in(self) -> bool:
        """Return whether anything was recorded. While the queue is long this runs seldom, for many files at once."""
        clinical = self._clinical
        if self._received.is_set() or (clinical.backlog and any(source.ready for source in self._sources.values())):
            self._received.clear()
            clinical.count_backlog()
        room = _MOST_PENDING + len(clinical.in_progress) - clinical.backlog
        if room < _MOST_PENDING / 2:
            self._next_intake = time.monotonic() + _SECONDS_BETWEEN_INTAKES
        taken = self._record_ready(max(room, 0))
        for lane in self._lanes:
            lane.backlog += taken  # an estimate, until it is counted again
        return taken > 0

    def _record_ready(self, most: int) -> int:
        """Record up to `most` of the groups that the sources have ready, in one short transaction. Return how many."""
        for source in self._sources.values():
            if source.crash:
                raise source.crash
        # Each source's own order is kept, because a departure must come before the arrival that it explains.
        queues = [zip(repeat(source), source.ready.copy()) for source in self._sources.values()]
        groups = list(islice(heapq.merge(*queues, key=lambda each: _rank(each[1])), most))
        if not groups:
            return 0
        taken, deadline = [], time.monotonic() + _SECONDS_PER_INTAKE
        with self._ingest.batch() as batch:
            for source, group in groups:
                for change in group:
                    self._record(batch, source, change)
                taken.append(source)
                if time.monotonic() > deadline:
                    break
        for source in taken:
            for change in source.ready.popleft():
                if isinstance(change, Arrival) and change.staged:
                    change.staged.discard()
        return len(taken)

    def _record(self, batch: Batch, source: FolderSource, change: Change) -> None:
        if isinstance(change, str):
            self._ingest.depart(batch, source.id, change)
            return
        capture_id, is_new = self._ingest.arrive(batch, source.id, change)
        if capture_id is None:
            log.info("a file that was erased by `ocupipe forget` was left out")
        elif is_new:
            source.last_arrival_at = now()
            if change.refusal and change.refusal.status == "rejected":  # on Windows, the camera may still have it open
                source.read_again_later(change.path)

    def _on_settled(self, task: Task, status: str | None) -> None:
        # Only the number is logged, because a path or a reason may identify a patient.
        log.info("capture %d under %s: %s", task.capture_id, task.pipeline, status or "no outcome yet")
        if status == "rejected" and task.source_id in self._sources:
            self._sources[task.source_id].read_again_later(task.path)

    def _problem(self, source: FolderSource) -> str | None:
        return in_words([source.problem, self._why_files_wait(source.folder)])

    def _why_files_wait(self, camera: Camera) -> str | None:
        reasons = [f"its files wait: {self._blocked[name]}" for name in camera.pipeline if name in self._blocked]
        for name in camera.shadow:
            if reason := self._blocked.get(name, self._shadow_failure):
                reasons.append(f"only its shadow pipeline {name} waits: {reason}")
        return in_words(reasons)

    def _report_health(self) -> None:
        states: dict[int, dict[str, str | None]] = {}
        for source in self._sources.values():
            known = {
                "last_scan_at": source.watcher.last_scan_at,
                "last_arrival_at": source.last_arrival_at,
                "root_mark": source.watcher.mark,
            }
            states[source.id] = {name: value for name, value in known.items() if value}
            states[source.id]["problem"] = self._problem(source)
        for receiver in self._receivers:
            receiver.keep_listening()
            for source_id, state in receiver.states().items():
                earlier = states.get(source_id, {})  # a camera may call at two ports
                waits = earlier.get("problem") or self._why_files_wait(self._ingest.cameras[source_id])
                states[source_id] = earlier | state | {"problem": in_words([state["problem"], waits])}
        self._asked_to_rescan = self._ingest.report_health(sum(each.unread for each in self._sources.values()), states)
        self._last_heartbeat = time.monotonic()
