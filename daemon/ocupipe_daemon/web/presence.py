"""Who has which visit open, so that two graders do not do the same work."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

_SECONDS_WITHOUT_HEARTBEAT = 15
VisitKey = tuple[str, str]


class _Browser(NamedTuple):
    visit: VisitKey
    grader: str
    heard_at: float


class Presence:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._browsers: dict[str, _Browser] = {}

    def note(self, browser: str, name: str, visit: VisitKey) -> None:
        with self._lock:
            self._browsers[browser] = _Browser(visit, name, time.monotonic())

    def others_at(self, browser: str, visit: VisitKey) -> list[str]:
        with self._lock:
            oldest = time.monotonic() - _SECONDS_WITHOUT_HEARTBEAT
            self._browsers = {key: each for key, each in self._browsers.items() if each.heard_at > oldest}
            return sorted(
                {each.grader for key, each in self._browsers.items() if each.visit == visit and key != browser}
            )
