"""Worker processes that analyse one job each at a time, and are replaced when they crash or hang.

A worker gets no job until it reports that it is ready, so a slow or failed start never counts as a file's failure.
"""

from __future__ import annotations

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic

from ocupipe.config import Config
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.pool.interface import Key, Pool
from ocupipe.errors import Outdated, UsageError
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_MOST_FAILED_STARTS = 5
_PR_SET_PDEATHSIG = 1


@dataclass
class _Worker(Generic[Key]):
    process: BaseProcess
    pipe: Connection
    ready: bool = False
    task: tuple[Key, Job] | None = None
    deadline: float = 0.0
    seconds: float = 0.0


class LocalPool(Pool[Key]):
    """`recipes` holds, by name, the recipe that each pipeline must have when a worker builds it from `config`."""

    def __init__(self, config: Config, recipes: Mapping[str, str], workers: int | None = None) -> None:
        self._config, self._recipes = config, recipes
        self._size = workers or config.workers or min(os.cpu_count() or 1, 4)
        self._workers: list[_Worker[Key]] = []
        self._waiting: deque[tuple[Key, Job]] = deque()
        self._failed_starts = 0

    def close(self) -> None:
        for worker in list(self._workers):
            self._discard(worker)

    @property
    def unfinished(self) -> int:
        return len(self._waiting) + sum(worker.task is not None for worker in self._workers)

    @property
    def room(self) -> int:
        return self._size - self.unfinished

    def submit(self, key: Key, job: Job) -> None:
        self._waiting.append((key, job))
        self._dispatch()

    def collect(self, timeout: float) -> list[tuple[Key, Outcome]]:
        pipes = [worker.pipe for worker in self._workers]
        if not pipes:
            time.sleep(timeout)
        readable = wait(pipes, timeout) if pipes else []
        finished = []
        for worker in list(self._workers):
            task, outcome = worker.task, None
            if worker.pipe in readable:
                outcome = self._receive(worker)
            elif task and time.monotonic() > worker.deadline:
                self._discard(worker)
                outcome = Outcome.failure(f"The analysis ran past the limit of {worker.seconds:g} s.")
            if task and outcome:
                finished.append((task[0], outcome))
        self._dispatch()
        return finished

    def _receive(self, worker: _Worker[Key]) -> Outcome | None:
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(1)
            code = worker.process.exitcode
            self._discard(worker)
            if not worker.ready:
                self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS:
                raise UsageError(f"the worker processes crash when they start (exit code {code})") from None
            return Outcome.failure(f"The worker process crashed during the analysis (exit code {code}).")
        if isinstance(message, UsageError):
            raise message
        if isinstance(message, float):  # the worker asks for more time for a long video
            worker.deadline, worker.seconds = worker.deadline + message, worker.seconds + message
            return None
        worker.ready, worker.task, self._failed_starts = True, None, 0
        return message if isinstance(message, Outcome) else None

    def _dispatch(self) -> None:
        for worker in self._workers:
            if self._waiting and worker.ready and worker.task is None:
                try:
                    worker.pipe.send(self._waiting[0][1])
                except OSError:
                    continue  # it died while idle; `collect` will find that
                worker.task = self._waiting.popleft()
                worker.seconds = self._config.limits.seconds
                worker.deadline = time.monotonic() + worker.seconds
        while len(self._workers) < min(self._size, self.unfinished):
            self._workers.append(self._start())

    def _start(self) -> _Worker[Key]:
        context = multiprocessing.get_context("spawn")  # a fork after OpenCV has started threads hangs
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._config, self._recipes), daemon=True)
        process.start()
        theirs.close()
        return _Worker(process, ours)

    def _discard(self, worker: _Worker[Key]) -> None:
        self._workers.remove(worker)
        worker.process.kill()
        worker.process.join()
        worker.process.close()
        worker.pipe.close()


def _work(pipe: Connection, config: Config, recipes: Mapping[str, str]) -> None:
    _follow_parent()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    os.dup2(2, 1)  # a plugin's print must not land among the JSON lines
    from ocupipe.engine.analysis import analyse  # once the numerical libraries are held to one thread

    with suppress(EOFError, OSError):
        try:
            catalogue = PipelineCatalogue(config)
            pipelines = {name: _as_expected(catalogue.ready(name), recipe) for name, recipe in recipes.items()}
            digests = {
                folder: model_folder.digest(folder) for each in pipelines.values() for folder in each.model_folders
            }
            pipe.send("ready")
            while True:
                job = pipe.recv()
                outcome = analyse(job, pipelines[job.pipeline], config.limits, pipe.send)
                if changed := [folder for folder, digest in digests.items() if model_folder.digest(folder) != digest]:
                    raise UsageError(f"the model in {changed[0]} changed while it was in use")
                pipe.send(outcome)
        except UsageError as error:
            pipe.send(Outdated(str(error)))


def _as_expected(pipeline: Pipeline, recipe: str) -> Pipeline:
    if pipeline.recipe != recipe:
        difference = _difference(json.loads(pipeline.recipe), json.loads(recipe))
        raise UsageError(f"a worker's fingerprint of {pipeline.name} differs from this command's: {difference}")
    return pipeline


def _difference(theirs: Any, ours: Any, place: str = "") -> str:
    """The first value in which two unequal recipes differ."""
    if isinstance(theirs, list) and isinstance(ours, list):
        theirs, ours = dict(enumerate(theirs)), dict(enumerate(ours))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in {**theirs, **ours}:
            if theirs.get(key) != ours.get(key):
                return _difference(theirs.get(key), ours.get(key), f"{place}.{key}")
    return f"it has {theirs!r} as {place.lstrip('.')}, not {ours!r}"


def _follow_parent() -> None:
    """End when the parent does, and only then: Ctrl-C and a service's stop reach the whole process group."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":  # works even while a plugin hangs holding the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_for_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
