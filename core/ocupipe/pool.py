"""Worker processes that analyse one job each at a time, and are replaced when they crash or hang.

A worker says when it is ready, and gets no job before that. So a slow or failed start is never held against a file.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, Self, TypeVar

from ocupipe.analysis import Job, Outcome, analyse
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Catalogue, Pipeline

Key = TypeVar("Key", bound=Hashable)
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


class Pool(Generic[Key]):
    """Submit jobs while there is `room`, and `collect` their outcomes. Use it from one thread."""

    def __init__(self, config: Config, pipelines: Collection[Pipeline], workers: int | None = None) -> None:
        self._config = config
        self._fingerprints = {pipeline.name: pipeline.fingerprint for pipeline in pipelines}
        self._size = workers or config.workers or min(os.cpu_count() or 1, 4)
        self._workers: list[_Worker[Key]] = []
        self._waiting: deque[tuple[Key, Job]] = deque()
        self._failed_starts = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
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
        """The outcomes that are in within `timeout` seconds. A crash or a hang is a `failed` outcome."""
        pipes = [worker.pipe for worker in self._workers]
        if not pipes:
            time.sleep(timeout)
        speaking = wait(pipes, timeout) if pipes else []
        finished = []
        for worker in list(self._workers):
            task, outcome = worker.task, None
            if worker.pipe in speaking:
                outcome = self._hear(worker)
            elif task and time.monotonic() > worker.deadline:
                self._discard(worker)
                outcome = Outcome("failed", f"The analysis ran past the limit of {self._config.limits.seconds:g} s.")
            if task and outcome:
                finished.append((task[0], outcome))
        self._dispatch()
        return finished

    def _hear(self, worker: _Worker[Key]) -> Outcome | None:
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(1)
            code = worker.process.exitcode
            self._discard(worker)
            self._failed_starts += not worker.ready
            if self._failed_starts >= _MOST_FAILED_STARTS:
                raise UsageError(f"worker processes end as they start (exit code {code})") from None
            return Outcome("failed", f"The worker process crashed during the analysis (exit code {code}).")
        if isinstance(message, UsageError):
            raise message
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
                worker.deadline = time.monotonic() + self._config.limits.seconds
        while len(self._workers) < min(self._size, self.unfinished):
            self._workers.append(self._start())

    def _start(self) -> _Worker[Key]:
        context = multiprocessing.get_context("spawn")  # a fork after OpenCV has started threads hangs
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._config, self._fingerprints), daemon=True)
        process.start()
        theirs.close()
        return _Worker(process, ours)

    def _discard(self, worker: _Worker[Key]) -> None:
        self._workers.remove(worker)
        worker.process.kill()
        worker.process.join()
        worker.process.close()
        worker.pipe.close()


def _work(pipe: Connection, config: Config, fingerprints: dict[str, str]) -> None:
    _follow_parent()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    os.dup2(2, 1)  # a plugin's print must not land among the JSON lines
    with suppress(EOFError, OSError):
        try:
            catalogue = Catalogue(config)
            pipelines = {name: catalogue.ready(name) for name in fingerprints}
            if changed := [name for name in pipelines if pipelines[name].fingerprint != fingerprints[name]]:
                raise UsageError(f"the model or a plugin of {changed[0]} changed while it was in use; start again")
        except UsageError as error:
            pipe.send(error)
            return
        pipe.send("ready")
        while True:
            job = pipe.recv()
            pipe.send(analyse(job, pipelines[job.pipeline], config.limits))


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
