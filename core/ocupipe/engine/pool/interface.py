"""The interface that a local pool and a cluster share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, Self, TypeVar

from ocupipe.engine.outcome import Job, Outcome

Key = TypeVar("Key", bound=Hashable)


class Pool(ABC, Generic[Key]):
    """Submit jobs while there is `room`, and `collect` their outcomes. Use it from one thread."""

    @property
    @abstractmethod
    def unfinished(self) -> int: ...

    @property
    @abstractmethod
    def room(self) -> int: ...

    @abstractmethod
    def submit(self, key: Key, job: Job) -> None: ...

    @abstractmethod
    def collect(self, timeout: float) -> list[tuple[Key, Outcome]]:
        """Return the outcomes that arrive within `timeout` seconds. A crash or a hang is a `failed` outcome."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
