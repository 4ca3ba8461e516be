"""Where analyses run: in processes on this machine, or on a Dask cluster. Callers cannot tell the two apart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from importlib.util import find_spec
from typing import Any, Generic, Self, TypeVar

from ocupipe.analysis import Job, Outcome
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Pipeline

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
        """The outcomes that are in within `timeout` seconds. A crash or a hang is a `failed` outcome."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_pool(
    config: Config, pipelines: Collection[Pipeline], workers: int | None = None, scheduler: str | None = None
) -> Pool[Any]:
    if scheduler is None:
        from ocupipe.pool.local import LocalPool

        return LocalPool(config, {pipeline.name: pipeline.recipe for pipeline in pipelines}, workers)
    if workers:
        raise UsageError("give --workers or --scheduler, not both: a cluster has as many workers as were started")
    if not find_spec("distributed"):
        raise UsageError('--scheduler needs Dask: in the ocupipe folder, run pip install ".[cluster]"')
    from ocupipe.pool.cluster import ClusterPool

    return ClusterPool(config, pipelines, scheduler)
