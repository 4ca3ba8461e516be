"""The login throttle: after a few wrong passwords, each further attempt must wait twice as long as the last."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

_FREE_ATTEMPTS_PER_NAME, _FREE_ATTEMPTS_PER_ADDRESS = 5, 20
_FIRST_WAIT, _LONGEST_WAIT, _FORGOTTEN_AFTER = 15, 900, 3600  # seconds


class Attempt(NamedTuple):
    name: str
    address: str
    password_hash: str | None = None
    """The account's present hash. Failures against an earlier password no longer count."""


class _Failures(NamedTuple):
    number: int = 0
    last_at: float = 0


class LoginThrottle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[Attempt, _Failures] = {}

    def seconds_to_wait(self, attempt: Attempt) -> float:
        """An attempt that need not wait counts as failed until `succeeded`, so that simultaneous attempts all count."""
        now = time.monotonic()
        with self._lock:
            self._failures = {
                earlier: failures
                for earlier, failures in self._failures.items()
                if now - failures.last_at < _FORGOTTEN_AFTER
                and (earlier.name != attempt.name or earlier.password_hash == attempt.password_hash)
            }
            of_name = [each for earlier, each in self._failures.items() if earlier.name == attempt.name]
            of_address = [each for earlier, each in self._failures.items() if earlier.address == attempt.address]
            allowed_at = max(
                _allowed_at(of_name, _FREE_ATTEMPTS_PER_NAME), _allowed_at(of_address, _FREE_ATTEMPTS_PER_ADDRESS)
            )
            if allowed_at > now:
                return allowed_at - now
            self._failures[attempt] = _Failures(self._failures.get(attempt, _Failures()).number + 1, now)
            return 0

    def succeeded(self, attempt: Attempt) -> None:
        """Forget the failures of this name, but not those of other names from the same address."""
        with self._lock:
            self._failures = {earlier: each for earlier, each in self._failures.items() if earlier.name != attempt.name}


def _allowed_at(failures: Sequence[_Failures], free_attempts: int) -> float:
    excess = sum(each.number for each in failures) - free_attempts
    if excess < 0:
        return 0
    return max(each.last_at for each in failures) + min(_FIRST_WAIT << min(excess, 10), _LONGEST_WAIT)
