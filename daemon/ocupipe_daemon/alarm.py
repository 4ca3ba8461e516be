"""Tells an output that the daemon is unhealthy. It keeps no row, as the database may be what is wrong."""

from __future__ import annotations

import time
from collections.abc import Callable

from ocupipe.config import Config
from ocupipe.model.messages import Alert
from ocupipe.plugin.output import Output
from ocupipe_daemon.health import read_problems
from ocupipe_daemon.logs import log

_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_REMINDERS = 20, 24 * 3600
_LOOKS_TO_BE_SURE = 3


class Alarm:
    """Trouble is told once it has lasted three looks, again if it grows, and daily while it lasts."""

    def __init__(self, config: Config, output: Output, clock: Callable[[], float] = time.monotonic) -> None:
        self._config, self._output, self._clock = config, output, clock
        self._looked_at = self._told_at = float("-inf")
        self._counts = [0] * _LOOKS_TO_BE_SURE
        self._told_of = 0

    def step(self) -> bool:
        """Returns whether it looked."""
        if self._clock() - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return False
        self._looked_at = self._clock()
        try:
            count = len(read_problems(self._config))
        except Exception:  # not being able to tell is trouble too
            count = 1
        self._counts = [*self._counts[1:], count]
        lasting, self._told_of = min(self._counts), min(self._told_of, max(self._counts))
        overdue = lasting and self._clock() - self._told_at > _SECONDS_BETWEEN_REMINDERS
        # The problems' own words hold paths, which may name a patient.
        alert = Alert("unhealthy", f"The daemon has {lasting} problem(s). `ocupipe status` says which.", "/health")
        if (lasting > self._told_of or overdue) and self._tell(alert):
            self._told_of, self._told_at = lasting, self._clock()
        return True

    def tell_of_death(self) -> bool:
        return self._tell(Alert("stopped", "The daemon has stopped unexpectedly.", "/health"))

    def _tell(self, alert: Alert) -> bool:
        try:
            self._output.deliver(alert)
        except Exception as error:
            log.warning("word of the daemon's health could not be sent (%s)", type(error).__name__)
            return False
        return True
