"""A pool of Dask workers. Needs the `cluster` extra.

A task is named at random and carries a file's bytes, never its name. A worker's death is no file's fault.
"""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker

from ocupipe.analysis import Job, Outcome
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.pipelines import Pipeline
from ocupipe.pool import Key, Pool
from ocupipe.pool.kit import Kit, analyse_with, deliver

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_FIRST_WORKER, _SECONDS_WITHOUT_WORKERS = 30, 600
_SECONDS_BETWEEN_COUNTS = 1
_JOBS_PER_THREAD = 3  # one at work, one on its way there and one on its way back
_MOST_SENDINGS = 4


@dataclass
class _Errand(Generic[Key]):
    key: Key
    job: Job
    worker: str = ""
    sendings: int = 0


class ClusterPool(Pool[Key]):
    def __init__(self, config: Config, pipelines: Collection[Pipeline], address: str) -> None:
        self._address = address
        self._waiting: deque[_Errand[Any]] = deque()
        self._sent: dict[Future[Any], _Errand[Any]] = {}
        self._load: Counter[str] = Counter()
        self._ended: SimpleQueue[Future[Any]] = SimpleQueue()
        self._threads: dict[str, int] = {}
        self._counted_at, self._give_up_at = 0.0, time.monotonic() + _SECONDS_FOR_FIRST_WORKER
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # what matters is raised here, in a sentence
        # Images are meant to travel in the tasks; and a scheduler that has gone is not worth half a minute's wait.
        dask.config.set(
            {
                "distributed.admin.large-graph-warning-threshold": "2GB",
                "distributed.comm.timeouts.connect": f"{_SECONDS_TO_CONNECT}s",
            }
        )
        try:
            self._client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False, name="ocupipe")
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise UsageError(f"the Dask scheduler at {address} cannot be reached: {cause}") from None
        try:
            with self._talking():
                self._kit = self._client.submit(deliver, Kit(config, pipelines), key=f"ocupipe-kit-{uuid4().hex}")
            self._try_every_worker(next(iter(pipelines)))
        except BaseException:
            self.close()
            raise

    def _try_every_worker(self, pipeline: Pipeline) -> None:
        """An empty file makes each one build the pipelines, so that an unfit one is refused before any result."""
        while not self._threads:
            self.collect(0.2)
        for worker in self._threads:
            self._send(_Errand(None, Job(b"", pipeline.name)), worker)
        while self.unfinished:
            self.collect(0.5)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    @property
    def unfinished(self) -> int:
        return len(self._waiting) + len(self._sent)

    @property
    def room(self) -> int:
        return max(_JOBS_PER_THREAD * sum(self._threads.values()), 1) - self.unfinished

    def submit(self, key: Key, job: Job) -> None:
        self._waiting.append(_Errand(key, job))
        self._dispatch()

    def collect(self, timeout: float) -> list[tuple[Key, Outcome]]:
        ended = []
        with suppress(Empty):
            ended.append(self._ended.get(timeout=timeout))
            while True:
                ended.append(self._ended.get_nowait())
        finished = []
        with self._talking():
            self._count_workers()
            for future in ended:
                errand = self._sent.pop(future)
                self._load[errand.worker] -= 1
                if outcome := self._outcome(future, errand):
                    finished.append((errand.key, outcome))
        self._dispatch()
        return finished

    def _outcome(self, future: Future[Any], errand: _Errand[Any]) -> Outcome | None:
        """None if the job has to be sent again."""
        try:
            answer = future.result(timeout=_SECONDS_TO_CONNECT)
        except (KilledWorker, TimeoutError):  # the second: its worker died with the result in hand
            if errand.sendings >= _MOST_SENDINGS:
                raise UsageError("Dask's workers keep dying; see their logs, and check their memory limit") from None
            self._waiting.append(errand)
            return None
        if isinstance(answer, Outcome):
            return answer
        raise UsageError(
            f"the Dask worker {errand.worker} cannot be used: {answer}. "
            "Install the same versions of ocupipe and its plugins there as here"
        )

    def _count_workers(self) -> None:
        moment = time.monotonic()
        if moment - self._counted_at > _SECONDS_BETWEEN_COUNTS or not self._threads:
            self._threads, self._counted_at = self._client.nthreads(), moment
        if self._threads:
            self._give_up_at = moment + _SECONDS_WITHOUT_WORKERS
        elif moment > self._give_up_at:
            raise UsageError(f"the Dask scheduler at {self._address} has no workers; start some with `dask worker`")

    def _dispatch(self) -> None:
        # Left to itself, Dask would crowd the jobs onto the workers that already hold the kit.
        while self._waiting and self._threads:
            self._send(self._waiting.popleft(), min(self._threads, key=lambda w: self._load[w] / self._threads[w]))

    def _send(self, errand: _Errand[Any], worker: str) -> None:
        place = {"key": f"ocupipe-{uuid4().hex}", "workers": [worker], "allow_other_workers": True}
        with self._talking():
            future = self._client.submit(analyse_with, self._kit, errand.job, **place)
        errand.worker, errand.sendings = worker, errand.sendings + 1
        self._sent[future] = errand
        self._load[worker] += 1
        future.add_done_callback(self._ended.put)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the Dask cluster at {self._address} stopped answering, or lacks ocupipe "
                f"({type(error).__name__}: {' '.join(str(error).split())[:200]})"
            ) from None
