"""What a Dask worker is sent so that it needs no shared file system, and how it analyses with that."""

from __future__ import annotations

import multiprocessing
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ocupipe import models
from ocupipe.analysis import Job, Outcome
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Pipeline
from ocupipe.plugin import Method, Plugin
from ocupipe.pool.local import LocalPool
from ocupipe.registry import plugin_files

_unpacking = threading.Lock()


class Kit:
    """Pipelines with every choice spelt out, their models and the single-file plugins. It holds no folder's name."""

    def __init__(self, config: Config, pipelines: Collection[Pipeline]) -> None:
        self.limits = config.limits
        self.definitions: dict[str, dict[str, Any]] = {}
        self.files = {
            f"plugins/{index}/{file.name}": file.read_bytes()
            for index, file in enumerate(plugin_files(config.plugin_dirs))
        }
        self.recipes = {self._define(p.method, _alias(p.name)): p.recipe for p in pipelines}

    def _define(self, method: Plugin, name: str) -> str:
        self.definitions[name] = {}
        self.definitions[name] = {"method": method.name} | method.parameters(self._pack_model, self._spell)
        return name

    def _spell(self, plugin: Plugin) -> Any:
        if isinstance(plugin, Method):
            return self._define(plugin, f"part.{len(self.definitions)}")
        return {"use": plugin.name} | plugin.parameters(self._pack_model, self._spell)

    def _pack_model(self, folder: Path) -> str:
        digest = models.digest(folder)
        for name in (models.MANIFEST, *models.read_manifest(folder)["files"]) if digest else ():
            self.files[f"models/{digest}/{name}"] = (folder / name).read_bytes()
        return f"models/{digest}"


def _alias(name: str) -> str:
    """A config may not define a shipped pipeline's name."""
    return f"{name}.sent"


class _Bench:
    """A kit, unpacked. Each of Dask's threads has its own process, so a crash or a hang ends as it does locally."""

    def __init__(self, kit: Kit) -> None:
        root = Path(tempfile.mkdtemp(prefix="ocupipe-kit-"))
        self.pools: dict[int, LocalPool[None]] = {}
        # Dask drops the kit when the command that sent it has gone.
        weakref.finalize(kit, _clear_away, root, self.pools)
        for name, content in kit.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        folders = sorted(root.glob("plugins/*"), key=lambda folder: int(folder.name))
        self.config = Config(limits=kit.limits, pipelines=kit.definitions, plugin_dirs=tuple(folders))
        self.config._base = root


def _clear_away(root: Path, pools: dict[int, LocalPool[None]]) -> None:
    for pool in pools.values():
        pool.close()
    shutil.rmtree(root, ignore_errors=True)


_benches: weakref.WeakKeyDictionary[Kit, _Bench] = weakref.WeakKeyDictionary()


def deliver(kit: Kit) -> Kit:
    """As a task's result, a kit can be had again when the workers that held it die."""
    return kit


def analyse_with(kit: Kit, jobs: list[Job]) -> list[Outcome] | str:
    """The outcomes, or why this worker can give none. It never raises: Dask would log the arguments."""
    try:
        with _unpacking:
            bench = _benches[kit] = _benches.get(kit) or _Bench(kit)
        # Dask marks its workers as daemons, which may start no process. Ours end with their parent regardless.
        multiprocessing.current_process().daemon = False
        thread = threading.get_ident()
        pool = bench.pools[thread] = bench.pools.get(thread) or LocalPool(bench.config, kit.recipes, 1)
        for job in jobs:
            pool.submit(None, replace(job, pipeline=_alias(job.pipeline)))
        outcomes: list[Outcome] = []
        while pool.unfinished:  # one process answers in the order asked
            outcomes += [outcome for _, outcome in pool.collect(1)]
        return outcomes
    except (UsageError, OSError) as error:
        return str(error).replace(_alias(""), "")
