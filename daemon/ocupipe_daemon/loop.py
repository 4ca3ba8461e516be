"""The daemon's one thread of work: take files in, hand them to workers, and record the answers."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable

from sqlalchemy.exc import OperationalError

from ocupipe.analysis import Job, Outcome
from ocupipe.config import Config
from ocupipe.files import named_as_image
from ocupipe.pool import Pool
from ocupipe.store.ledger import Ledger, Task
from ocupipe_daemon.intake import Intake

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 2
_MOST_PENDING = 200  # files copied into the store ahead of their analysis
_ONCE_GIVES_UP_AFTER = 60
_SECONDS_BETWEEN_TALLIES = 20


def cause_of(error: OSError | OperationalError) -> object:
    """Without the path or the statement."""
    return error.strerror if isinstance(error, OSError) else error.orig


class Loop:
    def __init__(self, config: Config, ledger: Ledger, pool: Pool[Task]) -> None:
        self._config, self._ledger, self._pool = config, ledger, pool
        self.intake = Intake(config, ledger)
        self._backlog = ledger.backlog()
        self._in_hand: set[tuple[str, str]] = set()
        self._answers: deque[tuple[Task, Outcome]] = deque()
        self._last_heartbeat = float("-inf")
        self._last_tally = time.monotonic()
        self._busy = False

    def run(self, stopping: Callable[[], bool], *, once: bool) -> bool:
        """Work until asked to stop or, if `once`, until all is recorded. False if `once` could not finish."""
        for watcher in self.intake.watchers.values():
            watcher.start(once=once)
        stuck_since = None
        try:
            while not stopping():
                try:
                    self._step()
                    if once and self.intake.idle and not self._in_hand and not self._ledger.backlog():
                        self._report_health()
                        return True
                    if stuck_since:
                        log.info("recording again")
                    stuck_since = None
                except (OSError, OperationalError) as error:
                    # A full disk or a locked database says nothing about any file: keep everything, and wait.
                    if not stuck_since:
                        log.error("cannot record (%s); nothing is lost, and it will be tried again", cause_of(error))
                    stuck_since = stuck_since or time.monotonic()
                    if once and time.monotonic() - stuck_since > _ONCE_GIVES_UP_AFTER:
                        return False
                    time.sleep(0.5)
                self._answers += self._pool.collect(0 if self._busy and not stuck_since else 0.1)
            return not once
        finally:
            for watcher in self.intake.watchers.values():
                watcher.stop()

    def _step(self) -> None:
        while self._answers:
            task, outcome = self._answers[0]
            self._note(task, self._ledger.settle(task, outcome))
            self._answers.popleft()
            self._in_hand.remove((task.sha256, task.pipeline))
        self.intake.notice()
        self._busy = self.intake.read(_MOST_PENDING + len(self._in_hand) - self._backlog) > 0
        if self._busy or self._backlog:
            self._dispatch()
            self._backlog = self._ledger.backlog()
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._report_health()
        if self._backlog and time.monotonic() - self._last_tally > _SECONDS_BETWEEN_TALLIES:
            log.info("%d still to do", self._backlog + self.intake.unread)
            self._last_tally = time.monotonic()

    def _dispatch(self) -> None:
        if self._pool.room <= 0:
            return
        for task in self._ledger.next_tasks(2 * len(self._in_hand) + self._pool.room):
            # A copy waits for its twin's answer.
            if self._pool.room <= 0 or (task.sha256, task.pipeline) in self._in_hand:
                continue
            if status := self._ledger.settle_from_earlier(task):
                self._note(task, status)
                self._busy = True
                continue
            try:
                data = self._ledger.vault.read(task.sha256)
            except FileNotFoundError:
                self._answers.append((task, Outcome("failed", "The file's copy in the store is missing.")))
            else:
                preview = not self._config.keep_originals
                self._pool.submit(task, Job(data, task.pipeline, True, preview, named_as_image(task.path)))
            self._in_hand.add((task.sha256, task.pipeline))

    def _note(self, task: Task, status: str | None) -> None:
        # By number only: a path, a patient or a reason may identify someone.
        log.info("capture %d under %s: %s", task.capture_id, task.pipeline, status or "no outcome yet")
        if status == "rejected":
            self.intake.look_again_later(task.folder_id, task.path)

    def _report_health(self) -> None:
        states = {}
        for folder_id, watcher in self.intake.watchers.items():
            times = {
                "last_scan_at": watcher.last_scan_at,
                "last_arrival_at": self.intake.last_arrival_at.get(folder_id),
            }
            states[folder_id] = {"problem": watcher.problem} | {name: at for name, at in times.items() if at}
        self._ledger.report_health(self.intake.unread, states)
        self._last_heartbeat = time.monotonic()
