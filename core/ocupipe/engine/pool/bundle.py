"""The code that runs on a Dask worker, and the data that it is sent so that it needs no shared file system."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ocupipe.config import Config
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.pool.local import LocalPool
from ocupipe.engine.reading import Streamed
from ocupipe.errors import UsageError
from ocupipe.plugin import model_folder
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.method import Method
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.registry import plugin_files

_unpacking = threading.Lock()


class Bundle:
    """Pipelines with every setting stated, their models and the single-file plugins. It holds no folder's name."""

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
        self.definitions[name] = {"method": method.name} | method.parameters(self._pack_model, self._describe)
        return name

    def _describe(self, plugin: Plugin) -> Any:
        if isinstance(plugin, Method):
            return self._define(plugin, f"part.{len(self.definitions)}")
        return {"use": plugin.name} | plugin.parameters(self._pack_model, self._describe)

    def _pack_model(self, folder: Path) -> str:
        digest = model_folder.digest(folder)
        for name in model_folder.files_in(folder):
            self.files[f"models/{digest}/{name}".rstrip("/")] = (folder / name).read_bytes()
        return f"models/{digest}"


def _alias(name: str) -> str:
    """A config may not define a shipped pipeline's name."""
    return f"{name}.sent"


class _Unpacked:
    """A bundle, unpacked. Each of Dask's threads has its own process, so a crash or a hang ends as it does locally."""

    def __init__(self, bundle: Bundle) -> None:
        root = Path(tempfile.mkdtemp(prefix="ocupipe-bundle-"))
        self.pools: dict[int, LocalPool[None]] = {}
        # Dask drops the bundle when the command that sent it has gone.
        weakref.finalize(bundle, _clean_up, root, self.pools)
        for name, content in bundle.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        folders = sorted(root.glob("plugins/*"), key=lambda folder: int(folder.name))
        self.config = Config(limits=bundle.limits, pipelines=bundle.definitions, plugin_dirs=tuple(folders))
        self.config._base = root


def _clean_up(root: Path, pools: dict[int, LocalPool[None]]) -> None:
    for pool in pools.values():
        pool.close()
    shutil.rmtree(root, ignore_errors=True)


_unpacked: weakref.WeakKeyDictionary[Bundle, _Unpacked] = weakref.WeakKeyDictionary()


def deliver(bundle: Bundle) -> Bundle:
    """As a task's result, a bundle can be recomputed when the workers that held it die."""
    return bundle


class Upload:
    """A private temporary file on a worker, which receives a long video. It is deleted when Dask drops this object."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="ocupipe-video-")
        os.close(descriptor)
        self.file = Path(name)
        weakref.finalize(self, self.file.unlink, missing_ok=True)

    def has_size(self, size: int) -> bool:
        """False if Dask has replaced or spilled this object, in which case the video must be sent again."""
        return self.file.exists() and self.file.stat().st_size == size


def append_chunk(upload: Upload, offset: int, chunk: bytes) -> bool | str:
    """Return whether the chunk continues the file, or why this worker cannot store it."""
    try:
        if not upload.has_size(offset):
            return False
        with upload.file.open("ab") as stream:
            stream.write(chunk)
        return True
    except OSError as error:
        return f"it cannot store a video: {error.strerror}"


def analyse_upload(bundle: Bundle, job: Job, upload: Upload, size: int) -> list[Outcome] | str | bool:
    """As `analyse_with`, for a video that has been uploaded. Returns False if the upload was lost."""
    if not upload.has_size(size):
        return False
    return analyse_with(bundle, [replace(job, streamed=Streamed.of(upload.file))])


def analyse_with(bundle: Bundle, jobs: list[Job]) -> list[Outcome] | str:
    """Return the outcomes, or why this worker can give none. It never raises, as Dask would log the arguments."""
    try:
        with _unpacking:
            unpacked = _unpacked[bundle] = _unpacked.get(bundle) or _Unpacked(bundle)
        # Dask marks its workers as daemons, which may start no process. Ours end with their parent regardless.
        multiprocessing.current_process().daemon = False
        thread = threading.get_ident()
        pool = unpacked.pools[thread] = unpacked.pools.get(thread) or LocalPool(unpacked.config, bundle.recipes, 1)
        for job in jobs:
            pool.submit(None, replace(job, pipeline=_alias(job.pipeline)))
        outcomes: list[Outcome] = []
        while pool.unfinished:  # one process answers in the order asked
            outcomes += [outcome for _, outcome in pool.collect(1)]
        return outcomes
    except (UsageError, OSError) as error:
        return str(error).replace(_alias(""), "")
