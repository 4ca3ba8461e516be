"""Notifies an output that the daemon is unhealthy. It does not use the outbox, as the database may be at fault."""

from __future__ import annotations

import time
from collections.abc import Callable

from ocupipe.config import Config
from ocupipe.model.messages import Alert
from ocupipe.plugin.output import Output
from ocupipe_daemon.health import read_problems
from ocupipe_daemon.logs import log

_SECONDS_BETWEEN_CHECKS = 20
_SECONDS_BETWEEN_REMINDERS = 24 * 3600
_CHECKS_TO_BE_SURE = 3


class Alarm:
    """An alert is sent when a problem has lasted for three checks, when there are more problems, and then daily."""

    def __init__(self, config: Config, output: Output, clock: Callable[[], float] = time.monotonic) -> None:
        self._config, self._output, self._clock = config, output, clock
        self._checked_at = self._notified_at = float("-inf")
        self._counts = [0] * _CHECKS_TO_BE_SURE
        self._notified_count = 0

    def step(self) -> bool:
        """Return whether a check was due."""
        if self._clock() - self._checked_at < _SECONDS_BETWEEN_CHECKS:
            return False
        self._checked_at = self._clock()
        try:
            count = len(read_problems(self._config))
        except Exception:  # a check that fails is a problem too
            count = 1
        self._counts = [*self._counts[1:], count]
        lasting = min(self._counts)
        self._notified_count = min(self._notified_count, max(self._counts))
        overdue = lasting > 0 and self._clock() - self._notified_at > _SECONDS_BETWEEN_REMINDERS
        # The problems' texts contain paths, which may name a patient.
        alert = Alert("unhealthy", f"The daemon has {lasting} problem(s). `ocupipe status` says which.", "/health")
        if (lasting > self._notified_count or overdue) and self._notify(alert):
            self._notified_count, self._notified_at = lasting, self._clock()
        return True

    def notify_of_crash(self) -> bool:
        return self._notify(Alert("stopped", "The daemon has stopped unexpectedly.", "/health"))

    def _notify(self, alert: Alert) -> bool:
        try:
            self._output.deliver(alert)
        except Exception as error:
            log.warning("an alert about the daemon's health could not be sent (%s)", type(error).__name__)
            return False
        return True
