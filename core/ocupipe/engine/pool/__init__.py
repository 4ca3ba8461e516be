"""Where analyses run: in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Collection
from importlib.util import find_spec
from typing import Any

from ocupipe.config import Config
from ocupipe.engine.pool.interface import Pool
from ocupipe.errors import UsageError
from ocupipe.plugin.pipelines import Pipeline


def open_pool(
    config: Config, pipelines: Collection[Pipeline], workers: int | None = None, scheduler: str | None = None
) -> Pool[Any]:
    if scheduler is None:
        from ocupipe.engine.pool.local import LocalPool

        return LocalPool(config, {pipeline.name: pipeline.recipe for pipeline in pipelines}, workers)
    if workers:
        raise UsageError("give --workers or --scheduler, not both: a cluster has as many workers as were started")
    if not find_spec("distributed"):
        raise UsageError("--scheduler needs Dask: install ocupipe with the extra [cluster]; see docs/installing.md")
    from ocupipe.engine.pool.cluster import ClusterPool

    return ClusterPool(config, pipelines, scheduler)
